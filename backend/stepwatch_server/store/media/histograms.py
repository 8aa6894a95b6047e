"""Histograms: a row in the database for each."""

import hashlib
import math
from typing import NamedTuple

import msgspec
from sqlalchemy import select

from stepwatch.media import Bins
from stepwatch_server.store.media import catalog, payloads
from stepwatch_server.store.points.catalog import Segment, SeriesKey
from stepwatch_server.store.points.downsample import width_for
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.media import histograms
from stepwatch_server.store.transaction import Reader, Transaction


class PackedHistogram(NamedTuple):
    """A histogram that is ready to be stored. The schema explains the fields."""

    step: int
    time: float
    identity: bytes
    spread: float
    payload: bytes


def pack(bins: Bins, now: float) -> PackedHistogram:
    spread = math.inf if bins.non_finite else bins.edges[-1] - bins.edges[0] if bins.edges else 0.0
    identity = hashlib.sha256(msgspec.msgpack.encode(bins)).digest()[:16]
    payload = payloads.pack([bins.edges, bins.counts, bins.non_finite])
    return PackedHistogram(bins.step, now if bins.time is None else bins.time, identity, spread, payload)


def unpack(name: str, step: int, time: float, payload: bytes) -> Bins:
    edges, counts, non_finite = payloads.unpack(payload)
    return Bins(name, step, edges, counts, time, non_finite)


def add(tx: Transaction, run: Run, key: SeriesKey, packed: PackedHistogram) -> bool:
    """False if it was stored already."""
    series_pk = catalog.enter(tx, run, "histogram", key, packed.step)
    new = tx.insert(histograms).values(run_pk=run.pk, series_pk=series_pk, **packed._asdict())
    if tx.execute(new.on_conflict_do_nothing().returning(histograms.c.pk)).first() is None:
        return False
    tx.announce("histograms", run.id)
    return True


def read(reader: Reader, run: Run, segments: list[Segment], most: int) -> tuple[list[Bins], int]:
    """At most `most` of them, and how many there are. Of neighbours the widest is kept: it has the spike."""
    columns = histograms.c
    query = select(columns.step, columns.spread, columns.pk).where(catalog.within(histograms, run, segments))
    found = sorted(reader.execute(query).tuples())
    kept = [pk for _, _, pk in found]
    if len(found) > most:
        width = width_for(found[0][0], found[-1][0], buckets=most)
        kept = list({step // width: pk for step, _, pk in sorted(found, key=lambda one: one[1:])}.values())
    rows = reader.execute(
        select(columns.step, columns.time, columns.payload)
        .where(columns.pk.in_(kept))
        .order_by(columns.step, columns.pk)
    )
    return [unpack(segments[0].series.key.name, *row) for row in rows], len(found)
