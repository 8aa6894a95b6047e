"""A page of the runs table: filtered, sorted and cut by the database."""

import base64
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Select, case, exists, func, literal, select, tuple_

from stepwatch_server.errors import InvalidInput
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.runs import run_details, runs
from stepwatch_server.store.schema.table import descriptions
from stepwatch_server.store.table import names, search
from stepwatch_server.store.table.fields import HEALTH_RANK, OWN, STANDING, Field, Standing, own_or_indexed
from stepwatch_server.store.table.names import among
from stepwatch_server.store.table.search import Condition, KeyTerm
from stepwatch_server.store.transaction import Reader

_NEWEST_FIRST = (-runs.c.created, -runs.c.pk)
_STATUS_RANK = case({"lost": 0, "running": 1, "failed": 2, "stopped": 3}, value=runs.c.status, else_=4)
_SORT_NAME = select(descriptions.c.sort_name).where(descriptions.c.run_pk == runs.c.pk).scalar_subquery()
# Ties never go by `last_seen`, so that live rows hold still.
_OWN_ORDERS: dict[str, tuple[ColumnElement[Any], ...]] = {
    **{name: (column, runs.c.pk) for name, column in OWN.items()},
    "": (HEALTH_RANK, case((runs.c.ended.is_(None), 0), else_=1), *_NEWEST_FIRST),
    "health": (HEALTH_RANK, _STATUS_RANK, *_NEWEST_FIRST),
    "status": (_STATUS_RANK, *_NEWEST_FIRST),
    "name": (func.coalesce(_SORT_NAME, runs.c.name), runs.c.pk),
}


@dataclass(frozen=True, kw_only=True)
class Listing:
    """Which runs, in which order."""

    archived: bool | None = False  # None: either
    ids: Sequence[str] = ()
    project: str | None = None
    group: str | None = None
    owner: str | None = None
    status: str | None = None
    health: Standing | None = None
    tag: str | None = None
    search: str = ""
    sort: str = ""  # by default the worst health first, then live runs, then the newest

    @property
    def sorted_by(self) -> Field | str:
        return self.sort and own_or_indexed(self.sort.removeprefix("-"), "sort")

    @property
    def needs_configs(self) -> bool:
        by = self.sorted_by
        return bool(self.search or self.tag) or (
            by.kind == "config" if isinstance(by, Field) else by == "name"
        )

    @property
    def needs_metrics(self) -> bool:
        compares = any(isinstance(term, KeyTerm) for term in search.parse(self.search))
        return compares or (isinstance(by := self.sorted_by, Field) and by.kind != "config")


class RunPage(NamedTuple):
    runs: list[Run]
    next: str | None


class Shown(NamedTuple):
    """The details of a run that lists show."""

    host: str | None
    tags: list[str]
    notes: str
    config: dict[str, Any] = {}  # noqa: RUF012


class _Part(NamedTuple):
    """A stretch of an order. Its keys are never null, and the last one is unique."""

    query: Select[Any]
    keys: Sequence[ColumnElement[Any]]
    descending: bool


class _Cursor(msgspec.Struct, array_like=True):
    """The last run of a page, by its keys, so that runs which come or go meanwhile shift nothing."""

    sort: str
    part: int
    keys: list[int | float | str]


def plain(wanted: Listing) -> list[Condition]:
    """The conditions that need no index."""
    exact = [(OWN[name], getattr(wanted, name)) for name in ("project", "group", "owner", "status")]
    found = [
        column == value for column, value in [*exact, (runs.c.archived, wanted.archived)] if value is not None
    ]
    return [*found, runs.c.id.in_(wanted.ids)] if wanted.ids else found


def conditions(reader: Reader, wanted: Listing) -> list[Condition]:
    return [
        *plain(wanted),
        *([STANDING.in_([wanted.health])] if wanted.health else []),
        *([search.has_tag(wanted.tag)] if wanted.tag else []),
        *search.conditions(reader, wanted.search),
    ]


def metrics_read(reader: Reader, wanted: Listing, columns: Collection[Field | str] = ()) -> set[int]:
    """The keys of the metrics that choose and order the runs, and of those among `columns`."""
    fields = [field for field in (wanted.sorted_by, *columns) if isinstance(field, Field)]
    named = names.keys_of(reader, {field.name for field in fields if field.kind != "config"})
    return {*named.values(), *search.compared_names(reader, wanted.search)}


def page(reader: Reader, wanted: Listing, limit: int | None = None, cursor: str | None = None) -> RunPage:
    parts = _parts(reader, wanted)
    after = _decoded(cursor, wanted.sort, parts) if cursor else None
    width = len(runs.c)
    found: list[tuple[Run, _Cursor]] = []
    for number, (query, keys, descending) in enumerate(parts):
        if (after and number < after.part) or (limit and len(found) > limit):
            continue
        if after and number == after.part:
            place = tuple_(*(literal(value, key.type) for key, value in zip(keys, after.keys, strict=True)))
            query = query.where(tuple_(*keys) < place if descending else tuple_(*keys) > place)
        query = query.add_columns(*(key.label(None) for key in keys))
        query = query.order_by(*(key.desc() if descending else key for key in keys))
        # One more than is asked for tells whether there is a next page.
        rows = reader.execute(query.limit(limit and limit + 1 - len(found)))
        found += [(Run(*row[:width]), _Cursor(wanted.sort, number, list(row[width:]))) for row in rows]
    more = limit is not None and len(found) > limit
    found = found[:limit]
    return RunPage([run for run, _ in found], _encoded(found[-1][1]) if more else None)


def shown(reader: Reader, run_pks: Collection[int], *, with_config: bool) -> dict[int, Shown]:
    columns = [run_details.c[name] for name in Shown._fields if with_config or name != "config"]
    query = select(run_details.c.run_pk, *columns).where(among(run_details.c.run_pk, run_pks))
    return {run_pk: Shown(*rest) for run_pk, *rest in reader.execute(query)}


def _parts(reader: Reader, wanted: Listing) -> list[_Part]:
    """The runs that have a value to sort by, and then, in either direction, those that have none."""
    matching = select(runs).where(*conditions(reader, wanted))
    descending = wanted.sort.startswith("-")
    field = wanted.sorted_by
    if isinstance(field, str):
        keys = _OWN_ORDERS[field]
        if field not in ("group", "owner", "step"):
            return [_Part(matching, keys, descending)]
        valued, unvalued = matching.where(keys[0].is_not(None)), matching.where(keys[0].is_(None))
    else:
        table = field.table
        name_pk = names.keys_of(reader, [field.name]).get(field.name, -1)
        has_value = [table.c.run_pk == runs.c.pk, table.c.name_pk == name_pk]
        if field.kind == "config":
            # Numbers come before text. The start of a text is enough, and keeps the cursor short.
            number = func.coalesce(field.number, sys.float_info.max)
            keys = (number, func.substr(field.text, 1, 200, type_=field.text.type), table.c.run_pk)
        else:
            has_value.append(field.number.is_not(None))
            keys = (field.number, table.c.run_pk)
        valued, unvalued = matching.where(*has_value), matching.where(~exists().where(*has_value))
        if field.kind == "config":
            # Without this, SQLite reads every key of every run to find the one.
            valued = valued.where(table.c.run_pk.in_(select(runs.c.pk).correlate(None)))
    return [_Part(valued, keys, descending), _Part(unvalued, (runs.c.pk,), True)]


def _encoded(cursor: _Cursor) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(cursor)).decode().rstrip("=")


def _decoded(text: str, sort: str, parts: list[_Part]) -> _Cursor:
    refusal = InvalidInput("cursor: not the `next` of a page with this sort")
    try:
        cursor = msgspec.msgpack.decode(base64.urlsafe_b64decode(f"{text}=="), type=_Cursor)
        expected = [key.type.python_type for key in parts[cursor.part].keys]
    except (ValueError, IndexError, msgspec.DecodeError):
        raise refusal from None
    storable = not any("\0" in str(key) or (isinstance(key, int) and key >= 2**63) for key in cursor.keys)
    if cursor.sort != sort or list(map(type, cursor.keys)) != expected or not storable:
        raise refusal
    return cursor
