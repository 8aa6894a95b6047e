"""Reads each request's body, and undoes its compression, before any route sees it.

A body is held to its route's limit as it arrives, and all those under way share one budget of memory.
"""

import asyncio
import zlib
from collections.abc import AsyncIterator

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwatch import wire
from stepwatch_server.api.body_limits import BodyLimit, limit_for
from stepwatch_server.api.replies import reply_to
from stepwatch_server.errors import Busy, InvalidInput, StepwatchError, TooLarge

BUDGET_BYTES = 384 * 1024 * 1024
# Small requests have more room, so that no flood of large ones keeps out a live run's batches.
_SMALL_BYTES = 1024 * 1024
_ROOM_FOR_SMALL_BYTES = 128 * 1024 * 1024
# What a body takes in memory at worst, by the time that it has been decoded and stored.
_COST_PER_BYTE = 6
_COST_PER_VALUE = 250
_PIECE_BYTES = 256 * 1024
_READ_SECONDS = 300  # a sender that stalls must not keep its share of the budget
_GZIP = zlib.MAX_WBITS | 16


class _Budget:
    """Used on the event loop only."""

    def __init__(self) -> None:
        self.spent = 0


class _Share:
    """One request's part of the budget. A request that is alone always fits."""

    def __init__(self, budget: _Budget) -> None:
        self._budget = budget
        self._cost = 0

    def grow(self, cost: int) -> None:
        self._cost += cost
        self._budget.spent += cost
        room = BUDGET_BYTES + (_ROOM_FOR_SMALL_BYTES if self._cost <= _SMALL_BYTES else 0)
        if self._budget.spent > max(room, self._cost):
            raise Busy("the server holds as many large bodies as it has memory for")

    def release(self) -> None:
        self._budget.spent -= self._cost
        self._cost = 0


class BodyReader:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._budget = _Budget()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_body = scope["type"] == "http" and scope["method"] not in ("GET", "HEAD")
        if not has_body or (limit := limit_for(scope["method"], scope["path"])) is None:
            await self._app(scope, receive, send)
            return
        share = _Share(self._budget)
        try:
            try:
                unread: list[Message] = [
                    {"type": "http.request", "body": await _read(scope, receive, limit, share)}
                ]
            except ClientDisconnect:
                return
            except StepwatchError as error:
                share.release()
                await reply_to(error)(scope, receive, send)
                return

            async def receive_again() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, receive_again, send)
        finally:
            share.release()


async def _read(scope: Scope, receive: Receive, limit: BodyLimit, share: _Share) -> bytes:
    headers = MutableHeaders(scope=scope)
    kind = headers.get("content-type", "").partition(";")[0]
    # `curl -d` labels whatever it sends as a form. No route takes one.
    if kind in ("", "application/x-www-form-urlencoded"):
        headers["content-type"] = "application/json"
    is_msgpack = limit.takes_msgpack and kind == wire.CONTENT_TYPE
    _check_size(int(headers.get("content-length", 0)), limit)
    pieces = _received(receive, limit)
    encoding = headers.get("content-encoding", "identity").lower()
    if encoding == "gzip":
        pieces = _decompressed(pieces)
    elif encoding != "identity":
        raise InvalidInput(f"Content-Encoding: {encoding[:40]!r} is not supported; use gzip")

    kept: list[bytes] = []
    size = values = 0
    async for piece in pieces:
        more = 0 if is_msgpack or limit.values is None else sum(map(piece.count, (b",", b"[", b"{")))
        size, values = size + len(piece), values + more
        _check_size(size, limit)
        if limit.values is not None and values > limit.values:
            raise TooLarge(
                f"the body is over this route's limit of {limit.values:,} values, "
                "counted by its commas and opening brackets; split it up"
            )
        share.grow(_COST_PER_BYTE * len(piece) + _COST_PER_VALUE * more)
        kept.append(piece)
    return b"".join(kept)


def _check_size(size: int, limit: BodyLimit) -> None:
    if size > limit.size:
        raise TooLarge(
            f"the body is over this route's limit of {limit.size:,} bytes after decompression; split it up"
        )


async def _received(receive: Receive, limit: BodyLimit) -> AsyncIterator[bytes]:
    size = 0
    message: Message = {"more_body": True}
    deadline = asyncio.get_running_loop().time() + _READ_SECONDS
    while message.get("more_body"):
        try:
            # The first piece comes for nothing: until then the request has no share.
            left = deadline - asyncio.get_running_loop().time()
            message = await (asyncio.wait_for(receive(), left) if size else receive())
        except asyncio.TimeoutError:
            raise Busy(f"the body did not arrive within {_READ_SECONDS} s") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        size += len(piece := message.get("body", b""))
        _check_size(size, limit)
        yield piece


async def _decompressed(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """In pieces, between which other requests have their turn."""
    decompressor = zlib.decompressobj(_GZIP)
    try:
        async for piece in pieces:
            yield (plain := decompressor.decompress(piece, _PIECE_BYTES))
            while len(plain) == _PIECE_BYTES and not decompressor.eof:
                await asyncio.sleep(0)
                yield (plain := decompressor.decompress(decompressor.unconsumed_tail, _PIECE_BYTES))
            if decompressor.unused_data:
                break
    except zlib.error as error:
        raise InvalidInput(f"body: not valid gzip ({error})") from None
    if not decompressor.eof or decompressor.unused_data:
        raise InvalidInput("body: not one whole gzip stream")
