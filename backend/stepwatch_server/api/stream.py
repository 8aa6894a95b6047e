"""Server-sent events: tells each open tab what changed, so that it fetches only that."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from contextlib import suppress

from stepwatch_server.store.changes import Change

_PING_SECONDS = 10
_MIN_GAP_SECONDS = 0.03  # changes that come faster share one event
_HELLO = "retry: 1000\nevent: hello\ndata: {}\n\n"
_PING = "event: ping\ndata: {}\n\n"


class _Subscriber:
    def __init__(self) -> None:
        # A set, so that a slow reader costs one entry per run and kind however long it lags.
        self.pending: set[Change] = set()
        self.woken = asyncio.Event()


class EventHub:
    def __init__(self) -> None:
        self._subscribers: set[_Subscriber] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    def publish(self, changes: Collection[Change]) -> None:
        """May be called from any thread."""
        if self._loop and self._subscribers:
            self._loop.call_soon_threadsafe(self._distribute, changes)

    def close(self) -> None:
        """End every stream; an open one would hold up a shutdown."""
        self._closed = True
        self.publish(())

    async def stream(self) -> AsyncIterator[str]:
        self._loop = asyncio.get_running_loop()
        subscriber = _Subscriber()
        self._subscribers.add(subscriber)
        try:
            yield _HELLO
            while not self._closed:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(subscriber.woken.wait(), _PING_SECONDS)
                subscriber.woken.clear()
                changes, subscriber.pending = subscriber.pending, set()
                yield _event(changes)
                await asyncio.sleep(_MIN_GAP_SECONDS)
        finally:
            self._subscribers.discard(subscriber)

    def _distribute(self, changes: Collection[Change]) -> None:
        for subscriber in self._subscribers:
            subscriber.pending.update(changes)
            subscriber.woken.set()


def _event(changes: set[Change]) -> str:
    if Change("everything") in changes:
        return _HELLO
    runs = defaultdict(list)
    for kind, run_id in changes:
        if run_id is not None and kind != "outbox":
            runs[run_id].append(kind)
    settings = any(change.kind == "settings" for change in changes)
    if not runs and not settings:
        return _PING
    return f"event: change\ndata: {json.dumps({'runs': runs, 'settings': settings})}\n\n"
