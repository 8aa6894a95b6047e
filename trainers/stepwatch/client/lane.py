"""A thread between a trainer's calls and a spool. It keeps its own pace, whatever the network does."""

import contextlib
import json
import queue
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Any, ClassVar

from stepwatch.client.notices import Notices, say, warn
from stepwatch.client.records import Kind
from stepwatch.client.sender import SILENCE_PATIENCE_SECONDS, Sender
from stepwatch.client.spool import Spool
from stepwatch.client.uplink import Uplink

TICK_SECONDS = 0.1  # the most that SIGKILL can take with it
DEVICE_PATIENCE_SECONDS = 2.0

_MESSAGE_RESERVE_BYTES = 4 << 20  # so that a full spool still takes the run's status and the note of the gap


@dataclass
class Gap:
    first_step: int
    last_step: int
    cause: str
    count: int = 0


class Lane(ABC):
    """A queue, its spool and its sender. Lanes share no room, and points never wait for another lane."""

    _CARRIES: ClassVar[str]

    def __init__(self, spool: Spool, sender: Sender, notices: Notices) -> None:
        """Starts the thread, so a subclass calls it last."""
        self.spool = spool
        self._sender = sender
        self._notices = notices
        self._queue: deque[Any] = deque()
        self._uplink = Uplink(spool, sender)
        self._lost = 0
        self._overflow: Gap | None = None  # noted by the logging thread
        self._gap: Gap | None = None  # noted by this one
        self._is_hurried = False
        self._closed_at: float | None = None
        self._drain_timeout = 0.0
        # A SimpleQueue is the one wake-up that is safe to use from a signal handler.
        self._wakeups: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="stepwatch-recorder", daemon=True)
        self._thread.start()

    @abstractmethod
    def _spool_queue(self, final: bool) -> None:
        """Move what is queued into the spool. If it is `final`, nothing may be left to wait for a GPU."""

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
        patience = DEVICE_PATIENCE_SECONDS + SILENCE_PATIENCE_SECONDS + 1.0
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
            self._wind_down(self._closed_at + DEVICE_PATIENCE_SECONDS)

    def _tick(self, *, final: bool = False) -> None:
        self._spool_queue(final)
        if overflow := self._overflow:
            self._overflow = None
            self._mark(overflow)
        if final:
            self._close_gap()
        self.spool.flush()
        if self.spool.has_backlog:
            self._sender.nudge()
        self._uplink.tend()
        self._sender.warn_if_silent()

    def _event(self, kind: str, step: int, text: str, **more: object) -> bytes:
        body = {"id": uuid.uuid4().hex, "kind": kind, "step": step, "text": text, "time": time.time()}
        return json.dumps(body | more | self.spool.origin.attempt_fields()).encode()

    def _spool_small(self, kind: Kind, payload: bytes) -> None:
        """For what matters more than its size, and so may go past the spool's limit."""
        if not self.spool.has_room(reserve=_MESSAGE_RESERVE_BYTES):
            self._notices.once("message-lost", "the spool is full; an annotation or a run update was dropped")
        elif kind == Kind.PIECE:
            self.spool.add_piece(payload)
        else:
            self.spool.add_message(kind, payload)

    def _drop(self, first_step: int, last_step: int, count: int) -> None:
        cause = "the spool was full" if self.spool.is_on_disk else "the spool was unwritable and memory full"
        self._gap = self._widen(self._gap, first_step, last_step, count, cause)

    def _widen(self, gap: Gap | None, first_step: int, last_step: int, count: int, cause: str) -> Gap:
        if gap is None:
            gap = Gap(first_step, last_step, cause)
            message = f"dropping {self._CARRIES} from step {first_step} on: {cause}"
            self._notices.occasionally(f"loss of {self._CARRIES}", message)
        gap.last_step = last_step
        gap.count += count
        self._lost += count
        return gap

    def _close_gap(self) -> None:
        if gap := self._gap:
            self._gap = None
            self._mark(gap)

    def _mark(self, gap: Gap) -> None:
        lost = f"{gap.count:,} {self._CARRIES} lost from step {gap.first_step} to {gap.last_step}"
        self._spool_small(Kind.EVENT, self._event("annotation", gap.first_step, f"Gap: {lost}; {gap.cause}."))

    def _wind_down(self, device_deadline: float) -> None:
        self._tick()
        while self._queue and time.monotonic() < device_deadline:
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=0.005)
            self._tick()
        self._tick(final=True)
        self._sender.drain(0.0 if self._sender.is_relayed else self._drain_timeout)
        self.spool.close()
        run, root = self.spool.origin.run, self.spool.folder.parent
        if self._lost:
            warn(f"run {run} lost {self._lost:,} {self._CARRIES}; its charts mark where")
        if not self.spool.has_backlog:
            return
        if not self.spool.is_on_disk:
            warn(f"run {run} is not fully sent, and the rest is lost: the spool cannot be written")
        elif self._sender.is_relayed:
            say(f"the rest of run {run} is left in {root} for `stepwatch sync --follow`")
        else:
            message = f"run {run} is not fully sent. To send the rest, run: stepwatch sync {root}"
            self._notices.once("unsent", message)
