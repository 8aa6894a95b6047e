"""Serving the app until a signal asks for a stop."""

import asyncio
import errno
import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn

from stepwatch_server.api.app import create_app
from stepwatch_server.api.stream import EventHub
from stepwatch_server.errors import Unavailable
from stepwatch_server.settings import ServerSettings
from stepwatch_server.store.database import Database

_GRACE_SECONDS = 5
_KEEP_ALIVE_SECONDS = 75  # longer than a proxy's usual 60, so that the proxy closes first


class _Server(uvicorn.Server):
    def __init__(
        self,
        config: uvicorn.Config,
        hub: EventHub,
        on_ready: Callable[[], None],
        on_stopping: Callable[[], None],
    ) -> None:
        super().__init__(config)
        self._hub = hub
        self._on_ready = on_ready
        self._on_stopping = on_stopping

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # On a thread, since whatever is being stopped may have last words for this server.
        await asyncio.to_thread(self._on_stopping)
        self._hub.close()
        await super().shutdown(sockets)


def serve(
    settings: ServerSettings, db: Database, on_ready: Callable[[], None], on_stopping: Callable[[], None]
) -> None:
    """Returns after SIGINT or SIGTERM, once the requests under way have been answered."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("stepwatch_server").setLevel(logging.INFO)
    app = create_app(settings, db)
    config = uvicorn.Config(
        app,
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = _Server(config, app.state.services.hub, on_ready, on_stopping)
    # uvicorn raises the signal again when it is done, which would end the process with the database open.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, server.handle_exit)
    _tune_interpreter()
    with _listen(settings.host, settings.port) as listener:
        server.run([listener])


def _tune_interpreter() -> None:
    # Each SQL statement gives up the GIL, and would wait 5 ms to get it back from a busy thread.
    sys.setswitchinterval(0.001)
    # Requests make many short-lived objects and few cycles, and what is loaded by now lives for good.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Unavailable(f"port {port} is in use; choose another with --port") from None
        raise Unavailable(f"cannot listen on {host}:{port}: {error.strerror}") from None
