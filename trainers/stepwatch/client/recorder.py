"""The thread between `log()` and the spool. It keeps its own pace, whatever the network does."""

import contextlib
import json
import math
import queue
import threading
import time
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stepwatch.client.gpu import GpuSampler
from stepwatch.client.notices import Notices, say, warn
from stepwatch.client.pieces import Names, PackedRow, pieces_of
from stepwatch.client.records import Kind
from stepwatch.client.sender import SILENCE_PATIENCE_SECONDS, Sender
from stepwatch.client.spool import STILL_SECONDS, Spool
from stepwatch.client.uplink import Uplink
from stepwatch.client.values import InFlight

TICK_SECONDS = 0.1  # the most that SIGKILL can take with it
QUEUE_LIMIT_BYTES = 128 << 20  # reached only while the disk or the GPU hangs

_ROW_OVERHEAD_BYTES = 200
_MESSAGE_RESERVE_BYTES = 4 << 20  # so that a full spool still takes the run's status and the note of the gap
_DEVICE_PATIENCE_SECONDS = 2.0


@dataclass
class _Message:
    """Keeps its place among the rows, unless they are stuck waiting for a GPU."""

    kind: Kind
    payload: bytes
    is_spooled: bool = False


@dataclass
class _Gap:
    first_step: int
    last_step: int
    cause: str
    points: int = 0


class Recorder:
    """Takes rows and messages from any thread without blocking, and spools them in order."""

    def __init__(self, spool: Spool, sender: Sender, notices: Notices, sampler: GpuSampler | None) -> None:
        self.spool = spool
        self.points_lost = 0
        self._sender = sender
        self._notices = notices
        self._sampler = sampler
        self._queue: deque[Any] = deque()  # rows, whose values may be in flight, and _Messages
        self._messages: deque[_Message] = deque()  # those of the queue that are not yet spooled
        self._uplink = Uplink(spool, sender)
        self._queued_bytes = 0
        self._overflow: _Gap | None = None  # noted by the logging thread
        self._gap: _Gap | None = None  # noted by this one
        self._last_frozen = -math.inf
        self._is_hurried = False
        self._closed_at: float | None = None
        self._drain_timeout = 0.0
        # A SimpleQueue is the one wake-up that is safe to use from a signal handler.
        self._wakeups: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="stepwatch-recorder", daemon=True)
        self._thread.start()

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
        origin = self.spool.origin
        body = {**fields, **origin.attempt_fields(), "rank": origin.rank}
        self._add_message(_Message(Kind.UPDATE, json.dumps(body).encode()))

    def add_event(self, kind: str, step: int, text: str) -> None:
        self._add_message(self._event(kind, step, text))

    def _add_message(self, message: _Message) -> None:
        self._messages.append(message)
        self._queue.append(message)

    def _event(self, kind: str, step: int, text: str) -> _Message:
        body = {"id": uuid.uuid4().hex, "kind": kind, "step": step, "text": text, "time": time.time()}
        return _Message(Kind.EVENT, json.dumps(body | self.spool.origin.attempt_fields()).encode())

    def flush(self, timeout: float) -> None:
        """Spool what is queued without waiting for the next tick."""
        done = threading.Event()
        self._wakeups.put(done)
        done.wait(timeout)

    def hurry(self, timeout: float) -> None:
        """Try to get all that is queued to the server now, for a process that may be about to die."""
        deadline = time.monotonic() + timeout
        self._is_hurried = True
        self.flush(timeout)
        while self.spool.has_backlog and time.monotonic() < deadline:
            time.sleep(0.005)
        self._is_hurried = False

    def close(self, timeout: float, *, hurried: bool = False) -> None:
        """Begin to wind down, allowing `timeout` seconds for delivery. Does not wait."""
        self._is_hurried = hurried
        self._drain_timeout = timeout
        self._closed_at = time.monotonic()
        self._wakeups.put(None)

    def wait_closed(self) -> None:
        """Wait for the wind-down, but not for a thread that is stuck on a dead filesystem."""
        patience = _DEVICE_PATIENCE_SECONDS + SILENCE_PATIENCE_SECONDS + 1.0
        while self._closed_at is not None and self._thread.is_alive():
            left = max(self._closed_at, self._sender.last_contact) + patience - time.monotonic()
            if left <= 0:
                return
            self._thread.join(left)

    def _work(self) -> None:
        while self._closed_at is None:
            try:
                waiter = self._wakeups.get(timeout=TICK_SECONDS)
            except queue.Empty:
                waiter = None
            try:
                self._tick()
            except Exception as error:
                self._notices.failed("spooling", error)
            if waiter is not None:
                waiter.set()
        with self._notices.contain("finishing the run"):
            self._wind_down(self._closed_at + _DEVICE_PATIENCE_SECONDS)

    def _tick(self, *, final: bool = False) -> None:
        # While the sender is busy or cut off, the batch keeps growing: catching up takes few requests.
        now = time.monotonic()
        is_due = now - self._last_frozen >= self._sender.flush_interval - TICK_SECONDS / 2
        freeze = final or self._is_hurried or (is_due and not self.spool.has_backlog)
        self._spool_queue(final)
        if self.spool.freeze_batch(older_than=0.0 if freeze else STILL_SECONDS):
            self._last_frozen = now
        self.spool.flush()
        if self.spool.has_backlog:
            self._sender.nudge()
        self._uplink.tend()
        self._sender.warn_if_silent()

    def _spool_queue(self, final: bool) -> None:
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
                is_stuck = self._is_hurried or time.time() - item[2] > _DEVICE_PATIENCE_SECONDS
                break
        if rows:
            self._queued_bytes = len(self._queue) * _ROW_OVERHEAD_BYTES  # an estimate is enough for a cap
        self._spool_rows(rows)
        while is_stuck and self._messages:
            self._spool_message(self._messages.popleft())
        if overflow := self._overflow:
            self._overflow = None
            self._mark(overflow)
        if final:
            self._close_gap()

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
                self._drop(held)

    def _spool_message(self, message: _Message) -> None:
        message.is_spooled = True
        if not self.spool.has_room(reserve=_MESSAGE_RESERVE_BYTES):
            self._notices.once("message-lost", "the spool is full; an annotation or a run update was dropped")
        elif message.kind == Kind.PIECE:
            self.spool.add_piece(message.payload)
        else:
            self.spool.add_message(message.kind, message.payload)

    def _drop(self, rows: Sequence[PackedRow]) -> None:
        cause = "the spool was full" if self.spool.is_on_disk else "the spool was unwritable and memory full"
        self._gap = self._widen(self._gap, rows[0][1], rows[-1][1], sum(len(row[0]) for row in rows), cause)

    def _widen(self, gap: _Gap | None, first_step: int, last_step: int, points: int, cause: str) -> _Gap:
        if gap is None:
            gap = _Gap(first_step, last_step, cause)
            self._notices.occasionally("loss", f"dropping points from step {first_step} on: {cause}")
        gap.last_step = last_step
        gap.points += points
        self.points_lost += points
        return gap

    def _close_gap(self) -> None:
        if gap := self._gap:
            self._gap = None
            self._mark(gap)

    def _mark(self, gap: _Gap) -> None:
        text = f"Gap: {gap.points:,} points lost from step {gap.first_step} to {gap.last_step}; {gap.cause}."
        self._spool_message(self._event("annotation", gap.first_step, text))

    def _wind_down(self, device_deadline: float) -> None:
        if self._sampler is not None:
            self._sampler.stop()
        self._tick()
        while self._queue and time.monotonic() < device_deadline:
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=0.005)
            self._tick()
        self._tick(final=True)
        self._sender.drain(0.0 if self._sender.is_relayed else self._drain_timeout)
        self.spool.close()
        run, root = self.spool.origin.run, self.spool.folder.parent
        if self.points_lost:
            warn(f"run {run} lost {self.points_lost:,} points; its charts mark where")
        if self.spool.has_backlog and self.spool.is_on_disk and self._sender.is_relayed:
            say(f"the rest of run {run} is left in {root} for `stepwatch sync --follow`")
        elif self.spool.has_backlog and self.spool.is_on_disk:
            warn(f"run {run} is not fully sent. To send the rest, run: stepwatch sync {root}")
        elif self.spool.has_backlog:
            warn(f"run {run} is not fully sent, and the rest is lost: the spool cannot be written")
