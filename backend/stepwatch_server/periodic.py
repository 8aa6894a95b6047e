"""A background chore on a thread of its own."""

import logging
import threading
from collections.abc import Callable

from stepwatch_server.errors import Busy, Unavailable

log = logging.getLogger(__name__)


class Periodic:
    """Runs `chore` every `interval` seconds, or sooner when woken. A failure is logged, and it runs again."""

    def __init__(self, name: str, interval: float, chore: Callable[[], object]) -> None:
        self._interval = interval
        self._chore = chore
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._loop, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join(timeout=10)

    def _loop(self) -> None:
        while not self._stopping:
            try:
                self._chore()
            except (Busy, Unavailable) as error:
                log.debug("%s waits: %s", self._thread.name, error)
            except Exception:
                log.exception("%s failed", self._thread.name)
            self._wake.wait(self._interval)
            self._wake.clear()
