"""Statements that run for every batch or series: compiled by SQLAlchemy once, then given to the driver.

Its work on each execution takes ten times as long as SQLite's, and was a third of a large fleet's load.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, Insert, Select, TextClause, Update
from sqlalchemy.exc import DBAPIError

_Convert = Callable[[Any], Any]


class _Compiled(NamedTuple):
    sql: str
    order: Sequence[str] | None  # of its parameters, for a driver that takes them by position
    to_driver: Mapping[str, _Convert]

    def bind(self, values: Mapping[str, Any]) -> Any:
        bound = dict(values)
        for name, convert in self.to_driver.items():
            bound[name] = convert(bound[name])
        return bound if self.order is None else list(map(bound.__getitem__, self.order))


def _cursor(connection: Connection) -> Any:
    """The driver's, inside the connection's transaction."""
    if not connection.in_transaction():
        connection.begin()
    return connection.connection.cursor()


def _as_sqlalchemy_raises(error: Exception, sql: str, dialect: Dialect) -> Exception:
    return DBAPIError.instance(sql, None, error, dialect.loaded_dbapi.Error, dialect=dialect)


class Prepared:
    """For statements whose values are all given as parameters, and none as a list."""

    def __init__(self, statement: "Select[Any] | Insert | Update | TextClause") -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], _Compiled] = {}
        self._from_driver: dict[str, list[tuple[int, _Convert]]] = {}

    def run(self, connection: Connection, values: Mapping[str, Any]) -> list[list[Any]]:
        """Gives its rows, if it has any."""
        dialect = connection.dialect
        compiled = self._for(dialect, values)
        try:
            cursor = _cursor(connection)
            cursor.execute(compiled.sql, compiled.bind(values))
            return self._rows(cursor, dialect) if cursor.description else []
        except dialect.loaded_dbapi.Error as error:
            raise _as_sqlalchemy_raises(error, compiled.sql, dialect) from error

    def run_for_each(self, connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
        """All must have the same keys."""
        if rows:
            dialect = connection.dialect
            compiled = self._for(dialect, rows[0])
            try:
                _cursor(connection).executemany(compiled.sql, list(map(compiled.bind, rows)))
            except dialect.loaded_dbapi.Error as error:
                raise _as_sqlalchemy_raises(error, compiled.sql, dialect) from error

    def _for(self, dialect: Dialect, values: Mapping[str, Any]) -> _Compiled:
        key = (dialect.name, *values)
        return self._compiled.get(key) or self._compile(key, dialect)

    def _compile(self, key: tuple[str, ...], dialect: Dialect) -> _Compiled:
        compiled = self._statement.compile(dialect=dialect, column_keys=list(key[1:]))
        converters = {
            name: compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect)
            for name in key[1:]
            if name in compiled.binds
        }
        to_driver = {name: convert for name, convert in converters.items() if convert}
        self._compiled[key] = _Compiled(compiled.string, compiled.positiontup, to_driver)
        return self._compiled[key]

    def _rows(self, cursor: Any, dialect: Dialect) -> list[list[Any]]:
        if dialect.name not in self._from_driver:
            assert isinstance(self._statement, Select)
            converters = (
                column.type.dialect_impl(dialect).result_processor(dialect, described[1])
                for column, described in zip(
                    self._statement.selected_columns, cursor.description, strict=True
                )
            )
            self._from_driver[dialect.name] = [(at, one) for at, one in enumerate(converters) if one]
        rows = list(map(list, cursor.fetchall()))
        for row in rows:
            for at, convert in self._from_driver[dialect.name]:
                row[at] = convert(row[at])
        return rows
