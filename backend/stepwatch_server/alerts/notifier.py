"""Empties the outbox. Each channel is served by a task of its own, so a slow one holds up no other."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from stepwatch_server.alerts import channels, delivery, paging, posting
from stepwatch_server.alerts.disk_alarm import DiskAlarm
from stepwatch_server.errors import Unavailable
from stepwatch_server.periodic import Periodic
from stepwatch_server.settings import ServerSettings
from stepwatch_server.store import outbox
from stepwatch_server.store.changes import Change
from stepwatch_server.store.database import Database
from stepwatch_server.store.outbox import Claim, DeliveryOutcome
from stepwatch_server.store.transaction import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")

# Room for a message and its plain retry. If a replica dies while it sends, another takes over after this.
_LEASE = 2 * posting.TIMEOUT + 5
_POLL = 5.0
_FOLLOW_UP = 2.0
_PAUSE = 0.5
_GRACE = 3.0


class Notifier:
    """`delivered` and `failures` count this process's tries."""

    def __init__(self, db: Database, settings: ServerSettings) -> None:
        self.delivered = 0
        self.failures = 0
        self._db = db
        self._settings = settings
        self._managed_url = (
            settings.slack_webhook.get_secret_value().strip() if settings.slack_webhook else None
        )
        if self._managed_url is not None:
            posting.check_url(self._managed_url, channels.VARIABLE)
        self._woken = asyncio.Event()
        self._stopping = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="notifier", daemon=True)
        self._follow_ups = Periodic("follow-ups", _FOLLOW_UP, self._follow_up)
        self._disk_alarm = DiskAlarm(db, settings.link_base)
        self._is_prepared = False

    def start(self) -> None:
        with contextlib.suppress(Unavailable):  # a server that cannot write still serves reads
            self._prepare()
        self._db.changes.listen(self._on_changes)
        self._thread.start()
        self._follow_ups.start()
        self._disk_alarm.start()

    def stop(self) -> None:
        """Gives a message that is on its way a moment to arrive. What is left goes after the next start."""
        self._disk_alarm.stop()
        self._follow_ups.stop()
        self._stopping = True
        self._wake()
        self._thread.join(_GRACE + 2)

    def _prepare(self) -> None:
        def work(tx: Transaction) -> None:
            channels.adopt_environment(tx, self._managed_url, time.time())
            if not tx.is_postgres:
                # SQLite has one server, so a lease can only be that of a process that was killed.
                outbox.release_all(tx, time.time() + delivery.INTERVAL)

        self._db.write(work, urgent=True)
        self._is_prepared = True

    def _follow_up(self) -> None:
        with self._db.read() as reader:
            # A replica that was started without the variable removes its channel.
            is_missing = self._managed_url is not None and channels.managed(reader) is None
        if is_missing or not self._is_prepared:
            self._prepare()
        paging.follow_up(self._db, time.time(), self._settings.remind_after)

    def _on_changes(self, changes: Collection[Change]) -> None:
        if any(change.kind in ("outbox", "everything") for change in changes):
            self._wake()

    def _wake(self) -> None:
        if self._loop is not None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._woken.set)

    async def _run(self) -> None:
        self._loop = asyncio.get_running_loop()
        busy: dict[int, asyncio.Task[None]] = {}
        async with posting.new_client() as client:
            deliverer = delivery.Deliverer(self._db, client, self._settings.link_base)
            while not self._stopping:
                self._woken.clear()
                wait = await self._dispatch(deliverer, busy)
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), wait)
            if busy:
                await asyncio.wait(busy.values(), timeout=_GRACE)

    async def _dispatch(self, deliverer: delivery.Deliverer, busy: dict[int, asyncio.Task[None]]) -> float:
        """Start a task for each channel that is due. Gives the time until the next one is."""

        async def serve(channel_id: int) -> None:
            try:
                await self._serve(deliverer, channel_id)
            except Unavailable:
                await asyncio.sleep(_PAUSE)
            except Exception:
                log.exception("delivery to channel %d failed", channel_id)
                await asyncio.sleep(_POLL)
            finally:
                del busy[channel_id]
                self._woken.set()

        try:
            free_times = await asyncio.to_thread(self._free_times)
        except Unavailable:
            return _PAUSE
        except Exception:
            log.exception("cannot read the outbox")
            return _POLL
        now = time.time()
        for channel_id, free_at in free_times.items():
            if free_at <= now and channel_id not in busy:
                busy[channel_id] = asyncio.create_task(serve(channel_id))
        return min([_POLL, *(free_at - now for free_at in free_times.values() if free_at > now)])

    def _free_times(self) -> dict[int, float]:
        with self._db.read() as reader:
            return outbox.free_times(reader, time.time())

    async def _serve(self, deliverer: delivery.Deliverer, channel_id: int) -> None:
        claim = await self._write(
            lambda tx: outbox.claim(tx, channel_id, time.time(), _LEASE, delivery.MAX_DIGEST)
        )
        if claim is None:
            await asyncio.sleep(0.05)  # another replica is claiming it
            return
        outcome = await deliverer.deliver(claim)
        if outcome.ok:
            self.delivered += 1
        else:
            self.failures += 1
            if outcome.detail != claim.channel.last_detail:
                log.warning("cannot deliver to the channel %r: %s", claim.channel.name, outcome.detail)
        await self._settle(claim, outcome)

    async def _settle(self, claim: Claim, outcome: DeliveryOutcome) -> None:
        """Waits out an outage of the database: giving up would send the message twice."""
        while True:
            try:
                return await self._write(lambda tx: outbox.settle(tx, claim, outcome))
            except Unavailable:
                await asyncio.sleep(_PAUSE)

    async def _write(self, work: Callable[[Transaction], T]) -> T:
        # A page must not wait behind a backlog of batches.
        return await asyncio.wrap_future(self._db.submit(work, urgent=True))
