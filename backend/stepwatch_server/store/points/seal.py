"""Moving a run's journal into chunks: prepared from a snapshot, then committed in short transactions."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from stepwatch_server.store import runs
from stepwatch_server.store.points import catalog, chunks, journal
from stepwatch_server.store.points.catalog import KnownSeries
from stepwatch_server.store.points.chunks import Extent, PackedChunk
from stepwatch_server.store.points.columns import merge
from stepwatch_server.store.points.journal import Origin
from stepwatch_server.store.runs import Run
from stepwatch_server.store.table import summaries
from stepwatch_server.store.transaction import Reader, Transaction

# Every chart reads the journal whole, so it is kept short.
DUE_POINTS = 150_000
DUE_BATCHES = 256
_ROWS_PER_PART = 1500


@dataclass
class Seal:
    """One transaction's part: the summaries, all the batches of some ranks, or both."""

    run: Run  # as it was in the snapshot
    carried: summaries.Update | None = None  # the summaries, carried over the batches that leave the journal
    origins: list[Origin] = field(default_factory=list)  # in order
    batches: int = 0
    points: int = 0
    replaced: list[int] = field(default_factory=list)
    rows: list[PackedChunk] = field(default_factory=list)


def is_due(run: Run, times: int = 1) -> bool:
    """Whether its journal is long enough to be sealed, so many times over."""
    batches = run.last_batch - run.sealed_batch
    return batches >= times * DUE_BATCHES or run.journal_points >= times * DUE_POINTS


def prepare(reader: Reader, run: Run) -> list[Seal]:
    """The parts are to be committed in order."""
    if not run.journal_points:
        return []
    carried = summaries.prepare(reader, run)
    batches = defaultdict(list)
    for batch in journal.read(reader, run):
        batches[batch.attempt_pk, batch.rank].append(batch)
    entries = catalog.of_attempts(reader, run, {attempt_pk for attempt_pk, _ in batches})
    size = chunks.full_size(len(entries))
    partial = defaultdict(list)
    for extent in chunks.extents(reader, run, smaller_than=size, of=[entry.pk for entry in entries]):
        partial[extent.series_pk].append(extent)

    parts = [Seal(run, carried)]
    if carried and len(carried.by_metric) >= _ROWS_PER_PART:
        parts.append(Seal(run))
    for origin, own in groupby(sorted(entries, key=_origin_of), _origin_of):
        if origin not in batches:
            continue
        if len(parts[-1].rows) >= _ROWS_PER_PART:
            parts.append(Seal(run))
        part = parts[-1]
        part.origins.append(origin)
        part.batches += len(batches[origin])
        fresh = journal.by_series(batches.pop(origin), paced=reader.paced)
        series = [entry for entry in own if entry.key in fresh]
        absorbed = {e.pk: _to_absorb(partial[e.pk], len(fresh[e.key]), size, run.has_ended) for e in series}
        old = chunks.load(reader, [pk for pks in absorbed.values() for pk in pks])
        part.replaced += old
        for entry in series:
            part.points += len(fresh[entry.key])
            points = merge([*(old[pk] for pk in absorbed[entry.pk]), fresh[entry.key]])
            part.rows += reader.paced(chunks.pack(run, entry.pk, points, size))
    return parts


def commit(tx: Transaction, run: Run, part: Seal) -> bool:
    """`run` must be locked. False if another replica has sealed some of its batches since the snapshot."""
    through = part.run.last_batch
    if run.pk != part.run.pk:
        return False
    if part.carried:
        summaries.save(tx, part.carried)
    if not part.origins:
        return True
    if journal.count(tx, run, through, part.origins) != part.batches:
        return False
    chunks.replace(tx, part.replaced, part.rows)
    journal.discard(tx, run, through, part.origins)
    left = run.journal_points - part.points
    runs.change(tx, run, sealed_batch=max(run.sealed_batch, through), journal_points=left)
    if run.has_ended:
        tx.release_free_space()
    return True


def _origin_of(entry: KnownSeries) -> Origin:
    return entry.key.attempt_pk, entry.key.rank


def _to_absorb(partial: list[Extent], fresh_size: int, full_size: int, final: bool) -> list[int]:
    """Which of a series' partly filled chunks to rewrite together with its new points.

    Only chunks of like size are merged until a whole one can be filled, so a point is rewritten
    a few times and not at every seal.
    """
    if final or fresh_size + sum(extent.size for extent in partial) >= full_size:
        return [extent.pk for extent in partial]
    absorbed: list[int] = []
    for extent in reversed(partial):
        if extent.size > 2 * fresh_size:
            break
        absorbed.insert(0, extent.pk)
        fresh_size += extent.size
    return absorbed
