"""Carrying a few metrics' summaries forward for many live runs at once, as a sort or a search needs.

This covers the common case, in which a run has only added points to its latest series. Anything else is left
to `summaries.prepare`, which takes one run at a time and every metric of it.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, select, update

from stepwatch_server.store.points import journal
from stepwatch_server.store.points.catalog import SeriesKey
from stepwatch_server.store.points.columns import NO_POINTS
from stepwatch_server.store.schema import points as point_tables
from stepwatch_server.store.schema.runs import runs
from stepwatch_server.store.schema.table import summaries as rows
from stepwatch_server.store.schema.table import summary_marks as marks
from stepwatch_server.store.table import summaries
from stepwatch_server.store.table.names import among
from stepwatch_server.store.table.summaries import Summary
from stepwatch_server.store.transaction import Reader, Transaction

_COUNTED_TO = func.coalesce(rows.c.batch, marks.c.batch)
_MARKED = select(marks.c.batch).where(marks.c.run_pk == rows.c.run_pk).scalar_subquery()
_ADVANCE = update(rows).where(
    rows.c.run_pk == bindparam("own_run"),
    rows.c.name_pk == bindparam("own_name"),
    # Somebody else may have saved it since, from a later snapshot or after a restart.
    rows.c.basis == bindparam("own_basis"),
    func.coalesce(rows.c.batch, _MARKED) < bindparam("own_batch"),
)


class Lagging(NamedTuple):
    """A summary that lacks the run's batches after `counted_to`."""

    run_pk: int
    name_pk: int
    counted_to: int
    last_batch: int
    summary: Summary


class Advanced(NamedTuple):
    summaries: list[Lagging]  # each now as of its `last_batch`
    left_over: set[int]  # runs that are no common case


def lagging(reader: Reader, name_pks: Collection[int], *conditions: ColumnElement[bool]) -> list[Lagging]:
    """In order of run. This does not look at every run."""
    query = (
        select(rows.c.run_pk, rows.c.name_pk, _COUNTED_TO, runs.c.last_batch, *summaries.FIELDS)
        .select_from(runs.join(marks).join(rows, rows.c.run_pk == runs.c.pk))
        .where(summaries.HAS_JOURNAL, ~summaries.NEEDS_RECOUNT, *conditions)
        .where(among(rows.c.name_pk, name_pks), runs.c.last_batch > _COUNTED_TO)
    )
    found = reader.execute(query.order_by(runs.c.id))
    return [Lagging(row[0], row[1], row[2], row[3], summaries.from_row(*row[4:])) for row in found]


def prepare(reader: Reader, behind: Sequence[Lagging]) -> Advanced:
    series = point_tables.series
    growing = {summaries.growing_series(one.summary) for one in behind} - {None}
    query = select(series.c.pk, series.c.name, series.c.attempt_pk, series.c.rank)
    keys = {pk: SeriesKey(*key) for pk, *key in reader.execute(query.where(series.c.pk.in_(growing)))}
    by_start = defaultdict(list)
    for one in behind:
        by_start[one.run_pk, one.counted_to, one.last_batch].append(one)
    batches = journal.read_ranges(reader, by_start)

    result = Advanced([], set())
    for (run_pk, counted_to, last_batch), own in by_start.items():
        entries = batches[run_pk, counted_to, last_batch]
        own_keys = [keys.get(summaries.growing_series(one.summary)) for one in own]
        fresh = journal.by_series(entries, {key.name for key in own_keys if key})
        for one, key in zip(own, own_keys, strict=True):
            if key and all(entry.attempt_pk == key.attempt_pk for entry in entries):
                result.summaries.append(
                    one._replace(summary=one.summary.including(fresh.get(key, NO_POINTS)))
                )
            else:
                result.left_over.add(run_pk)
    return result


def save(tx: Transaction, advanced: Sequence[Lagging]) -> None:
    if advanced:
        tx.execute(_ADVANCE, [_parameters(one) for one in advanced])


def _parameters(one: Lagging) -> dict[str, object]:
    summary = one.summary
    own = {"own_run": one.run_pk, "own_name": one.name_pk, "own_basis": summary.basis}
    return {**summaries.to_row(summary._replace(batch=one.last_batch)), **own, "own_batch": one.last_batch}
