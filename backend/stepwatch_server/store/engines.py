"""SQLAlchemy engines, set up for durability on each database."""

import re
import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.exc import ArgumentError

from stepwatch_server.errors import InvalidInput

_POSTGRES_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
    "application_name": "stepwatch",
}
# A replica whose machine freezes or vanishes would hold its runs' locks, and so stall the others, for hours.
ABANDONED_AFTER_SECONDS = 30
# In the URL of a pooler that lends connections by the transaction: where the database itself is, for LISTEN.
_DIRECT = "direct"
_HOST_AND_PORT = re.compile(r"\[?(?P<host>[\w.-]+|(?<=\[)[\w:]+)\]?(:(?P<port>\d{1,5}))?")


def database_url(path_or_url: str) -> URL:
    """The URL for a SQLite file's path, a `sqlite:///` URL or a `postgresql://` URL."""
    if "://" not in path_or_url:
        return _sqlite_url(path_or_url)
    try:
        url = make_url(path_or_url)
    except (ArgumentError, ValueError):
        raise InvalidInput("the database URL cannot be parsed") from None
    if url.get_backend_name() == "sqlite":
        return _sqlite_url(url.database or "")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
    raise InvalidInput(f"the database must be a file's path or a postgresql:// URL, not {url.drivername}://")


def sqlite_path(path_or_url: str) -> Path | None:
    """The file that is named; None for PostgreSQL."""
    url = database_url(path_or_url)
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def _sqlite_url(path: str) -> URL:
    if path in ("", ":memory:"):
        raise InvalidInput("a SQLite database needs a file's path")
    return URL.create("sqlite", database=str(Path(path).expanduser().resolve()))


def writing_engine(url: URL) -> Engine:
    if url.get_backend_name() == "postgresql":
        return _postgres_writing_engine(url)
    engine = create_engine(url, pool_size=1, max_overflow=0, connect_args={"timeout": 30})
    pragmas = ["auto_vacuum=INCREMENTAL", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"]
    # Some builds zero every page that they free, so that deleting a run would need as much room again.
    pragmas += ["journal_size_limit=4194304", "secure_delete=FAST"]
    _set_up_sqlite(engine, pragmas, begin="BEGIN IMMEDIATE")
    return engine


def _postgres_writing_engine(url: URL) -> Engine:
    engine = _postgres_engine(url, pool_size=1, max_overflow=1)
    limit = f"idle_in_transaction_session_timeout = '{ABANDONED_AFTER_SECONDS}s'"

    def limit_session(connection: DBAPIConnection, _: object) -> None:
        connection.cursor().execute(f"SET {limit}")
        connection.commit()

    def limit_transaction(connection: Connection) -> None:
        connection.exec_driver_sql(f"SET LOCAL {limit}")

    if _DIRECT in url.query:
        event.listen(engine, "begin", limit_transaction)
    else:
        event.listen(engine, "connect", limit_session)
    return engine


def _postgres_engine(url: URL, **options: Any) -> Engine:
    # A prepared statement would stay behind on a connection that the pooler has lent to somebody else.
    connect_args = {"prepare_threshold": None} if _DIRECT in url.query else {}
    return create_engine(url.difference_update_query([_DIRECT]), connect_args=connect_args, **options)


def listening_url(url: URL) -> URL:
    """Where to open a connection that stays this process's own."""
    if _DIRECT not in url.query:
        return url
    if not (found := _HOST_AND_PORT.fullmatch(str(url.query[_DIRECT]))):
        raise InvalidInput(f"`{_DIRECT}` in the database URL must be PostgreSQL's own HOST or HOST:PORT")
    return url.difference_update_query([_DIRECT]).set(host=found["host"], port=int(found["port"] or 5432))


def reading_engine(url: URL) -> Engine:
    """Each transaction sees one snapshot, so a read never misses points that move from journal to chunks."""
    if url.get_backend_name() == "postgresql":
        return _postgres_engine(url, isolation_level="REPEATABLE READ", pool_pre_ping=True, max_overflow=15)
    engine = create_engine(url, pool_size=8, max_overflow=-1, connect_args={"timeout": 30})
    # Any write empties a reader's page cache, and growing one costs more than reading from the OS's.
    _set_up_sqlite(engine, ["query_only=ON", "cache_size=64"], begin="BEGIN")
    return engine


def _set_up_sqlite(engine: Engine, pragmas: list[str], begin: str) -> None:
    @event.listens_for(engine, "connect")
    def apply_pragmas(connection: sqlite3.Connection, _: object) -> None:
        # Left to itself, the driver opens no transaction for reads, DDL or savepoints.
        connection.isolation_level = None
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def open_transaction(connection: Connection) -> None:
        connection.exec_driver_sql(begin)
