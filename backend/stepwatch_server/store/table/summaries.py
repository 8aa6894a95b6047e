"""Each metric's last, least and greatest value, over the points that its chart shows.

Ingest does none of this work. Stored summaries are carried forward over the journal when it is sealed, and
when somebody reads them. Only a metric whose history has changed under it is counted again from its chunks.
"""

import json
import math
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, bindparam, delete, or_, select

from stepwatch_server.store import runs, series
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import catalog, chunks, journal
from stepwatch_server.store.points.catalog import Segment
from stepwatch_server.store.points.codec import DamagedData
from stepwatch_server.store.points.columns import ALL_STEPS, MIN_STEP, NO_POINTS, Points
from stepwatch_server.store.prepared import Prepared
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema import points as point_tables
from stepwatch_server.store.schema import runs as run_tables
from stepwatch_server.store.schema.table import names as name_table
from stepwatch_server.store.schema.table import summaries, summary_marks
from stepwatch_server.store.table import names
from stepwatch_server.store.table.names import among
from stepwatch_server.store.transaction import Reader, Transaction

# About 0.1 s of decoding. A larger recount is left to the background, so that it holds up nothing else.
QUICK_RECOUNT = 5_000_000
_MOST_SECONDS_PER_READ = 2.0
_CHUNKS_AT_ONCE = 64


class Summary(NamedTuple):
    last: float = math.nan
    least: float | None = None  # of the finite values, like `greatest`
    greatest: float | None = None
    size: int = 0
    last_step: int = MIN_STEP
    basis: str = ""
    batch: int | None = None  # the last one counted, if the run's other summaries stop short of it

    def including(self, points: Points) -> "Summary":
        """With points that were logged after those counted so far, at whichever steps."""
        if not len(points):
            return self
        step, values = int(points.steps[-1]), points.values
        last = float(values[-1]) if step >= self.last_step else self.last
        ends = [float(values.min()), float(values.max())]
        if not all(map(math.isfinite, ends)):
            finite = values[np.isfinite(values)]
            ends = [float(finite.min()), float(finite.max())] if len(finite) else []
        ends += [end for end in (self.least, self.greatest) if end is not None]
        least, greatest = min(ends, default=None), max(ends, default=None)
        return Summary(last, least, greatest, self.size + len(points), max(step, self.last_step), self.basis)


class Update(NamedTuple):
    """A run's summaries, as of `run`."""

    run: Run
    by_metric: dict[str, Summary]
    name_pks: dict[str, int] | None = None  # see `with_keys`


FIELDS = [summaries.c[name] for name in ("number", "text", *Summary._fields[1:])]
_STORED = select(summaries.c.run_pk, name_table.c.name, *FIELDS).join(
    name_table, name_table.c.pk == summaries.c.name_pk
)
_MARK = select(summary_marks.c.batch, summary_marks.c.generation).where(
    summary_marks.c.run_pk == bindparam("run_pk")
)
_INSERT = Prepared(summaries.insert())
_CLEAR = delete(summaries).where(summaries.c.run_pk == bindparam("run_pk"))
_CLEAR_MARK = delete(summary_marks).where(summary_marks.c.run_pk == bindparam("run_pk"))
_RUNS = run_tables.runs
HAS_JOURNAL = _RUNS.c.pk.in_(select(point_tables.journal.c.run_pk))


def _unlike_mark(batch: ColumnElement[int]) -> ColumnElement[bool]:
    mark = summary_marks.c
    return or_(mark.batch.is_(None), mark.batch < batch, mark.generation != _RUNS.c.generation)


# A run has no summaries, its history may have changed, or its journal was sealed uncounted.
NEEDS_RECOUNT = _unlike_mark(_RUNS.c.sealed_batch)
IS_BEHIND = _unlike_mark(_RUNS.c.last_batch)


def stored(
    reader: Reader,
    run_pks: Collection[int],
    metrics: Collection[str] | None = None,
    name_pks: Collection[int] | None = None,
) -> dict[int, dict[str, Summary]]:
    """As they were when last saved, by run and metric."""
    query = _STORED.where(among(summaries.c.run_pk, run_pks))
    if metrics is not None:
        query = query.where(name_table.c.name.in_(metrics))
    if name_pks is not None:
        query = query.where(among(summaries.c.name_pk, name_pks))
    found: dict[int, dict[str, Summary]] = {pk: {} for pk in run_pks}
    for run_pk, name, *row in reader.paced(reader.execute(query)):
        found[run_pk][sys.intern(name)] = from_row(*row)
    return found


def current(
    reader: Reader, run_pks: Collection[int], metrics: Collection[str] | None = None
) -> dict[int, dict[str, Summary]]:
    """Like `stored`, but up to date, unless a long recount is waiting for the background."""
    found = stored(reader, run_pks, metrics)
    deadline = time.monotonic() + _MOST_SECONDS_PER_READ
    for run in runs_where(reader, IS_BEHIND, among(_RUNS.c.pk, run_pks)):
        # The run's chart reports damage. It must not take the list away.
        with suppress(DamagedData):
            if time.monotonic() < deadline and (update := prepare(reader, run, metrics=metrics)):
                found[run.pk] = update.by_metric
    return found


def prepare(
    reader: Reader, run: Run, most_recounted: float = QUICK_RECOUNT, metrics: Collection[str] | None = None
) -> Update | None:
    """None if there is nothing to do, or if it takes reading more than `most_recounted` sealed points."""
    batch, generation = reader.execute(_MARK, {"run_pk": run.pk}).first() or (0, None)
    if (batch, generation) == (run.last_batch, run.generation):
        return None
    attempts = runs.attempts_of(reader, run)
    by_name = catalog.by_name(catalog.leading(reader, run, metrics, attempts))
    shown = {
        name: series.segments_of(entries, attempts, series.WHOLE_RUN)
        for name, entries in reader.paced(by_name.items())
    }
    before = stored(reader, [run.pk], metrics)[run.pk] if batch >= run.sealed_batch else {}
    found = {name: Summary(basis=_basis(segments)) for name, segments in shown.items()}
    carried = {name: old for name, old in before.items() if name in found and old.basis == found[name].basis}
    recounted = {name: segments for name, segments in shown.items() if name not in carried}

    sealed = _sealed_chunks(reader, run, recounted)
    if sum(extent.size for extents in sealed.values() for extent in extents) > most_recounted:
        return None
    counted_to = defaultdict(set)
    for name in shown:
        counted_to[(carried[name].batch or batch) if name in carried else 0].add(name)
    fresh: dict[catalog.SeriesKey, Points] = {}
    ranks = {entry.key.rank for segments in shown.values() for entry, _ in segments}
    for after, own in counted_to.items():
        fresh |= journal.by_series(journal.read(reader, run, after=after, ranks=ranks), own, reader.paced)
    found |= {name: old._replace(batch=None) for name, old in carried.items()}
    for name, segments in reader.paced(shown.items()):
        for entry, span in segments:
            for points in _decoded(reader, sealed.get(entry.pk, [])):
                found[name] = found[name].including(points.within(span))
            found[name] = found[name].including(fresh.get(entry.key, NO_POINTS).within(span))
    return Update(run, {name: summary for name, summary in found.items() if summary.size})


def with_keys(db: Database, update: Update) -> Update:
    """Do the part of saving a very wide run that needs no lock on it."""
    return update._replace(name_pks=names.register_ahead(db, update.by_metric))


def save(tx: Transaction, update: Update) -> None:
    """The run must be locked. What somebody else has saved from a later snapshot stays."""
    run = update.run
    key = {"run_pk": run.pk}
    mark = tx.execute(_MARK, key).first()
    if mark and tuple(mark) >= (run.last_batch, run.generation):
        return
    name_pks = update.name_pks or names.register(tx, update.by_metric)
    tx.execute(_CLEAR, key)
    rows = [{**key, "name_pk": name_pks[name], **to_row(one)} for name, one in update.by_metric.items()]
    _INSERT.run_for_each(tx.connection, rows)
    tx.execute(_CLEAR_MARK, key)
    tx.execute(summary_marks.insert(), {**key, "batch": run.last_batch, "generation": run.generation})


def runs_where(reader: Reader, *conditions: ColumnElement[bool]) -> list[Run]:
    """The shortest first. The conditions may be on their marks."""
    query = select(_RUNS).outerjoin(summary_marks).where(*conditions).order_by(_RUNS.c.point_count)
    return [Run(*row) for row in reader.execute(query)]


def to_recount(reader: Reader) -> list[Run]:
    return runs_where(reader, NEEDS_RECOUNT)


def growing_series(summary: Summary) -> int | None:
    """The key of the metric's latest series, if every point that it gains is to be counted."""
    latest = summary.basis.rpartition(" ")[2]
    return int(latest) if latest.isdigit() else None


def _basis(segments: list[Segment]) -> str:
    return " ".join(f"{one.pk}" if span == ALL_STEPS else f"{one.pk}:{span}" for one, span in segments)


def _sealed_chunks(
    reader: Reader, run: Run, metrics: Mapping[str, list[Segment]]
) -> dict[int, list[chunks.Extent]]:
    """By series, oldest first."""
    wanted = {entry.pk for segments in metrics.values() for entry, _ in segments}
    found = defaultdict(list)
    for extent in chunks.extents(reader, run, of=wanted) if run.sealed_batch else ():
        found[extent.series_pk].append(extent)
    return found


def _decoded(reader: Reader, extents: list[chunks.Extent]) -> Iterator[Points]:
    for start in range(0, len(extents), _CHUNKS_AT_ONCE):
        pks = [extent.pk for extent in extents[start : start + _CHUNKS_AT_ONCE]]
        loaded = chunks.load(reader, pks)
        yield from (loaded[pk] for pk in pks)


def from_row(number: float | None, text: str, *rest: Any) -> Summary:
    return Summary(float(text) if number is None else number, *rest)


def to_row(summary: Summary) -> dict[str, object]:
    row: dict[str, object] = summary._asdict()
    last = row.pop("last")
    if math.isfinite(summary.last):
        return {**row, "number": last, "text": None}
    return {**row, "number": None, "text": json.dumps(last)}
