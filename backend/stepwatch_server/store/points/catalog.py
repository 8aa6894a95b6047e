"""Which series a run has, and which stretch of each makes up a metric's history."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Select, and_, bindparam, exists, func, select

from stepwatch_server.store.points.columns import ALL_STEPS, StepRange
from stepwatch_server.store.prepared import Prepared
from stepwatch_server.store.runs import Attempt, Run
from stepwatch_server.store.schema.points import series
from stepwatch_server.store.transaction import Reader, Transaction


class SeriesKey(NamedTuple):
    name: str
    attempt_pk: int
    rank: int


class KnownSeries(NamedTuple):
    pk: int
    key: SeriesKey
    first_step: int


class Segment(NamedTuple):
    """A stretch of one series."""

    series: KnownSeries
    span: StepRange


_OF_RUN = (
    select(series.c.pk, series.c.name, series.c.attempt_pk, series.c.rank, series.c.first_step)
    .where(series.c.run_pk == bindparam("run_pk"))
    .order_by(series.c.pk)
)
_SINCE = _OF_RUN.where(series.c.pk > bindparam("after_pk"))
_ADD = Prepared(series.insert().inline())
_LAST_PK = select(func.coalesce(func.max(series.c.pk), 0))
_KEYS_AFTER = (
    select(series.c.run_pk, series.c.pk).where(series.c.pk > bindparam("after_pk")).order_by(series.c.pk)
)
_LOWER_FIRST_STEP = series.update().where(
    series.c.pk == bindparam("series_pk"), series.c.first_step > bindparam("lower")
)


def of_run(
    reader: Reader, run: Run, names: Collection[str] | None = None, attempts: Sequence[Attempt] = ()
) -> list[KnownSeries]:
    """In the order in which they first appeared. With `attempts`, enough for `current` to work on those."""
    return _select(reader, run, names, attempts, _all_ranks)


def leading(
    reader: Reader, run: Run, names: Collection[str] | None = None, attempts: Sequence[Attempt] = ()
) -> list[KnownSeries]:
    """The same for `on_rank`'s default: each attempt's lowest rank, with the earliest first step of any."""
    return _select(reader, run, names, attempts, _lowest_ranks)


def _select(
    reader: Reader,
    run: Run,
    names: Collection[str] | None,
    attempts: Sequence[Attempt],
    query: Callable[[bool, bool], "Select[Any]"],
) -> list[KnownSeries]:
    values: dict[str, Any] = {"run_pk": run.pk, "names": list(names or ())}
    # In a crash loop, the last two attempts supersede all of nearly every other one.
    if earlier := {attempt.pk for attempt in attempts[:-2] if attempt.outlived_from is None}:
        latest = [attempt.pk for attempt in attempts[-2:]]
        standing = reader.execute(_standing(names is not None), {**values, "latest": latest}).scalars()
        values["dead"] = list(earlier.difference(standing))
    return _entries(reader.paced(reader.execute(query(names is not None, "dead" in values), values)))


@cache
def _standing(by_name: bool) -> "Select[Any]":
    """The attempts with a series that began before the same metric did in the latest."""
    own, later = series.c, series.alias().c
    is_superseded = exists().where(
        later.run_pk == own.run_pk,
        later.name == own.name,
        later.attempt_pk.in_(bindparam("latest", expanding=True)),
        later.first_step <= own.first_step,
    )
    query = _all_ranks(by_name, False).with_only_columns(own.attempt_pk).order_by(None)
    return query.where(~is_superseded).distinct()


@cache
def _all_ranks(by_name: bool, without_dead: bool) -> "Select[Any]":
    query = _OF_RUN
    if by_name:
        query = query.where(series.c.name.in_(bindparam("names", expanding=True)))
    if without_dead:
        query = query.where(series.c.attempt_pk.not_in(bindparam("dead", expanding=True)))
    return query


@cache
def _lowest_ranks(by_name: bool, without_dead: bool) -> "Select[Any]":
    own = series.c
    least = (func.min(own[name]).label(name) for name in ("pk", "rank", "first_step"))
    grouped = _all_ranks(by_name, without_dead).with_only_columns(own.name, own.attempt_pk, *least)
    lowest = grouped.order_by(None).group_by(own.name, own.attempt_pk).subquery()
    same = and_(
        own.run_pk == bindparam("run_pk"), *(own[name] == lowest.c[name] for name in SeriesKey._fields)
    )
    columns = own.pk, own.name, own.attempt_pk, own.rank, lowest.c.first_step
    return select(*columns).join_from(lowest, series, same).order_by(lowest.c.pk)


def of_attempts(reader: Reader, run: Run, attempt_pks: Collection[int]) -> list[KnownSeries]:
    rows = reader.execute(_OF_RUN.where(series.c.attempt_pk.in_(attempt_pks)), {"run_pk": run.pk})
    return _entries(reader.paced(rows))


def added_since(reader: Reader, run: Run, after_pk: int) -> list[KnownSeries]:
    """A run gains series only while it is locked, so their keys rise."""
    return _entries(reader.execute(_SINCE, {"run_pk": run.pk, "after_pk": after_pk}))


def add(tx: Transaction, run: Run, first_steps: Mapping[SeriesKey, int]) -> list[KnownSeries]:
    before = tx.execute(_LAST_PK).scalar_one()
    rows = [
        {"run_pk": run.pk, "name": name, "attempt_pk": attempt_pk, "rank": rank, "first_step": step}
        for (name, attempt_pk, rank), step in first_steps.items()
    ]
    _ADD.run_for_each(tx.connection, rows)  # with RETURNING, this takes several times as long
    pks = [pk for run_pk, pk in tx.execute(_KEYS_AFTER, {"after_pk": before}).all() if run_pk == run.pk]
    return [KnownSeries(pk, key, step) for pk, (key, step) in zip(pks, first_steps.items(), strict=True)]


def _entries(rows: Iterable[Any]) -> list[KnownSeries]:
    # Ranks and readers then share one copy of each name.
    return [
        KnownSeries(pk, SeriesKey(sys.intern(name), attempt, rank), first)
        for pk, name, attempt, rank, first in rows
    ]


def move_first_steps(tx: Transaction, moved: Iterable[KnownSeries]) -> None:
    """Only ever back."""
    rows = [{"series_pk": pk, "lower": first_step, "first_step": first_step} for pk, _, first_step in moved]
    tx.execute(_LOWER_FIRST_STEP, rows)


def by_name(entries: Iterable[KnownSeries]) -> dict[str, list[KnownSeries]]:
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry.key.name].append(entry)
    return grouped


def current(
    entries: list[KnownSeries], attempts: list[Attempt], span: StepRange = ALL_STEPS, with_rivals: bool = True
) -> list[Segment]:
    """What is not superseded of one metric's series, on every rank: oldest attempt first, then by rank.

    An attempt's first step supersedes earlier attempts' points from that step on, except for those that a
    rival logged while it ran. Their segments may overlap the later attempt's.
    """
    by_attempt = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.key.rank):
        by_attempt[entry.key.attempt_pk].append(entry)
    segments: list[Segment] = []
    left_to: dict[int | None, StepRange] = {}  # what later attempts leave to each
    for attempt in reversed(attempts):
        left_to[attempt.pk] = span
        if attempt.pk not in by_attempt and attempt.resumed_from is None:
            continue
        spans = [span]
        if with_rivals and attempt.outlived_from is not None and (beside := left_to.get(attempt.outlived_pk)):
            spans.append(StepRange(max(attempt.outlived_from, span.first, span.last + 1), beside.last))
        if own := by_attempt.get(attempt.pk):
            first_step = min(entry.first_step for entry in own)
            # Most attempts of a crash loop are superseded whole, and need not be read.
            kept = [one for one in spans if max(one.first, first_step) <= one.last]
            segments[:0] = [Segment(entry, one) for entry in own for one in kept]
            span = span.up_to(first_step - 1)
        if attempt.resumed_from is not None:
            span = span.up_to(attempt.resumed_from - 1)
    return segments


def on_rank(segments: list[Segment], rank: int | None) -> list[Segment]:
    """One metric's segments on `rank` or, by default, on the lowest rank that logs it in each attempt."""
    if rank is not None:
        return [segment for segment in segments if segment.series.key.rank == rank]
    lowest: dict[int, KnownSeries] = {}
    return [s for s in segments if lowest.setdefault(s.series.key.attempt_pk, s.series) is s.series]
