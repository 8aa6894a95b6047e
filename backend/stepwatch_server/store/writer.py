"""The one thread that writes. Jobs that wait together are committed together."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, InterfaceError, InternalError, OperationalError

from stepwatch_server.errors import Busy, Unavailable
from stepwatch_server.store.changes import ChangeFeed
from stepwatch_server.store.reserve import Reserve
from stepwatch_server.store.transaction import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_QUEUED_JOBS = 2000
MAX_QUEUED_BYTES = 128 * 1024 * 1024
_MAX_GROUP = 16  # enough to share a sync; each job of a group waits for all the others
_TRIES = 3
_DEADLOCK = "40P01"
_DISK_FULL = "53100"
_SHRINK_PAGES = 128
_SHRINK_STEPS = 64

# The database's own trouble, as against a job's mistake.
OUTAGES = (OperationalError, InterfaceError, InternalError)


def outage(error: DBAPIError) -> Unavailable:
    cause = str(error.orig).strip().partition("\n")[0]
    return Unavailable(f"the database is unavailable: {cause}")


def _is_disk_full(error: DBAPIError) -> bool:
    return getattr(error.orig, "sqlstate", None) == _DISK_FULL or "disk is full" in str(error.orig)


@dataclass
class _Job:
    work: Callable[[Transaction], Any]
    order: str
    size: int
    urgent: bool
    queued_at: float = field(default_factory=time.monotonic)
    future: Future[Any] = field(default_factory=Future)
    result: Any = None
    error: Exception | None = None


class Writer:
    def __init__(self, engine: Engine, changes: ChangeFeed, reserve: Reserve | None) -> None:
        self._engine = engine
        self._reserve = reserve
        self._changes = changes
        self._queue: deque[_Job] = deque()
        self._urgent: deque[_Job] = deque()
        self._queued_bytes = 0
        self._closing = False
        self._queue_changed = threading.Condition()
        self.lag = 0.0  # seconds from queueing to commit, for the oldest job of the last group
        self.available_since: float | None = time.time()  # None during an outage
        self.failures = 0  # groups that met an outage
        self.last_failure = 0.0
        self.last_full_disk = 0.0
        self._thread = threading.Thread(target=self._work_through_queue, name="writer", daemon=True)
        self._thread.start()

    @property
    def depth(self) -> int:
        return len(self._queue)

    def submit(self, work: Callable[[Transaction], T], order: str, size: int, urgent: bool) -> Future[T]:
        job = _Job(work, order, size, urgent)
        with self._queue_changed:
            if self._closing:
                raise Unavailable("the server is shutting down")
            if urgent:
                self._urgent.append(job)
            elif len(self._queue) >= MAX_QUEUED_JOBS or self._queued_bytes >= MAX_QUEUED_BYTES:
                raise Busy("the write queue is full")
            else:
                self._queue.append(job)
            self._queued_bytes += size
            self._queue_changed.notify()
        return job.future

    def close(self) -> None:
        """Finish what is queued, then stop."""
        with self._queue_changed:
            self._closing = True
            self._queue_changed.notify()
        self._thread.join()

    def _work_through_queue(self) -> None:
        while group := self._next_group():
            # A caller that has gone away cannot take its job back from here on.
            group = [job for job in group if job.future.set_running_or_notify_cancel()]
            # Replicas that lock runs in one order do not deadlock.
            group.sort(key=lambda job: job.order)
            failure = self._commit_with_retries(group)
            self.lag = max((time.monotonic() - job.queued_at for job in group), default=0.0)
            for job in group:
                if error := failure or job.error:
                    job.future.set_exception(error)
                else:
                    job.future.set_result(job.result)

    def _next_group(self) -> list[_Job]:
        with self._queue_changed:
            self._queue_changed.wait_for(lambda: self._urgent or self._queue or self._closing)
            queue = self._urgent or self._queue
            group = [queue.popleft() for _ in range(min(len(queue), _MAX_GROUP))]
            self._queued_bytes -= sum(job.size for job in group)
            return group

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
                for job in group:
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


def _run(job: _Job, transaction: Transaction, connection: Connection, alone: bool) -> None:
    """Run a job so that its failure undoes its own work and nobody else's."""
    job.error = None
    if alone:
        job.result = job.work(transaction)
        return
    connection.exec_driver_sql("SAVEPOINT job")
    try:
        job.result = job.work(transaction)
    except OUTAGES:
        raise
    except Exception as error:
        job.error = error
        transaction.changes.clear()
        transaction.rolled_back()
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT job")
    connection.exec_driver_sql("RELEASE SAVEPOINT job")
