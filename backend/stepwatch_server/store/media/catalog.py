"""Which media a run has. Each name, attempt and rank is a series, and is superseded as a metric's is."""

from collections.abc import Iterable
from typing import Literal

from sqlalchemy import ColumnElement, Table, and_, false, func, or_, select

from stepwatch.limits import MAX_MEDIA_NAMES
from stepwatch_server.errors import TooLarge
from stepwatch_server.store import runs
from stepwatch_server.store.points import catalog
from stepwatch_server.store.points.catalog import KnownSeries, Segment, SeriesKey
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.media import media_series as series
from stepwatch_server.store.series import Selection, numbered
from stepwatch_server.store.transaction import Reader, Transaction

Kind = Literal["samples", "histogram", "console"]


def of_run(reader: Reader, run: Run, kind: Kind, name: str | None = None) -> list[KnownSeries]:
    """In the order in which they first appeared."""
    query = select(series.c.pk, series.c.name, series.c.attempt_pk, series.c.rank, series.c.first_step)
    query = query.where(series.c.run_pk == run.pk, series.c.kind == kind).order_by(series.c.pk)
    rows = reader.execute(query if name is None else query.where(series.c.name == name))
    return [
        KnownSeries(pk, SeriesKey(name, attempt_pk, rank), first)
        for pk, name, attempt_pk, rank, first in rows
    ]


def names(reader: Reader, run: Run, kind: Kind) -> list[str]:
    return list(dict.fromkeys(entry.key.name for entry in of_run(reader, run, kind)))


def enter(tx: Transaction, run: Run, kind: Kind, key: SeriesKey, step: int = 0) -> int:
    """The key of a series that has something at `step`. It is begun if it is new."""
    entries = of_run(tx, run, kind, key.name)
    if known := next((entry for entry in entries if entry.key == key), None):
        if step < known.first_step:
            tx.execute(series.update().where(series.c.pk == known.pk).values(first_step=step))
        return known.pk
    if not entries:
        count = select(func.count(series.c.name.distinct())).where(series.c.run_pk == run.pk)
        if tx.execute(count).scalar_one() >= MAX_MEDIA_NAMES:
            raise TooLarge(f"name: a run holds at most {MAX_MEDIA_NAMES:,} tables, histograms and streams")
    tx.announce("media", run.id)
    new = series.insert().values(run_pk=run.pk, kind=kind, first_step=step, **key._asdict())
    return int(tx.execute(new.returning(series.c.pk)).scalar_one())


def current(reader: Reader, run: Run, kind: Kind, name: str, selection: Selection) -> list[Segment]:
    """What the selection asks for and is not superseded. Without a rank, that is on every rank."""
    attempts = runs.attempts_of(reader, run)
    if selection.attempt is not None:
        attempts = [numbered(attempts, selection.attempt)]
    segments = catalog.current(of_run(reader, run, kind, name), attempts, selection.span)
    return segments if selection.rank is None else catalog.on_rank(segments, selection.rank)


def within(table: Table, run: Run, segments: Iterable[Segment]) -> ColumnElement[bool]:
    """Selects the rows of `table` that lie in the segments."""
    alike: dict[tuple[int, int], list[int]] = {}  # by span, since a job may have thousands of ranks
    for entry, span in segments:
        alike.setdefault(span, []).append(entry.pk)
    spans = (and_(table.c.series_pk.in_(pks), table.c.step.between(*span)) for span, pks in alike.items())
    return and_(table.c.run_pk == run.pk, or_(false(), *spans))
