"""The one thread that writes. Jobs that wait together are committed together."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import DBAPIError, InterfaceError, InternalError, OperationalError

from stepwatch_server.errors import Busy, Unavailable
from stepwatch_server.store.changes import ChangeFeed
from stepwatch_server.store.lanes import Lanes
from stepwatch_server.store.prepared import Prepared
from stepwatch_server.store.reserve import Reserve
from stepwatch_server.store.transaction import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_QUEUED_JOBS = 2000
MAX_QUEUED_BYTES = 128 * 1024 * 1024
_SMALL_BYTES = 256 * 1024
_MAX_GROUP = 32  # enough to share a sync; each job of a group waits for all the others
_GROUP_SECONDS = 0.03  # after which no lane gets a second job in the group
_CROWD = 8
_MOST_INTERLUDES = 32
# Other threads' slow work takes the GIL for a slice, and then rests until the writer is idle, or this long.
_SLICE_SECONDS = 0.005
_LONGEST_REST_SECONDS = 0.04
_BREATH_SECONDS = 0.00005
_TRIES = 3
_DEADLOCK = "40P01"
_DISK_FULL = "53100"
_SHRINK_PAGES = 128
_SHRINK_STEPS = 64
_SAVEPOINT = Prepared(text("SAVEPOINT job"))  # the commit releases it

# The database's own trouble, as against a job's mistake.
OUTAGES = (OperationalError, InterfaceError, InternalError)


def outage(error: DBAPIError) -> Unavailable:
    cause = str(error.orig).strip().partition("\n")[0]
    return Unavailable(f"the database is unavailable: {cause}")


def _is_disk_full(error: DBAPIError) -> bool:
    return getattr(error.orig, "sqlstate", None) == _DISK_FULL or "disk is full" in str(error.orig)


@dataclass(frozen=True)
class Interlude(Generic[T]):
    """What a job returns to have slow work done on another thread, once its writes so far are committed.

    `slow` gives the job's next part. Until that has run, the other jobs of its run wait.
    """

    slow: "Callable[[], Work[T]]"


Work = Callable[[Transaction], T | Interlude[T]]


@dataclass
class _Job:
    work: Work[Any]
    lane: str
    size: int
    urgent: bool
    queued_at: float = field(default_factory=time.monotonic)
    future: Future[Any] = field(default_factory=Future)
    result: Any = None
    error: Exception | None = None
    is_put_off: bool = False  # it has left its group without running


class Writer:
    def __init__(self, engine: Engine, changes: ChangeFeed, reserve: Reserve | None) -> None:
        self._engine = engine
        self._reserve = reserve
        self._changes = changes
        self._lanes: Lanes[_Job] = Lanes()
        self._urgent: deque[_Job] = deque()
        self._queued_bytes = 0
        self._closing = False
        self._queue_changed = threading.Condition()
        self._idle = threading.Event()
        self._interludes = ThreadPoolExecutor(_MOST_INTERLUDES, "interlude")
        self.lag = 0.0  # seconds from queueing to commit, for the oldest job of the last group
        self.available_since: float | None = time.time()  # None during an outage
        self.failures = 0  # groups that met an outage
        self.last_failure = 0.0
        self.last_full_disk = 0.0
        self._thread = threading.Thread(target=self._work_through_queue, name="writer", daemon=True)
        self._thread.start()

    @property
    def depth(self) -> int:
        return len(self._lanes)

    @property
    def is_crowded(self) -> bool:
        """Whether so many runs wait that work which can be put off should be."""
        return self._lanes.ready >= _CROWD

    def is_in_interlude(self, lane: str) -> bool:
        return self._lanes.is_held(lane)

    def submit(self, work: Work[T], lane: str, size: int, urgent: bool) -> Future[T]:
        job = _Job(work, lane, size, urgent)
        with self._queue_changed:
            if self._closing:
                raise Unavailable("the server is shutting down")
            if urgent:
                self._urgent.append(job)
            elif self._has_room_for(job):
                self._lanes.add(lane, job)
            else:
                raise Busy("the write queue is full")
            self._queued_bytes += size
            self._queue_changed.notify()
        return job.future

    def _has_room_for(self, job: _Job) -> bool:
        """The runs that have filled the queue do not keep the others out."""
        share = 2 if job.lane not in self._lanes and job.size <= _SMALL_BYTES else 1
        return len(self._lanes) < share * MAX_QUEUED_JOBS and self._queued_bytes < share * MAX_QUEUED_BYTES

    def giving_way(self) -> Callable[[], None]:
        """For slow work on another thread to call often, since each statement must win the GIL from it."""
        rest_at = time.monotonic() + _SLICE_SECONDS

        def give_way() -> None:
            nonlocal rest_at
            if time.monotonic() >= rest_at:
                # NumPy's releases of the GIL are too brief for others to use, and stop their demands for it.
                time.sleep(_BREATH_SECONDS)
                self._idle.wait(_LONGEST_REST_SECONDS)
                rest_at = time.monotonic() + _SLICE_SECONDS

        return give_way

    def close(self) -> None:
        """Finish what is queued, then stop."""
        with self._queue_changed:
            self._closing = True
            self._queue_changed.notify()
        self._thread.join()
        self._interludes.shutdown()

    def _work_through_queue(self) -> None:
        while group := self._next_group():
            # A caller that has gone away cannot take its job back from here on.
            group = [j for j in group if j.future.running() or j.future.set_running_or_notify_cancel()]
            # Replicas that lock runs in one order do not deadlock.
            group.sort(key=lambda job: job.lane)
            failure = self._commit_with_retries(group)
            self.lag = max((time.monotonic() - job.queued_at for job in group), default=0.0)
            for job in group:
                if error := failure or job.error:
                    job.future.set_exception(error)
                elif not job.is_put_off and not isinstance(job.result, Interlude):
                    job.future.set_result(job.result)
            self._carry_on_with([job for job in reversed(group) if not job.future.done()])

    def _next_group(self) -> list[_Job]:
        with self._queue_changed:
            while not self._urgent and not self._lanes.ready:
                self._idle.set()
                if self._closing and self._lanes.is_drained:
                    return []
                self._queue_changed.wait()
            self._idle.clear()
            urgent = [self._urgent.popleft() for _ in range(min(len(self._urgent), _MAX_GROUP))]
            group = urgent or self._lanes.take(_MAX_GROUP)
            self._queued_bytes -= sum(job.size for job in group)
            return group

    def _carry_on_with(self, unfinished: list[_Job]) -> None:
        with self._queue_changed:
            for job in unfinished:
                self._queued_bytes += job.size
                if job.is_put_off:
                    self._lanes.add(job.lane, job, first=True)
                else:
                    self._lanes.hold(job.lane)
                    self._interludes.submit(self._play, job, job.result)

    def _play(self, job: _Job, interlude: Interlude[Any]) -> None:
        try:
            job.work = interlude.slow()
        except Exception as error:
            job.future.set_exception(error)
        with self._queue_changed:
            if job.future.done():
                self._queued_bytes -= job.size
            else:
                self._lanes.add(job.lane, job, first=True)
            self._lanes.release(job.lane)
            self._queue_changed.notify()

    def _commit_with_retries(self, group: list[_Job]) -> Exception | None:
        for tries_left in reversed(range(_TRIES)):
            try:
                self._commit_making_room(group)
            except OUTAGES as error:
                deadlock = getattr(error.orig, "sqlstate", None) == _DEADLOCK
                if tries_left and deadlock:
                    continue
                if self.available_since is not None:
                    log.error("%s", outage(error))
                self.available_since = None
                self.failures += 1
                self.last_failure = time.time()
                return outage(error)
            except Exception as error:
                return error
            if self.available_since is None:
                log.info("the database is back")
                self.available_since = time.time()
            break
        return None

    def _commit_making_room(self, group: list[_Job]) -> None:
        try:
            self._commit(group)
        except OUTAGES as error:
            if not _is_disk_full(error):
                raise
            self.last_full_disk = time.time()
            if self._reserve is None or not any(job.urgent for job in group):
                raise
            with self._reserve.lent():
                self._commit(group)
                with suppress(*OUTAGES, sqlite3.OperationalError):
                    self._shrink()

    def _shrink(self) -> None:
        """Give the log and the unused pages back to the disk, in steps small enough for the reserve."""
        for _ in range(_SHRINK_STEPS):
            with self._engine.begin() as connection:
                has_more = Transaction(connection).release_free_space(_SHRINK_PAGES)
            with closing(self._engine.raw_connection()) as raw:
                is_in_use = raw.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            if is_in_use or not has_more:
                break

    def _commit(self, group: list[_Job]) -> None:
        done: list[Transaction] = []
        try:
            with self._engine.begin() as connection:
                deadline = time.monotonic() + _GROUP_SECONDS
                for index, job in enumerate(group):
                    job.is_put_off = index > 0 and _must_wait(job, group[index - 1], deadline)
                    job.result = job.error = None
                    if not job.is_put_off:
                        done.append(Transaction(connection))
                        _run(job, done[-1], connection, alone=len(group) == 1)
                changes = {change for transaction in done for change in transaction.changes}
                if changes:
                    self._changes.before_commit(connection, changes)
        except BaseException:
            for transaction in done:
                transaction.rolled_back()
            raise
        if changes:
            self._changes.after_commit(changes)


def _must_wait(job: _Job, before: _Job, deadline: float) -> bool:
    """A lane's later jobs wait for an interlude, and for the next group once this one has had its time."""
    if job.urgent or job.lane != before.lane:
        return False
    return before.is_put_off or isinstance(before.result, Interlude) or time.monotonic() > deadline


def _run(job: _Job, transaction: Transaction, connection: Connection, alone: bool) -> None:
    """Run a job so that its failure undoes its own work and nobody else's."""
    if alone:
        job.result = job.work(transaction)
        return
    _SAVEPOINT.run(connection, {})
    try:
        job.result = job.work(transaction)
    except OUTAGES:
        raise
    except Exception as error:
        job.error = error
        transaction.changes.clear()
        transaction.rolled_back()
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT job")
