"""A kept-alive HTTP connection.

It uses http.client alone: a request through urllib3 takes several times the CPU, which the trainer would pay
for in waits for the GIL.
"""

import contextlib
import http.client
import selectors
import time
import weakref
from collections.abc import Iterator, Mapping
from urllib.parse import SplitResult

_CONNECT_SECONDS = 5.0
_FRESH_SECONDS = 1.0  # servers let a connection idle for longer than this
_PIECE_BYTES = 1 << 16


class Connection:
    """For one thread at a time. Raises OSError, or http.client's HTTPException."""

    def __init__(self, url: SplitResult, timeout: float) -> None:
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("not an HTTP address")
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        self._link = kind(url.hostname, url.port or kind.default_port, timeout=min(_CONNECT_SECONDS, timeout))
        self._timeout = timeout
        self._last_used = 0.0
        # Not at exit, when the last batches are still to be sent.
        weakref.finalize(self, self._link.close).atexit = False

    def exchange(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> http.client.HTTPResponse:
        """Read the reply to its end with `pieces_of` before the next request."""
        if not self._is_open():
            self._link.close()
            self._link.connect()
            self._link.sock.settimeout(self._timeout)
        self._last_used = time.monotonic()
        # A proxy may refuse a large body and hang up before it has all of it. Its answer says why.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self._link.request(method, target, body, headers)
        return self._link.getresponse()

    def _is_open(self) -> bool:
        if self._link.sock is None:
            return False
        if time.monotonic() - self._last_used < _FRESH_SECONDS:
            return True  # each system call costs the trainer a handover of the GIL
        # Between requests, there is only something to read if the server has hung up.
        with selectors.DefaultSelector() as selector:
            selector.register(self._link.sock, selectors.EVENT_READ)
            return not selector.select(0)

    def close(self) -> None:
        self._link.close()


def pieces_of(reply: http.client.HTTPResponse) -> Iterator[bytes]:
    with reply:
        while piece := reply.read(_PIECE_BYTES):
            yield piece
    if reply.length:
        raise http.client.IncompleteRead(b"", reply.length)
