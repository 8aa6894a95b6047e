"""An open database: snapshots to read from, and a queue to write through."""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from stepwatch_server.errors import Unavailable
from stepwatch_server.store.changes import ChangeFeed, PostgresChangeFeed
from stepwatch_server.store.engines import database_url, listening_url, reading_engine, writing_engine
from stepwatch_server.store.migrate import migrate
from stepwatch_server.store.reserve import Reserve
from stepwatch_server.store.transaction import Reader
from stepwatch_server.store.writer import OUTAGES, Work, Writer, outage

T = TypeVar("T")

_JUST_NOW = 5.0


class Database:
    """Opening one applies any pending migrations."""

    def __init__(self, path_or_url: str) -> None:
        url = database_url(path_or_url)
        is_sqlite = url.get_backend_name() == "sqlite"
        self.path = Path(url.database or "") if is_sqlite else None
        self.label = str(self.path or url.set(drivername="postgresql", query={}))  # masks a password
        direct_url = listening_url(url)
        self._writing = writing_engine(url)
        self._reading = reading_engine(url)
        self.reserve = Reserve(self.path) if self.path else None
        try:
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                # It holds webhook URLs.
                if not self.path.exists():
                    self.path.touch(mode=0o600)
            self._migrate()
        except (DBAPIError, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise Unavailable(f"cannot open the database {self.label}: {cause}") from None
        self.changes = ChangeFeed() if is_sqlite else PostgresChangeFeed(direct_url)
        self.writer = Writer(self._writing, self.changes, self.reserve)

    def _migrate(self) -> None:
        try:
            migrate(self._writing)
        except OUTAGES:
            # SQLite needs room for its log's index even to read.
            if self.reserve is None or not self.reserve.is_disk_full:
                raise
            with self.reserve.lent():
                migrate(self._writing)

    @property
    def is_disk_full(self) -> bool:
        has_just_failed = time.time() - self.writer.last_full_disk < _JUST_NOW
        return has_just_failed or (self.reserve is not None and self.reserve.is_disk_full)

    @contextmanager
    def read(self, *, gives_way: bool = False) -> Iterator[Reader]:
        """A snapshot. Keep it short: while it is open, SQLite cannot trim its write-ahead log.

        Slow work that nobody waits for `gives_way` to the writing thread.
        """
        try:
            with self._reading.connect() as connection:
                yield Reader(connection, self.writer.giving_way() if gives_way else None)
        except OUTAGES as error:
            raise outage(error) from None
        except PoolTimeout:
            raise Unavailable("the database is slow, and every connection to it is in use") from None

    def submit(self, work: Work[T], *, run_id: str = "", size: int = 0, urgent: bool = False) -> Future[T]:
        """Queue `work`; the future resolves after the commit.

        `work` runs on the writing thread, and again after a deadlock, so it must not wait on anything.
        `run_id` names the run that it locks, and `size` the bytes that it holds while queued.
        Runs take turns, and each one's work is done in order.
        `urgent` work goes before the rest and is never refused. On a full disk it draws on the reserve. So
        there must be little of it, and it has no interludes.
        """
        return self.writer.submit(work, run_id, size, urgent)

    def write(self, work: Work[T], *, run_id: str = "", urgent: bool = False) -> T:
        """Like `submit`, but waits for the commit."""
        return self.submit(work, run_id=run_id, urgent=urgent).result()

    def probe(self) -> Future[object]:
        """A round trip through the write queue and its connection, which changes nothing."""
        return self.submit(lambda tx: tx.connection.exec_driver_sql("SELECT 1").scalar())

    def close(self) -> None:
        self.writer.close()
        self.changes.close()
        self._reading.dispose()
        self._writing.dispose()
