"""What the store's functions are handed, so that their callers need not know SQLAlchemy."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from sqlalchemy import Connection, Table
from sqlalchemy.dialects import postgresql, sqlite

from stepwatch_server.store.changes import Change, Kind

T = TypeVar("T")
Pacing = Callable[[Iterable[Any]], Iterable[Any]]  # `Reader.paced`

_PAGES_RELEASED_AT_ONCE = 8192


def _pausing(items: Iterable[T], pause: Callable[[], None]) -> Iterator[T]:
    for item in items:
        pause()
        yield item


class Reader:
    """A consistent view of the database."""

    def __init__(self, connection: Connection, pause: Callable[[], None] | None = None) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.pause = pause  # for work in the background to call often

    def paced(self, items: Iterable[T]) -> Iterable[T]:
        """For a loop that may be long, so that in the background it gives way to the writing thread."""
        return items if self.pause is None else _pausing(items, self.pause)

    @property
    def is_postgres(self) -> bool:
        return self.connection.dialect.name == "postgresql"


class Transaction(Reader):
    """One unit of writing: all of it is committed, or none."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.changes: set[Change] = set()
        self._undo: list[Callable[[], object]] = []

    def announce(self, kind: Kind, run_id: str | None = None) -> None:
        """Tell listeners on every replica, once this is committed."""
        self.changes.add(Change(kind, run_id))

    def on_rollback(self, undo: Callable[[], object]) -> None:
        """Drop whatever was put in memory on the strength of this transaction, if it fails."""
        self._undo.append(undo)

    def rolled_back(self) -> None:
        while self._undo:
            self._undo.pop()()

    def release_free_space(self, most_pages: int = _PAGES_RELEASED_AT_ONCE) -> bool:
        """Give some of SQLite's unused pages back to the filesystem. Says whether there are more."""
        if self.is_postgres:
            return False
        free = self.connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
        # The pragma frees a page each time it is stepped, and the driver steps it once.
        cursor = self.connection.connection.cursor()
        for _ in range(min(free, most_pages)):
            cursor.execute("PRAGMA incremental_vacuum(1)")
        cursor.close()
        return bool(free > most_pages)

    def insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that has the `on_conflict_*` methods."""
        return postgresql.insert(table) if self.is_postgres else sqlite.insert(table)
