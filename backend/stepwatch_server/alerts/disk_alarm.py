"""Telling the channels that the database's disk is full, which cannot wait for room in the outbox."""

import asyncio
import logging
import time
import uuid
from contextlib import suppress
from pathlib import Path

from stepwatch_server.alerts import delivery, posting
from stepwatch_server.alerts.wording import Announcement
from stepwatch_server.errors import Unavailable
from stepwatch_server.periodic import Periodic
from stepwatch_server.store import channels
from stepwatch_server.store.channels import Channel
from stepwatch_server.store.database import Database

log = logging.getLogger(__name__)

FULL = (
    "Stepwatch's disk is full. It stores and judges no new points, so a failing run would page nobody. "
    "Trainers keep their points and send them later. Free some space, or delete a run."
)
HAS_ROOM = "Stepwatch's disk has room again, and runs are being watched."

_INTERVAL = 2.0
_CALM = 300.0  # a nearly full disk fills and empties many times


class DiskAlarm(Periodic):
    def __init__(self, db: Database, link_base: str) -> None:
        super().__init__("disk", _INTERVAL, self.look)
        self._db = db
        self._base = link_base
        self._channels: list[Channel] = []
        # An empty file needs no room, and tells the next process that the channels know.
        self._marker = Path(f"{db.path}-full") if db.path else None
        self._last_full = time.time() if self._marker and self._marker.exists() else None
        self._untold: dict[int, tuple[Announcement, float]] = {}  # by channel, with the time of the next try

    def look(self) -> None:
        now = time.time()
        # A PostgreSQL whose disk is full may stop, so the channels are remembered.
        with suppress(Unavailable), self._db.read() as reader:
            self._channels = channels.listed(reader)
        if self._db.reserve:
            self._db.reserve.top_up()
        if self._db.is_disk_full:
            if self._last_full is None:
                log.error("the disk is full: %s", self._db.label)
                news = Announcement(uuid.uuid4().hex, "server", FULL)
                self._untold = {channel.id: (news, now) for channel in self._channels}
            self._last_full = now
        elif self._last_full is not None and now - self._last_full >= _CALM:
            self._last_full = None
            news = Announcement(uuid.uuid4().hex, "server", HAS_ROOM)
            self._untold = {one.id: (news, now) for one in self._channels if one.id not in self._untold}
        if due := [
            one for one in self._channels if one.id in self._untold and self._untold[one.id][1] <= now
        ]:
            asyncio.run(self._tell(due))
        if self._marker:
            with suppress(OSError):
                if self._last_full is None:
                    self._marker.unlink(missing_ok=True)
                elif not self._untold:
                    self._marker.touch()

    async def _tell(self, due: list[Channel]) -> None:
        async with posting.new_client() as client:
            deliverer = delivery.Deliverer(self._db, client, self._base)
            results = await asyncio.gather(*(deliverer.announce(one, self._untold[one.id][0]) for one in due))
        for channel, result in zip(due, results, strict=True):
            news, _ = self._untold.pop(channel.id)
            if not result.ok:
                self._untold[channel.id] = news, time.time() + (result.retry_after or delivery.MAX_BACKOFF)
