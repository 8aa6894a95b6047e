"""Reads each request's body within the size limit, and undoes its compression, before any route sees it."""

import zlib

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwatch.limits import MAX_BODY_BYTES
from stepwatch_server.api.replies import problem
from stepwatch_server.errors import InvalidInput, TooLarge

_TOO_LARGE = f"the body is over the limit of {MAX_BODY_BYTES:,} bytes after decompression; split it up"
_GZIP = zlib.MAX_WBITS | 16


class BodyReader:
    def __init__(self, app: ASGIApp, streamed: str) -> None:
        """A PUT to a path that starts with `streamed` is left for its route to read."""
        self._app = app
        self._streamed = streamed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] in ("GET", "HEAD"):
            await self._app(scope, receive, send)
            return
        if scope["method"] == "PUT" and scope["path"].startswith(self._streamed):
            await self._app(scope, receive, send)
            return
        headers = MutableHeaders(scope=scope)
        try:
            body = await _read(receive, int(headers.get("content-length", 0)))
            if body is None:
                return
            body = _decompress(body, headers.get("content-encoding", "identity").lower())
        except (TooLarge, InvalidInput) as error:
            await problem(413 if isinstance(error, TooLarge) else 422, str(error))(scope, receive, send)
            return
        # `curl -d` labels whatever it sends as a form. No route takes one.
        if headers.get("content-type", "").partition(";")[0] in ("", "application/x-www-form-urlencoded"):
            headers["content-type"] = "application/json"
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, receive_again, send)


async def _read(receive: Receive, declared_size: int) -> bytes | None:
    """None if the caller hangs up first."""
    parts: list[bytes] = []
    size = 0
    while max(size, declared_size) <= MAX_BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            return None
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if not message.get("more_body") and size <= MAX_BODY_BYTES:
            return b"".join(parts)
    raise TooLarge(_TOO_LARGE)


def _decompress(body: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return body
    if encoding != "gzip":
        raise InvalidInput(f"Content-Encoding: {encoding[:40]!r} is not supported; use gzip")
    decompressor = zlib.decompressobj(_GZIP)
    try:
        plain = decompressor.decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise InvalidInput(f"body: not valid gzip ({error})") from None
    if len(plain) > MAX_BODY_BYTES:
        raise TooLarge(_TOO_LARGE)
    if not decompressor.eof or decompressor.unused_data:
        raise InvalidInput("body: not one whole gzip stream")
    return plain
