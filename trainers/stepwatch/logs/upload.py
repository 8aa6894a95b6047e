"""Sends a log's rows to the server, so that sending them again adds nothing."""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import msgspec

from stepwatch import media, wire
from stepwatch.client.masking import Masker
from stepwatch.client.metadata import ConfigCleaner
from stepwatch.client.notices import Notices
from stepwatch.client.spool import default_root
from stepwatch.client.text import clean_name, clean_text, digest
from stepwatch.client.transport import Refused, Transport, Unreachable
from stepwatch.logs.discovery import FileGroup, SourceKind
from stepwatch.logs.endings import Failure
from stepwatch.logs.files import is_pipe
from stepwatch.logs.ledger import Launch, Ledger, fingerprint
from stepwatch.logs.sink import Facts, PlacedRow
from stepwatch.wire import Batch, Row, frames_of

Source = Literal["import", "watch"]
T = TypeVar("T")

_BATCH_POINTS = 20_000
_BATCH_MEDIA = 256
_MAX_EARLY_MEDIA = 10_000
_MAX_REPEATED_ROWS = 1000
_SOURCE_REMINDER_SECONDS = 30


@dataclass(frozen=True)
class Destination:
    """Where runs go, and under which labels."""

    transport: Transport
    # Called with each failure and the count so far. It waits before the next try, or raises to give up.
    on_outage: Callable[[Unreachable, int], None]
    project: str | None = None
    tags: tuple[str, ...] = ()
    run_id: str | None = None
    name: str | None = None

    def patiently(self, request: Callable[[], T]) -> T:
        failures = 0
        while True:
            try:
                return request()
            except Unreachable as error:
                failures += 1
                self.on_outage(error, failures)


class RunUpload:
    """One run of one group of files, through any number of readings."""

    def __init__(self, destination: Destination, group: FileGroup, first: PlacedRow, facts: Facts) -> None:
        self.name = clean_name(destination.name or first.run or facts.name or group.name)
        self.points_read = 0
        self.points_stored = 0
        self.media_stored = 0
        self.last_step = first.row.step
        self._destination = destination
        self._group = group
        self._first_fingerprint = fingerprint(first.row)
        is_piped = is_pipe(group.home) and group.kind is SourceKind.TEXT
        place = self._first_fingerprint if is_piped else os.path.realpath(group.home)
        identity = digest(repr((group.kind.value, place, first.run, destination.project)), 12)
        slug = re.sub(r"[^A-Za-z0-9_]+", "-", first.run or ("" if is_piped else group.name)).strip("-_")[:60]
        self.id = destination.run_id or f"{slug or 'log'}-{identity}"
        ledger_name = digest(repr((destination.transport.url, self.id, identity)), 32)
        self.ledger = Ledger(default_root() / "_ledgers" / ledger_name)
        self._launches: dict[str, Launch] = {}
        self._launch: Launch | None = None
        self._in_turn: list[Launch] = []  # the launches of files that are merged
        self._turns: dict[int, int] = {}  # how far each rank has come among them
        self._purges: dict[Launch, int] = {}
        self._rows: dict[int, list[Row]] = {}  # by rank
        self._points = 0
        self._media: list[PlacedRow] = []
        self._tables: dict[int, media.Tables] = {}  # by rank, in this launch
        self._last_sent: dict[int, list[Row]] = {}
        self._described: dict[str, Any] = {}
        self._described_at = 0.0
        self._status: str | Failure | None = None
        self.facts = facts
        self.source: Source = "import"

    @property
    def has_failed(self) -> bool:
        return isinstance(self._status, Failure)

    def rewind(self) -> None:
        self.ledger.rewind()
        self._launch, self._rows, self._points, self._last_sent = None, {}, 0, {}
        self._in_turn, self._turns, self._media = [], {}, []

    def add_media(self, entry: PlacedRow) -> None:
        """It belongs to the launch of the row before it."""
        self._media.append(entry)
        if len(self._media) >= _BATCH_MEDIA:
            self.flush()

    def add(self, entry: PlacedRow) -> None:
        # Version 1 stored all event files as rank 0, under a key from the first row of the run's own folder.
        is_as_before = self.ledger.is_from_version_1 and self._group.kind is SourceKind.EVENTS
        waits_for_key = is_as_before and entry.is_added and self._launch is None
        launch = None if waits_for_key else self._launch_of(entry)
        if launch is not self._launch:
            self.flush()
            self._launch, self._last_sent, self._status, self._tables = launch, {}, None, {}
        if launch and entry.resumed and entry.purges_from is not None:
            self._purges[launch] = max(entry.purges_from, 0)
        self._rows.setdefault(0 if is_as_before else entry.rank, []).append(entry.row)
        self._points += len(entry.row.metrics)
        self.last_step = entry.row.step
        if self._points >= _BATCH_POINTS:
            self.flush()

    def flush(self) -> None:
        if not (self._rows or self._media) or self._launch is None:
            return
        if self.source == "watch":
            self.ledger.note_live()
        self.ledger.save()
        self._describe()
        for rank in sorted(self._rows):
            self._send(self._rows[rank], rank, self._launch)
            del self._rows[rank]
        self.points_read += self._points
        self._points = 0
        entries, self._media = self._media, []
        for rank in sorted({entry.rank for entry in entries}):
            self._send_media([e.media for e in entries if e.media and e.rank == rank], rank, self._launch)

    def report(self, status: Literal["running", "finished"] | Failure) -> None:
        self.flush()
        if status == self._status or not (self._described and self._launch):
            return
        fields: dict[str, Any] = {"status": status}
        if isinstance(status, Failure):
            fields = {"status": "failed", "status_reason": clean_text(Masker().text(status.reason))}
            fields |= {"status": "stopped", "stop_cause": "interrupt"} if status.is_interrupt else {}
        self._describe(**fields, launch=self._launch.key, launch_time=self._launch.time)
        self._status = status

    def _send(self, rows: list[Row], rank: int, launch: Launch) -> None:
        # A stored point cancels one sent again. So that it cannot cancel a true repeat, it is sent along.
        rows = [row for row in self._last_sent.get(rank, ()) if row.step == rows[0].step] + rows
        batch = Batch(frames_of(rows), rank=rank, launch=launch.key, launch_time=launch.time, skip_known=True)
        batch.resumed_from = self._purges.get(launch)
        reply = self._destination.patiently(lambda: self._destination.transport.send_batch(self.id, batch))
        self.points_stored += reply["stored"]
        self._last_sent[rank] = [row for row in rows[-_MAX_REPEATED_ROWS:] if row.step == rows[-1].step]

    def _send_media(self, items: list[media.Item], rank: int, launch: Launch) -> None:
        tables = self._tables.setdefault(rank, media.Tables())
        parts = [part for item in items for part in tables.parts_of(item)]
        post = partial(self._destination.transport.send, "POST", f"runs/{self.id}/media")
        for first, end in media.stretches(
            (len(msgspec.msgpack.encode(part)) for part in parts), media.PART_BYTES
        ):
            body = msgspec.msgpack.encode(
                media.MediaBatch(parts[first:end], rank, launch.key, launch.time, True)
            )
            try:
                self.media_stored += self._destination.patiently(partial(post, body, wire.CONTENT_TYPE))[
                    "stored"
                ]
            except Refused as refusal:  # which must not cost the points that follow
                self.facts.note("media", f"the server refused some samples or histograms: {refusal}")

    def _launch_of(self, entry: PlacedRow) -> Launch:
        row = entry.row
        if entry.origin:
            return self._launch_named(f"{self._first_fingerprint}-attempt-{entry.origin.attempt}", row)
        if self._group.kind in (SourceKind.TEXT, SourceKind.CHECKPOINTS):
            return self.ledger.launch_of(entry)
        # Rows merged from files that grow side by side come in no fixed order, so no ledger could hold them.
        latest = max(len(self._in_turn) - 1, 0)
        turn = self._turns[entry.rank] = self._turns.get(entry.rank, latest) + entry.resumed
        if turn >= len(self._in_turn):  # the first rank to restart begins the attempt for all
            is_first_untimed = not self._in_turn and row.time is None
            self._in_turn.append(self._launch_named("files" if is_first_untimed else fingerprint(row), row))
        return self._in_turn[-1]

    def _launch_named(self, key: str, row: Row) -> Launch:
        if key not in self._launches:
            after = self._launch.time + 0.001 if self._launch else 0.0
            self._launches[key] = Launch(key, max(row.time or time.time(), after))
        return self._launches[key]

    def _describe(self, **more: Any) -> None:
        """Sends only what has changed, which leaves a name or tags edited in the dashboard alone."""
        destination = self._destination
        fields: dict[str, Any] = {
            "name": self.name,
            "project": destination.project,
            "tags": list(destination.tags) or None,
            "total_steps": self.facts.total_steps if (self.facts.total_steps or 0) > 0 else None,
            "config": repr(self.facts.config) if self.facts.config else None,
            "environment": {"log": clean_name(str(self._group.home.absolute()))},
            "source": self.source,
        }
        changed = {
            key: value for key, value in fields.items() if value not in (None, self._described.get(key))
        }
        # An import of the same file would otherwise silence a run that is being followed.
        is_reminder_due = time.monotonic() - self._described_at > _SOURCE_REMINDER_SECONDS
        if not (changed or more or is_reminder_due):
            return
        if "config" in changed:
            changed["config"] = ConfigCleaner(Masker(), Notices()).clean(self.facts.config)
        body = {**changed, **more, "source": self.source}
        destination.patiently(lambda: destination.transport.request("PUT", f"runs/{self.id}", body))
        self._described, self._described_at = fields, time.monotonic()


class GroupUpload:
    """The runs of one group of files: one, unless the file names several."""

    def __init__(self, destination: Destination, follows: bool) -> None:
        self._follows = follows
        self.runs: dict[str, RunUpload] = {}
        self._destination = destination
        self._early: deque[PlacedRow] = deque(maxlen=_MAX_EARLY_MEDIA)  # it takes a row to make a run

    def rewind(self) -> None:
        self._early.clear()
        for run in self.runs.values():
            run.rewind()

    def send(self, group: FileGroup, entries: Iterable[PlacedRow], facts: Facts, is_live: bool) -> None:
        current: set[str] = set()
        for entry in entries:
            if entry.media:
                (self.runs[entry.run].add_media if entry.run in self.runs else self._early.append)(entry)
                continue
            if entry.run not in current:
                current.add(entry.run)
                if entry.run not in self.runs:
                    self.runs[entry.run] = RunUpload(self._destination, group, entry, facts)
                run = self.runs[entry.run]
                run.facts = facts
                # What happened to a followed run while the watcher was down is still news.
                is_news = is_live or (self._follows and run.ledger.was_live)
                run.source = "watch" if is_news else "import"
            self.runs[entry.run].add(entry)
            while self._early:
                self.runs[entry.run].add_media(self._early.popleft())
        self.flush()

    def flush(self) -> None:
        for run in self.runs.values():
            run.flush()
