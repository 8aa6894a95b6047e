"""The lane for points, and for the updates and events that keep their place among them."""

import json
import math
import time
from collections import deque
from dataclasses import dataclass

from stepwatch.client import lane
from stepwatch.client.gpu import GpuSampler
from stepwatch.client.in_flight import InFlight
from stepwatch.client.notices import Notices
from stepwatch.client.pieces import Names, PackedRow, pieces_of
from stepwatch.client.records import Kind
from stepwatch.client.sender import Sender
from stepwatch.client.spool import STILL_SECONDS, Spool

QUEUE_LIMIT_BYTES = 128 << 20  # reached only while the disk or the GPU hangs

_ROW_OVERHEAD_BYTES = 200
_LONGEST_LEAD_SECONDS = 2.0


@dataclass
class _Message:
    """Keeps its place among the rows, unless they are stuck waiting for a GPU."""

    kind: Kind
    payload: bytes
    is_spooled: bool = False


class Recorder(lane.Lane):
    """Takes rows and messages from any thread without blocking, and spools them in order."""

    _CARRIES = "points"

    def __init__(self, spool: Spool, sender: Sender, notices: Notices, sampler: GpuSampler | None) -> None:
        self._sampler = sampler
        # The queue holds rows, whose values may be in flight, and _Messages. These are not yet spooled.
        self._messages: deque[_Message] = deque()
        self._queued_bytes = 0
        self._last_frozen = -math.inf
        self._frozen_until = self._sent_until = -math.inf  # all that was logged before these times
        super().__init__(spool, sender, notices)

    def add_row(self, names: Names, step: int, values: bytes | InFlight) -> None:
        if self._queued_bytes < QUEUE_LIMIT_BYTES:
            self._queued_bytes += 8 * len(names) + _ROW_OVERHEAD_BYTES
            self._queue.append((names, step, time.time(), values))
            return
        self._overflow = self._widen(self._overflow, step, step, len(names), "the disk or the GPU was stuck")
        if isinstance(values, InFlight):
            values.discard()

    def add_last_gpu_sample(self, step: int) -> list[str]:
        """For a run that has failed. Returns what is wrong with its GPUs."""
        if self._sampler is None:
            return []
        names, values, faults = self._sampler.last_sample()
        if names:
            for piece, _ in pieces_of([(names, step, time.time(), values)]):
                self._add_message(_Message(Kind.PIECE, piece))
        return faults

    def add_update(self, fields: dict[str, object]) -> None:
        body = fields | self.spool.origin.attempt_fields()
        self._add_message(_Message(Kind.UPDATE, json.dumps(body).encode()))

    def add_event(self, kind: str, step: int, text: str, **more: object) -> None:
        self._add_message(_Message(Kind.EVENT, self._event(kind, step, text, **more)))

    def go_first(self) -> None:
        """For another lane's thread: wait a little, until the rows logged so far have been delivered.

        Samples that overtook them would page for a symptom just before its cause arrived.
        """
        asked = time.monotonic()
        while self._sent_until < asked and time.monotonic() < asked + _LONGEST_LEAD_SECONDS:
            if not self._thread.is_alive():
                return
            time.sleep(lane.TICK_SECONDS / 2)

    def _add_message(self, message: _Message) -> None:
        self._messages.append(message)
        self._queue.append(message)

    def _spool_queue(self, final: bool) -> None:
        # While the sender is busy or cut off, the batch keeps growing: catching up takes few requests.
        now = time.monotonic()
        is_due = now - self._last_frozen >= self._sender.flush_interval - lane.TICK_SECONDS / 2
        freeze = final or self._is_hurried or (is_due and not self.spool.has_backlog)
        if not self.spool.has_backlog:
            self._sent_until = self._frozen_until
        if freeze:
            self._frozen_until = now
        self._spool_in_order(final)
        if self.spool.freeze_batch(older_than=0.0 if freeze else STILL_SECONDS):
            self._last_frozen = now

    def _spool_in_order(self, final: bool) -> None:
        rows: list[PackedRow] = []
        is_stuck = False
        for _ in range(len(self._queue)):
            item = self._queue.popleft()
            if type(item) is _Message:
                self._spool_rows(rows)
                rows = []
                while not item.is_spooled:
                    self._spool_message(self._messages.popleft())
            elif type(item[3]) is bytes:
                rows.append(item)
            elif (values := item[3].collect()) is not None:
                rows.append((*item[:3], values))
            elif final:
                rows.extend(self._salvage(*item))
            else:
                self._queue.appendleft(item)  # later rows wait behind it, to keep step order
                is_stuck = self._is_hurried or time.time() - item[2] > lane.DEVICE_PATIENCE_SECONDS
                break
        if rows:
            self._queued_bytes = len(self._queue) * _ROW_OVERHEAD_BYTES  # an estimate is enough for a cap
        self._spool_rows(rows)
        while is_stuck and self._messages:
            self._spool_message(self._messages.popleft())

    def _salvage(self, names: Names, step: int, when: float, values: InFlight) -> list[PackedRow]:
        """The part of a row that never was on the GPU."""
        count = len(values.on_host) // 8
        self._gap = self._widen(self._gap, step, step, len(names) - count, "the GPU never delivered them")
        return [(names[:count], step, when, values.on_host)] if count else []

    def _spool_rows(self, rows: list[PackedRow]) -> None:
        if rows and self._sampler is not None and (sample := self._sampler.row_beside(rows[-1])):
            rows.append(sample)
        for index, (piece, held) in enumerate(pieces_of(rows)):
            if index:
                self.spool.flush()
            if self.spool.has_room():
                self._close_gap()
                self.spool.add_piece(piece)
            else:
                self._drop(held[0][1], held[-1][1], sum(len(row[0]) for row in held))

    def _spool_message(self, message: _Message) -> None:
        message.is_spooled = True
        self._spool_small(message.kind, message.payload)

    def _wind_down(self, device_deadline: float) -> None:
        if self._sampler is not None:
            self._sampler.stop()
        super()._wind_down(device_deadline)
