"""HTTP to a Stepwatch server, with failures sorted into "try again" and "refused"."""

import encodings.idna  # noqa: F401 (else the sender's thread would import it, perhaps during a fork)
import http.client
import json as jsonlib
import os
import re
import string
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from stepwatch import wire
from stepwatch.client.connection import Connection, pieces_of

DEFAULT_URL = "http://127.0.0.1:8750"

_NETWORK_ERRORS = (OSError, ValueError, http.client.HTTPException)
_PASSING_STATUSES = frozenset({408, 425, 429})
_MAX_RETRY_AFTER = 300.0


class ServerError(Exception):
    """A request did not succeed."""


class Unreachable(ServerError):
    """The server is down, busy or silent: the same request may succeed later."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Refused(ServerError):
    """The server understood the request and said no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    @property
    def lacks_access(self) -> bool:
        """The token is at fault and the request is not, so its data is worth keeping."""
        return self.status in (401, 403)


class Transport:
    """One server's REST API. The URL may have a path prefix. Safe to share between threads."""

    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float = 60.0) -> None:
        self.clock_lead: float | None = None  # of the clock that timed the data over this one, if known
        url = (url or os.environ.get("STEPWATCH_URL") or DEFAULT_URL).strip().rstrip("/")
        # The URL is printed and spooled, so a password in it, which is never sent anyway, must go.
        self.url = re.sub(r"://[^/]*@", "://", url if "://" in url else f"http://{url}", count=1)
        self._token = (token or os.environ.get("STEPWATCH_TOKEN") or "").strip()
        self._timeout = timeout
        self._idle: list[Connection] = []

    def run_url(self, run_id: str) -> str:
        """The address of a run's page."""
        return f"{self.url}/runs/{quote(run_id, safe='')}"

    def request(
        self, method: str, path: str, json: object = None, params: Mapping[str, Any] | None = None
    ) -> Any:
        """Call a route under /api/v1 and return its parsed reply. A list in `params` repeats its key."""
        body = None if json is None else jsonlib.dumps(json).encode()
        return self.send(method, _with_query(path, params), body, "application/json")

    def send_batch(self, run_id: str, batch: wire.Batch) -> dict[str, Any]:
        path = f"runs/{quote(run_id, safe='')}/points"
        reply: dict[str, Any] = self.send("POST", path, msgspec.msgpack.encode(batch), wire.CONTENT_TYPE)
        return reply

    def send(self, method: str, path: str, body: bytes | None, content_type: str, encoding: str = "") -> Any:
        """Like `request`, for a body that is encoded already."""
        content = b"".join(self._open(method, path, body, content_type, encoding))
        try:
            return msgspec.json.decode(content) if content else None
        except msgspec.DecodeError:
            # A proxy's sign-in page, for one: a 200 from it must not pass for an acknowledgement.
            raise Unreachable(f"{self.url} did not answer like a Stepwatch server") from None

    def download(self, path: str, params: Mapping[str, Any] | None = None) -> Iterator[bytes]:
        """The body of a GET, piece by piece. A refusal is raised at once, before the first piece."""
        return self._open("GET", _with_query(path, params), None, "")

    def _open(
        self, method: str, path: str, body: bytes | None, content_type: str, encoding: str = ""
    ) -> Iterator[bytes]:
        try:
            target = quote(f"{urlsplit(self.url).path}/api/v1/{path.lstrip('/')}", safe=string.punctuation)
            headers = self._headers("" if body is None else content_type, encoding)
            connection = self._borrow_connection()
        except ValueError:
            raise Unreachable(f"cannot use {self.url}: the URL or the token is malformed") from None
        try:
            reply = connection.exchange(method, target, headers, body)
        except _NETWORK_ERRORS as error:
            connection.close()
            raise Unreachable(f"cannot reach {self.url}: {_cause_of(error)}") from error
        pieces = self._read(reply, connection)
        if reply.status >= 300:
            raise self._failure_of(reply, b"".join(pieces))
        return pieces

    def _headers(self, content_type: str, encoding: str) -> dict[str, str]:
        # http.client would refuse it too, but with the token in its message.
        if not self._token.isprintable():
            raise ValueError
        headers = {
            "User-Agent": "stepwatch",
            "Authorization": self._token and f"Bearer {self._token}",
            "Content-Type": content_type,
            "Content-Encoding": encoding,
            wire.CLOCK_HEADER: "" if self.clock_lead is None else f"{time.time() + self.clock_lead:.3f}",
        }
        return {name: value for name, value in headers.items() if value}

    def _borrow_connection(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            return Connection(urlsplit(self.url), self._timeout)

    def _read(self, reply: http.client.HTTPResponse, connection: Connection) -> Iterator[bytes]:
        try:
            yield from pieces_of(reply)
        except _NETWORK_ERRORS as error:
            connection.close()
            raise Unreachable(f"the reply from {self.url} broke off: {_cause_of(error)}") from error
        self._idle.append(connection)

    def _failure_of(self, reply: http.client.HTTPResponse, content: bytes) -> ServerError:
        status, detail = reply.status, _detail_of(content)
        if status < 400:
            return Unreachable(f"{self.url} redirects to {reply.headers.get('location')}; use that URL")
        if status in (401, 403):
            return Refused(f"{detail or 'access denied'} (HTTP {status}; check STEPWATCH_TOKEN)", status)
        # Stepwatch explains every refusal. A bare 4xx is a proxy's or another program's, and may pass.
        if status >= 500 or status in _PASSING_STATUSES or (detail is None and status != 413):
            message = f"{self.url} answered HTTP {status}" + (f": {detail}" if detail else "")
            return Unreachable(message, _retry_after(reply))
        return Refused(detail or "the request is too large for a proxy on the way (HTTP 413)", status)


def _with_query(path: str, params: Mapping[str, Any] | None) -> str:
    given = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in (params or {}).items()
        if value is not None
    }
    query = urlencode(given, doseq=True)
    return f"{path}?{query}" if query else path


def _detail_of(body: bytes) -> str | None:
    try:
        return str(msgspec.json.decode(body)["detail"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return None


def _retry_after(reply: http.client.HTTPResponse) -> float | None:
    try:
        return max(0.0, min(_MAX_RETRY_AFTER, float(reply.headers.get("retry-after", ""))))
    except ValueError:
        return None


def _cause_of(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
