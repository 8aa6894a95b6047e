"""Taking in samples, histograms and console lines, in a lane of their own.

A few threads check, compress and measure them, and each waits for one small write at a time. So however
much arrives, a batch of points never finds more than a few megabytes ahead of it in the write queue.
"""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import msgspec

from stepwatch import media
from stepwatch.client.masking import mask_text
from stepwatch.media import Bins, Item, Lines, MediaBatch, Samples
from stepwatch.wire import Batch, Row, frames_of
from stepwatch_server.errors import Busy
from stepwatch_server.ingest import attempts, media_validation, text_measures
from stepwatch_server.ingest.attempts import Sender
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store.media import console, histograms, payloads, samples
from stepwatch_server.store.points.catalog import SeriesKey

_THREADS = 2
_MOST_WAITING = 64
_WRITE_BYTES = 1 << 20
_ROW_BYTES = 8 << 10  # writing a row takes about as long as writing this much
_BLOCK_CHARACTERS = 64 << 10

# A body can take seventy times its size once decoded, so it may wait as a function that decodes it.
Pending = MediaBatch | Callable[[], MediaBatch]
OnRun = Callable[[Sender, str, Callable[[LockedRun], Any], int], Future[Any]]
AddPoints = Callable[[LockedRun, Sender, Batch], object]


class _Write(NamedTuple):
    name: str
    size: int
    store: Callable[[LockedRun, SeriesKey], int]  # gives the rows, histograms or lines that were new
    measures: Row | None = None


class MediaIntake:
    def __init__(self, on_run: OnRun, add_points: AddPoints) -> None:
        self._on_run = on_run
        self._add_points = add_points
        self._threads = ThreadPoolExecutor(_THREADS, "media")
        self._places = threading.Semaphore(_MOST_WAITING)

    def stop(self) -> None:
        self._threads.shutdown()

    def add(self, run_id: str, batch: Pending, clock_offset: float | None = None) -> Future[int]:
        """Gives how many samples, histograms and lines were new. The batch is checked here."""
        if not self._places.acquire(blocking=False):
            raise Busy("too many samples, histograms and console lines are waiting to be stored")
        stored = self._threads.submit(self._take, run_id, batch, clock_offset)
        stored.add_done_callback(lambda _: self._places.release())
        return stored

    def _take(self, run_id: str, pending: Pending, clock_offset: float | None) -> int:
        batch = media_validation.checked(pending() if callable(pending) else pending)
        sender = Sender(batch.launch, batch.launch_time, batch.rank, clock_offset)
        writes: list[_Write] = []
        stored = 0

        def key_of(locked: LockedRun, name: str) -> SeriesKey:
            return SeriesKey(name, attempts.attempt_of(locked, sender, batch.is_history).pk, sender.rank)

        def commit(locked: LockedRun, group: list[_Write]) -> int:
            counts = [write.store(locked, key_of(locked, write.name)) for write in group]
            rows = [
                write.measures for write, new in zip(group, counts, strict=True) if new and write.measures
            ]
            if frames := frames_of(rows):
                self._add_points(locked, sender, Batch(frames, rank=sender.rank, skip_known=batch.is_history))
            return sum(counts)

        def flush() -> None:
            nonlocal stored
            for first, end in media.stretches((write.size + _ROW_BYTES for write in writes), _WRITE_BYTES):
                work = partial(commit, group=writes[first:end])
                stored += self._on_run(sender, run_id, work, 0).result()
            writes.clear()

        def rows_known(table: Samples, digests: list[bytes]) -> int:
            flush()  # the table that this one has grown from may be in this very batch

            def look(locked: LockedRun) -> int:
                key = key_of(locked, table.name)
                return samples.rows_known(locked.tx, locked.run, key, table.step, digests)

            return int(self._on_run(sender, run_id, look, 0).result())

        for item in batch.items:
            writes += list(_writes_of(item, rows_known))
        flush()
        return stored


def _writes_of(item: Item, rows_known: Callable[[Samples, list[bytes]], int]) -> Iterator[_Write]:
    now = time.time() if item.time is None else item.time
    if isinstance(item, Samples):
        return _sample_writes(item, now, rows_known)
    return iter([_histogram_write(item, now)]) if isinstance(item, Bins) else _line_writes(item, now)


def _sample_writes(
    table: Samples, now: float, rows_known: Callable[[Samples, list[bytes]], int]
) -> Iterator[_Write]:
    encoded = [msgspec.msgpack.encode(row) for row in table.rows]
    digests = media.prefix_digests(encoded)
    is_whole = table.part is None
    known = rows_known(table, digests) if is_whole and len(encoded) > 1 else 0
    whole = (len(encoded), digests[-1]) if is_whole else (0, b"")
    new = table.rows[known:]
    for index, (first, end) in enumerate(media.stretches(map(len, encoded[known:]), media.PART_BYTES)):
        identity = hashlib.sha256(repr((digests[-1], table.time, table.part, index)).encode()).digest()[:16]
        lot = samples.Lot(table.step, now, identity, end - first, *whole, payloads.pack(new[first:end]))
        measures = {} if index or table.part else text_measures.measures_of(table.name, new)
        store = partial(_store_lot, lot=lot)
        yield _Write(table.name, len(lot.payload), store, Row(table.step, measures, table.time))


def _store_lot(locked: LockedRun, key: SeriesKey, lot: samples.Lot) -> int:
    return lot.size if samples.add(locked.tx, locked.run, key, lot) else 0


def _histogram_write(bins: Bins, now: float) -> _Write:
    packed = histograms.pack(bins, now)
    return _Write(
        bins.name, len(packed.payload), lambda locked, key: histograms.add(locked.tx, locked.run, key, packed)
    )


def _line_writes(item: Lines, now: float) -> Iterator[_Write]:
    lines = [mask_text(media.fitted_line(line)) for line in item.lines]
    for start, end in media.stretches((len(line) + 1 for line in lines), _BLOCK_CHARACTERS):
        first = None if item.first is None else item.first + start
        yield _Write(item.stream, _BLOCK_CHARACTERS, partial(_store_lines, first, lines[start:end], now))


def _store_lines(first: int | None, lines: list[str], now: float, locked: LockedRun, key: SeriesKey) -> int:
    return console.add(locked.tx, locked.run, key, first, lines, now)
