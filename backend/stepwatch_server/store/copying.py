"""Copying a whole database: backup, restore, and the move from SQLite to PostgreSQL.

The source is read in one snapshot and is never written, so it may be in use, or from an older version.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import JSON, Connection, Engine, MetaData, Table, func, inspect, select
from sqlalchemy.exc import DBAPIError

from stepwatch_server.errors import Conflict, InvalidInput, NotFound, Unavailable
from stepwatch_server.store.engines import database_url, reading_engine, sqlite_path, writing_engine
from stepwatch_server.store.migrate import known_revision, upgrade
from stepwatch_server.store.schema import metadata

_ROWS_AT_A_TIME = 200  # a chunk or a journal row can be large


def copy_database(source: str, target: str) -> dict[str, int]:
    """Copy into a database that holds nothing: all, or nothing. Returns the rows copied per table."""
    if (source_path := sqlite_path(source)) and not source_path.is_file():
        raise NotFound(f"there is no database at {source_path}")
    try:
        target_path = sqlite_path(target)
        return _copy_to_file(source, target_path) if target_path else _copy(source, target)
    except (DBAPIError, OSError) as error:
        cause = str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]
        raise Unavailable(f"nothing was copied: {cause}") from None


def _copy_to_file(source: str, path: Path) -> dict[str, int]:
    """The file gets its name last, so one that exists is whole."""
    # SQLite would apply an old write-ahead log to the new file.
    for taken in (path, Path(f"{path}-wal")):
        if taken.exists():
            raise Conflict(f"{taken} exists; move it away, or choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        partial = Path(folder, "partial")
        partial.touch(mode=0o600)
        counts = _copy(source, str(partial))
        # Closing the last connection has moved the log into the file, unless the disk filled just then.
        if Path(f"{partial}-wal").exists():
            raise Unavailable(f"nothing was copied: there is no room for {path}")
        partial.rename(path)
    _sync_folder(path.parent)
    return counts


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _copy(source: str, target: str) -> dict[str, int]:
    with (
        _transaction(reading_engine(database_url(source))) as reading,
        _transaction(writing_engine(database_url(target))) as writing,
    ):
        revision = known_revision(reading)
        if revision is None:
            raise InvalidInput("the source is not a Stepwatch database")
        _clear(writing)
        # The copy keeps the source's schema, which `serve` upgrades when it opens the copy.
        upgrade(writing, revision)
        originals = _tables(reading)
        return {
            name: _copy_table(reading, originals[name], writing, table)
            for name, table in _tables(writing).items()
        }


@contextmanager
def _transaction(engine: Engine) -> Iterator[Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def _clear(connection: Connection) -> None:
    """Drop the empty tables of a server that has been started once, as a new deployment's has."""
    known_revision(connection)
    tables = _tables(connection)
    for name, table in tables.items():
        if name not in metadata.tables or connection.execute(select(table).limit(1)).first():
            raise Conflict(f"the target is not empty (see its table {name}), and was left as it is")
    for table in reversed(tables.values()):
        table.drop(connection)
    connection.exec_driver_sql("DROP TABLE IF EXISTS alembic_version")


def _tables(connection: Connection) -> dict[str, Table]:
    """The tables as they are in the database, each after those that it refers to."""
    found = MetaData()
    names = [name for name in inspect(connection).get_table_names() if name != "alembic_version"]
    found.reflect(connection, only=names)
    for table in found.tables.values():
        for column in table.columns:
            if isinstance(column.type, JSON):
                column.type = JSON(none_as_null=bool(column.nullable))
    return {table.name: table for table in found.sorted_tables}


def _copy_table(reading: Connection, original: Table, writing: Connection, table: Table) -> int:
    count = 0
    query = select(original).order_by(*original.primary_key).execution_options(yield_per=_ROWS_AT_A_TIME)
    for rows in reading.execute(query).mappings().partitions():
        writing.execute(table.insert(), [dict(row) for row in rows])
        count += len(rows)
    if writing.dialect.name == "postgresql" and (key := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, key.name)
        writing.execute(select(func.setval(sequence, func.max(key))))
    return count
