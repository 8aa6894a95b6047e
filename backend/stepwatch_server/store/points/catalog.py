"""Which series a run has, and which stretch of each makes up a metric's history."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, bindparam, func, select

from stepwatch_server.store.points.columns import ALL_STEPS, StepRange
from stepwatch_server.store.prepared import Prepared
from stepwatch_server.store.runs import Attempt, Run
from stepwatch_server.store.schema.points import series
from stepwatch_server.store.transaction import Reader, Transaction


class SeriesKey(NamedTuple):
    name: str
    attempt_pk: int
    rank: int


class Entry(NamedTuple):
    pk: int
    key: SeriesKey
    first_step: int


class Segment(NamedTuple):
    """A stretch of one series."""

    series: Entry
    span: StepRange


_OF_RUN = (
    select(series.c.pk, series.c.name, series.c.attempt_pk, series.c.rank, series.c.first_step)
    .where(series.c.run_pk == bindparam("run_pk"))
    .order_by(series.c.pk)
)
_NAMED = _OF_RUN.where(series.c.name.in_(bindparam("names", expanding=True)))
_SINCE = _OF_RUN.where(series.c.pk > bindparam("after_pk"))
_ADD = Prepared(series.insert().inline())
_LAST_PK = select(func.coalesce(func.max(series.c.pk), 0))
_KEYS_AFTER = (
    select(series.c.run_pk, series.c.pk).where(series.c.pk > bindparam("after_pk")).order_by(series.c.pk)
)
_LOWER_FIRST_STEP = series.update().where(
    series.c.pk == bindparam("series_pk"), series.c.first_step > bindparam("lower")
)


def _leading(*conditions: ColumnElement[bool]) -> "Select[Any]":
    own, is_of_run = series.c, series.c.run_pk == bindparam("run_pk")
    least = (func.min(own[name]).label(name) for name in ("pk", "rank", "first_step"))
    lowest = (
        select(own.name, own.attempt_pk, *least)
        .where(is_of_run, *conditions)
        .group_by(own.name, own.attempt_pk)
        .subquery()
    )
    same = and_(is_of_run, *(own[name] == lowest.c[name] for name in SeriesKey._fields))
    columns = own.pk, own.name, own.attempt_pk, own.rank, lowest.c.first_step
    return select(*columns).join_from(lowest, series, same).order_by(lowest.c.pk)


_LEADING = _leading()
_LEADING_NAMED = _leading(series.c.name.in_(bindparam("names", expanding=True)))


def of_run(reader: Reader, run: Run, names: Collection[str] | None = None) -> list[Entry]:
    """In the order in which they first appeared."""
    if names is None:
        rows = reader.execute(_OF_RUN, {"run_pk": run.pk})
    else:
        rows = reader.execute(_NAMED, {"run_pk": run.pk, "names": list(names)})
    return _entries(rows)


def leading(reader: Reader, run: Run, names: Collection[str] | None = None) -> list[Entry]:
    """All that `on_rank` needs by default: each metric's lowest rank in each attempt, in order of appearance.

    Their first steps are the earliest of any rank's.
    """
    if names is None:
        return _entries(reader.execute(_LEADING, {"run_pk": run.pk}))
    return _entries(reader.execute(_LEADING_NAMED, {"run_pk": run.pk, "names": list(names)}))


def of_attempts(reader: Reader, run: Run, attempt_pks: Collection[int]) -> list[Entry]:
    return _entries(reader.execute(_OF_RUN.where(series.c.attempt_pk.in_(attempt_pks)), {"run_pk": run.pk}))


def added_since(reader: Reader, run: Run, after_pk: int) -> list[Entry]:
    """A run gains series only while it is locked, so their keys rise."""
    return _entries(reader.execute(_SINCE, {"run_pk": run.pk, "after_pk": after_pk}))


def add(tx: Transaction, run: Run, first_steps: Mapping[SeriesKey, int]) -> list[Entry]:
    before = tx.execute(_LAST_PK).scalar_one()
    rows = [
        {"run_pk": run.pk, "name": name, "attempt_pk": attempt_pk, "rank": rank, "first_step": step}
        for (name, attempt_pk, rank), step in first_steps.items()
    ]
    _ADD.run_for_each(tx.connection, rows)  # with RETURNING, this takes several times as long
    pks = [pk for run_pk, pk in tx.execute(_KEYS_AFTER, {"after_pk": before}).all() if run_pk == run.pk]
    return [Entry(pk, key, step) for pk, (key, step) in zip(pks, first_steps.items(), strict=True)]


def _entries(rows: Iterable[Any]) -> list[Entry]:
    return [Entry(pk, SeriesKey(name, attempt, rank), first) for pk, name, attempt, rank, first in rows]


def move_first_steps(tx: Transaction, moved: Iterable[Entry]) -> None:
    """Only ever back."""
    rows = [{"series_pk": pk, "lower": first_step, "first_step": first_step} for pk, _, first_step in moved]
    tx.execute(_LOWER_FIRST_STEP, rows)


def by_name(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry.key.name].append(entry)
    return grouped


def current(
    entries: list[Entry], attempts: list[Attempt], span: StepRange = ALL_STEPS, with_rivals: bool = True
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
    lowest: dict[int, Entry] = {}
    return [s for s in segments if lowest.setdefault(s.series.key.attempt_pk, s.series) is s.series]
