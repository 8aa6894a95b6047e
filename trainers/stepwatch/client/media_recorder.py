"""The lane for samples, histograms and console lines. Its thread fits them to the limits and compresses."""

import gzip
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec

from stepwatch import limits, media
from stepwatch.client import histogram
from stepwatch.client.in_flight import InFlight
from stepwatch.client.lane import Lane
from stepwatch.client.masking import Masker
from stepwatch.client.notices import Notices
from stepwatch.client.records import Kind
from stepwatch.client.samples import PackedTable
from stepwatch.client.sender import Sender
from stepwatch.client.spool import Spool
from stepwatch.media import Item, Lines, MediaBatch, Samples

QUEUE_LIMIT_BYTES = 64 << 20

_OVERHEAD_BYTES = 1024
_MASKED_AT_ONCE = 32 << 10  # characters: a pattern's search holds the GIL
_DISK_KEPT_FOR_POINTS = 256 << 20


class _Queued(NamedTuple):
    step: int
    size: int
    values: bytes | InFlight
    items: Callable[[bytes], Iterable[Item]]  # given the values, or none if the GPU never delivered them


class MediaRecorder(Lane):
    """Takes them from any thread without blocking."""

    _CARRIES = "samples, histograms or lines"

    def __init__(self, spool: Spool, sender: Sender, notices: Notices, masker: Masker) -> None:
        self._masker = masker
        self._tables = media.Tables()
        self._names: set[tuple[type, str]] = set()
        self._bytes_in = self._bytes_out = 0  # each is written by one side only
        super().__init__(spool, sender, notices)

    def add_samples(self, name: str, step: int, table: PackedTable) -> None:
        items = partial(self._sample_items, name, step, time.time(), table)
        self._add(_Queued(step, len(table.rows), table.values, items), table.size)

    def add_histogram(self, name: str, step: int, tally: bytes | InFlight) -> None:
        bins_of = partial(histogram.bins_of, name, step, time.time())
        self._add(_Queued(step, 0, tally, lambda landed: [bins_of(landed)] if landed else []), 1)

    def add_item(self, item: Item, step: int) -> None:
        """One that was read from a program's output or its logs, and is nobody else's to change."""
        size = len(msgspec.msgpack.encode(item))
        self._add(_Queued(step, size, b"", lambda _: self._parts_of(item)), _count_of(item))

    def _add(self, queued: _Queued, count: int) -> None:
        if self._bytes_in - self._bytes_out < QUEUE_LIMIT_BYTES or not self._queue:
            self._bytes_in += queued.size + _OVERHEAD_BYTES
            self._queue.append(queued)
            return
        cause = "they came faster than they could be spooled"
        self._overflow = self._widen(self._overflow, queued.step, queued.step, count, cause)
        if isinstance(queued.values, InFlight):
            queued.values.discard()

    def _sample_items(
        self, name: str, step: int, when: float, table: PackedTable, landed: bytes
    ) -> Iterable[Item]:
        return self._parts_of(Samples(name, step, table.unpack(landed, self._masker.known), when))

    def _parts_of(self, item: Item) -> Iterable[Item]:
        return self._line_items(item) if isinstance(item, Lines) else self._tables.parts_of(item)

    def _line_items(self, item: Lines) -> Iterator[Item]:
        for start, end in media.stretches((len(line) + 1 for line in item.lines), _MASKED_AT_ONCE):
            # Together, for a key that spans lines. Those that it takes with it are left empty.
            lines = self._masker.text("\n".join(map(media.fitted_line, item.lines[start:end]))).split("\n")
            lines += [""] * (end - start - len(lines))
            yield msgspec.structs.replace(item, lines=lines, first=(item.first or 0) + start)

    def _spool_queue(self, final: bool) -> None:
        batch: list[tuple[int, Item]] = []
        size = 0
        for step, item in self._take_items(final):
            item_size = len(msgspec.msgpack.encode(item))
            if batch and size + item_size > media.PART_BYTES:
                self._spool_batch(batch)
                batch, size = [], 0
            batch.append((step, item))
            size += item_size
        if batch:
            self._spool_batch(batch)

    def _take_items(self, final: bool) -> Iterator[tuple[int, Item]]:
        for _ in range(len(self._queue)):
            step, size, values, items = self._queue[0]
            landed = values.collect() if isinstance(values, InFlight) else values
            if landed is None and not final:
                return  # the rest wait behind it: a growing table is compared with the one before
            self._queue.popleft()
            self._bytes_out += size + _OVERHEAD_BYTES
            if landed is None:
                self._gap = self._widen(self._gap, step, step, 1, "the GPU never delivered them")
            with self._notices.contain("spooling samples"):
                yield from ((step, item) for item in items(landed or b"") if self._admits(item))

    def _admits(self, item: Item) -> bool:
        key = type(item), item.stream if isinstance(item, Lines) else item.name
        if len(self._names) < limits.MAX_MEDIA_NAMES:
            self._names.add(key)
        elif key not in self._names:
            message = (
                f"a run holds at most {limits.MAX_MEDIA_NAMES:,} tables and histograms; new ones are not"
            )
            self._notices.once("media-limit", f"{message} logged")
        return key in self._names

    def _spool_batch(self, batch: list[tuple[int, Item]]) -> None:
        items = [item for _, item in batch]
        if not self._has_room():
            self._drop(batch[0][0], batch[-1][0], sum(map(_count_of, items)))
            return
        self._close_gap()
        origin = self.spool.origin
        body = msgspec.msgpack.encode(MediaBatch(items, origin.rank, origin.launch, origin.launch_time))
        self.spool.add_message(Kind.MEDIA, gzip.compress(body, 1, mtime=0))
        self.spool.flush()
        self._sender.nudge()

    def _has_room(self) -> bool:
        if not self.spool.has_room():
            return False
        try:
            return (
                not self._sender.is_cut_off
                or shutil.disk_usage(self.spool.folder).free > _DISK_KEPT_FOR_POINTS
            )
        except OSError:
            return True  # the spool is in memory


def _count_of(item: Item) -> int:
    return len(item.rows) if isinstance(item, Samples) else len(item.lines) if isinstance(item, Lines) else 1
