"""HTTP to a Stepwatch server, with failures sorted into "try again" and "refused"."""

import encodings.idna  # noqa: F401 (else the sender's thread would import it, perhaps during a fork)
import json as jsonlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec
import urllib3

from stepwatch import wire

DEFAULT_URL = "http://127.0.0.1:8750"

_CONNECT_SECONDS = 5.0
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
        url = (url or os.environ.get("STEPWATCH_URL") or DEFAULT_URL).strip().rstrip("/")
        # The URL is printed and spooled, so a password in it, which is never sent anyway, must go.
        self.url = re.sub(r"://[^/]*@", "://", url if "://" in url else f"http://{url}", count=1)
        token = (token or os.environ.get("STEPWATCH_TOKEN") or "").strip()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout = urllib3.Timeout(connect=min(_CONNECT_SECONDS, timeout), read=timeout)
        self._pool: urllib3.HTTPConnectionPool | None = None
        self._api = ""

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

    def send(self, method: str, path: str, body: bytes | None, content_type: str) -> Any:
        """Like `request`, for a body that is encoded already."""
        response = self._open(method, path, body, content_type, stream=False)
        try:
            return msgspec.json.decode(response.data) if response.data else None
        except msgspec.DecodeError:
            # A proxy's sign-in page, for one: a 200 from it must not pass for an acknowledgement.
            raise Unreachable(f"{self.url} did not answer like a Stepwatch server") from None

    def download(self, path: str, params: Mapping[str, Any] | None = None) -> Iterator[bytes]:
        """The body of a GET, piece by piece. A refusal is raised at once, before the first piece."""
        return self._pieces(self._open("GET", _with_query(path, params), None, "", stream=True))

    def _pieces(self, response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
        try:
            yield from response.stream(1 << 16)
        except urllib3.exceptions.HTTPError as error:
            raise Unreachable(f"the download from {self.url} broke off: {_cause_of(error)}") from error
        finally:
            response.close()

    def _open(
        self, method: str, path: str, body: bytes | None, content_type: str, *, stream: bool
    ) -> urllib3.BaseHTTPResponse:
        headers = self._headers if body is None else {**self._headers, "Content-Type": content_type}
        try:
            if self._pool is None:
                self._api = f"{urlsplit(self.url).path}/api/v1/"
                self._pool = urllib3.connection_from_url(self.url, timeout=self._timeout, retries=False)
            response = self._pool.urlopen(
                method,
                self._api + path.lstrip("/"),
                body,
                headers,
                redirect=False,
                preload_content=not stream,
            )
            if response.status >= 300:
                raise self._failure_of(response)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unreachable(f"cannot reach {self.url}: {_cause_of(error)}") from error
        except ValueError:
            # Not chained: http.client quotes the offending header, which would print the token.
            raise Unreachable(f"cannot use {self.url}: the URL or the token is malformed") from None
        return response

    def _failure_of(self, response: urllib3.BaseHTTPResponse) -> ServerError:
        status, detail = response.status, _detail_of(response.data)
        if status < 400:
            return Unreachable(f"{self.url} redirects to {response.headers.get('Location')}; use that URL")
        if status in (401, 403):
            return Refused(f"{detail or 'access denied'} (HTTP {status}; check STEPWATCH_TOKEN)", status)
        # Stepwatch explains every refusal. A bare 4xx is a proxy's or another program's, and may pass.
        if status >= 500 or status in _PASSING_STATUSES or (detail is None and status != 413):
            message = f"{self.url} answered HTTP {status}" + (f": {detail}" if detail else "")
            return Unreachable(message, _retry_after(response))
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


def _retry_after(response: urllib3.BaseHTTPResponse) -> float | None:
    try:
        return max(0.0, min(_MAX_RETRY_AFTER, float(response.headers["Retry-After"])))
    except (KeyError, ValueError):
        return None


def _cause_of(error: BaseException) -> str:
    """The innermost reason, without the object addresses that urllib3 wraps around it."""
    while inner := error.__cause__ or next((a for a in error.args if isinstance(a, BaseException)), None):
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
