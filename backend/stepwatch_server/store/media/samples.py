"""Tables of samples: a row in the database for each lot that was logged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from stepwatch.media import Sample
from stepwatch_server.store.media import catalog, payloads
from stepwatch_server.store.points.catalog import Segment, SeriesKey
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.media import samples
from stepwatch_server.store.transaction import Reader, Transaction


class Lot(NamedTuple):
    """Rows that are ready to be stored. The schema explains the fields."""

    step: int
    time: float
    identity: bytes
    size: int
    table_size: int
    table_digest: bytes
    payload: bytes


def add(tx: Transaction, run: Run, key: SeriesKey, lot: Lot) -> bool:
    """False if it was stored already."""
    series_pk = catalog.enter(tx, run, "samples", key, lot.step)
    new = tx.insert(samples).values(run_pk=run.pk, series_pk=series_pk, **lot._asdict())
    if tx.execute(new.on_conflict_do_nothing().returning(samples.c.pk)).first() is None:
        return False
    tx.announce("samples", run.id)
    return True


def rows_known(reader: Reader, run: Run, key: SeriesKey, step: int, digests: Sequence[bytes]) -> int:
    """How many of a table's first rows are the table as it was last sent, if it has grown since.

    `digests` are from `media.prefix_digests`. One that has not grown is new: a model may repeat itself.
    """
    pks = [entry.pk for entry in catalog.of_run(reader, run, "samples", key.name) if entry.key == key]
    last = reader.execute(
        select(samples.c.table_size, samples.c.table_digest)
        .where(samples.c.run_pk == run.pk, samples.c.series_pk.in_(pks), samples.c.step <= step)
        .where((samples.c.step < step) | (samples.c.table_size < len(digests) - 1))
        .order_by(samples.c.step.desc(), samples.c.pk.desc())
        .limit(1)
    ).first()
    has_grown = last and last.table_size < len(digests) - 1 and digests[last.table_size] == last.table_digest
    return int(last.table_size) if last and has_grown else 0


def steps(reader: Reader, run: Run, segments: list[Segment]) -> list[int]:
    query = select(samples.c.step).where(catalog.within(samples, run, segments)).distinct()
    return sorted(reader.execute(query).scalars())


def last_step(reader: Reader, run: Run, segments: list[Segment]) -> int | None:
    query = select(func.max(samples.c.step)).where(catalog.within(samples, run, segments))
    return reader.execute(query).scalar()


def at_step(reader: Reader, run: Run, segments: list[Segment], step: int) -> Iterator[Sample]:
    """By attempt and rank, and then as they were logged."""
    order = {segment.series.pk: place for place, segment in enumerate(segments)}
    query = select(samples.c.series_pk, samples.c.time, samples.c.pk)
    lots = reader.execute(query.where(catalog.within(samples, run, segments), samples.c.step == step))
    for _, _, pk in sorted((order[series_pk], time, pk) for series_pk, time, pk in lots):
        payload = reader.execute(select(samples.c.payload).where(samples.c.pk == pk)).scalar_one()
        yield from payloads.unpack(payload)
