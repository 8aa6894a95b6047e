"""A kept-alive HTTP connection that costs the trainer as little of the GIL as it can.

A whole request through urllib3 takes six times the CPU of the exchange itself, mostly on headers: at ten
batches a second, 1% of a Python-bound trainer. So the request is written here, and the plain 200 that nearly
every request gets is recognised by one pattern. http.client connects, and parses all other replies.
"""

import contextlib
import http.client
import re
import selectors
import time
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple
from urllib.parse import SplitResult

_CONNECT_SECONDS = 5.0
_FRESH_SECONDS = 1.0  # servers let a connection idle for longer than this
_PIECE_BYTES = 1 << 16

_HARMLESS_HEADERS = rb"(?:(?!content-length:|transfer-encoding:|connection: *close)[^\r\n]+\r\n)*"
_PLAIN_SUCCESS = re.compile(
    rb"HTTP/1\.1 200[^\r\n]*\r\n%bcontent-length: *(\d{1,6})\r\n%b\r\n"
    % (_HARMLESS_HEADERS, _HARMLESS_HEADERS),
    re.IGNORECASE,
)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # by lower-case name; left empty for a plain success
    pieces: Iterator[bytes]  # read them to the end before the connection's next request


class Connection:
    """For one thread at a time. Raises OSError, or http.client's HTTPException."""

    def __init__(self, url: SplitResult, timeout: float) -> None:
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("not an HTTP address")
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        self._link: Any = kind(
            url.hostname, url.port or kind.default_port, timeout=min(_CONNECT_SECONDS, timeout)
        )
        self._timeout = timeout
        self._last_used = 0.0

    def exchange(self, request: bytes) -> Reply:
        if not self._is_open():
            self._link.close()
            self._link.connect()
            self._link.sock.settimeout(self._timeout)
        self._last_used = time.monotonic()
        # A proxy may refuse a large body and hang up before it has all of it. Its answer says why.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self._link.sock.sendall(request)
        incoming = self._link.sock.makefile("rb")
        if plain := _PLAIN_SUCCESS.match(incoming.peek()):
            size = plain.end() + int(plain[1])
            if len(whole := incoming.read(size)) < size:
                raise http.client.IncompleteRead(whole)
            return Reply(200, {}, iter([whole[plain.end() :]]))
        source: Any = SimpleNamespace(makefile=lambda mode: incoming)
        response = http.client.HTTPResponse(source)
        try:
            response.begin()
        except BaseException:
            response.close()  # left to the collector, it may complain on standard error
            raise
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Reply(response.status, headers, self._pieces_of(response))

    def _is_open(self) -> bool:
        if self._link.sock is None:
            return False
        if time.monotonic() - self._last_used < _FRESH_SECONDS:
            return True  # each system call costs the trainer a handover of the GIL
        # Between requests, there is only something to read if the server has hung up.
        with selectors.DefaultSelector() as selector:
            selector.register(self._link.sock, selectors.EVENT_READ)
            return not selector.select(0)

    def _pieces_of(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        with response:
            while piece := response.read(_PIECE_BYTES):
                yield piece
        if response.length:
            raise http.client.IncompleteRead(b"", response.length)
        if response.will_close:
            self.close()

    def close(self) -> None:
        self._link.close()

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):
            self.close()
