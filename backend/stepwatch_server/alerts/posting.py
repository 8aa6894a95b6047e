"""One POST to a webhook, and what to make of the answer. The URL is a secret, and appears in no text."""

import asyncio
import contextvars
import logging
import math
import re
import socket
import ssl
import time
from email.utils import parsedate_to_datetime
from functools import partial
from http.client import responses
from typing import NamedTuple

import httpx

from stepwatch_server.errors import InvalidInput

log = logging.getLogger(__name__)

TIMEOUT = 10.0

_MAX_RETRY_AFTER = 3600.0
_MAX_REPLY = 1000
# Slack explains itself in one word. Anything else might echo the URL, or show an admin an internal page.
_ERROR_CODE = re.compile(r"[a-z]+(_[a-z]+){1,8}")
_DEAD_DESTINATIONS = ("invalid_token", "no_active_hooks", "no_service", "team_disabled", "user_not_found")

_posting = contextvars.ContextVar("posting", default=False)
# httpx logs the URL of every request.
logging.getLogger("httpx").addFilter(lambda record: not _posting.get())


class PostResult(NamedTuple):
    status: int | None  # None if none came
    detail: str
    retry_after: float | None = None
    code: str | None = None  # Slack's word for what is wrong

    @property
    def ok(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def blames_content(self) -> bool:
        """Whether another message might be accepted where this one was not."""
        return self.status in (400, 413, 422) and self.code not in _DEAD_DESTINATIONS


def check_url(url: str, field: str) -> None:
    try:
        parsed = httpx.URL(url)
        usable = parsed.scheme in ("http", "https") and parsed.host and 0 < (parsed.port or 1) < 65536
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable or any(character.isspace() for character in url):
        raise InvalidInput(f"{field} must be an http:// or https:// URL")


def new_client() -> httpx.AsyncClient:
    # No connection is kept: pages are rare, and a stale one would cost a try.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    headers = {"Content-Type": "application/json", "User-Agent": "Stepwatch", "Accept-Encoding": "identity"}
    client = partial(httpx.AsyncClient, follow_redirects=False, timeout=None, limits=limits, headers=headers)
    try:
        return client()
    except (ImportError, OSError, ValueError, httpx.InvalidURL):
        log.warning("the proxy or certificate variables cannot be used, so webhooks are called without them")
        return client(trust_env=False)


async def post(client: httpx.AsyncClient, url: str, body: bytes, headers: dict[str, str]) -> PostResult:
    token = _posting.set(True)
    try:
        # One deadline for all of it, so that a reply that trickles in cannot outlast the sender's lease.
        return await asyncio.wait_for(_exchange(client, url, body, headers), TIMEOUT)
    except asyncio.TimeoutError:
        return PostResult(None, f"no answer within {TIMEOUT:g} s")
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
        return PostResult(None, _cause(error))
    finally:
        _posting.reset(token)


async def _exchange(client: httpx.AsyncClient, url: str, body: bytes, headers: dict[str, str]) -> PostResult:
    async with client.stream("POST", url, content=body, headers=headers) as reply:
        status = reply.status_code
        if reply.is_success:
            return PostResult(status, "delivered")
        text = (await anext(reply.aiter_raw(_MAX_REPLY), b"")).decode(errors="replace").strip()
    code = text if _ERROR_CODE.fullmatch(text) and text not in url else None
    reason = "redirects are not followed" if 300 <= status < 400 else code or responses.get(status)
    retry_after = _retry_after(reply.headers.get("Retry-After", ""))
    return PostResult(status, f"HTTP {status}: {reason or 'unknown status'}", retry_after, code)


def _retry_after(header: str) -> float | None:
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except ValueError:
            return None
    return None if math.isnan(seconds) else min(max(seconds, 0.0), _MAX_RETRY_AFTER)


def _cause(error: Exception) -> str:
    """In our own words, since an exception's may hold the URL."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, socket.gaierror):
            return "the host name does not resolve"
        if isinstance(link, ssl.SSLCertVerificationError):
            return "the host's TLS certificate is not trusted"
        link = link.__cause__ or link.__context__
    if isinstance(error, httpx.ProxyError):
        return "the proxy refused the connection"
    return "cannot connect" if isinstance(error, httpx.ConnectError) else "the connection failed"
