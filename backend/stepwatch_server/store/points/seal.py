"""Moving a run's journal into chunks: prepared from a snapshot, then committed in one short transaction."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from stepwatch_server.store import runs
from stepwatch_server.store.points import catalog, chunks, journal
from stepwatch_server.store.points.chunks import Extent
from stepwatch_server.store.points.columns import merge
from stepwatch_server.store.runs import Run
from stepwatch_server.store.table import summaries
from stepwatch_server.store.transaction import Reader, Transaction


@dataclass(frozen=True)
class Seal:
    run: Run  # as it was in the snapshot
    replaced: list[int]
    rows: list[dict[str, Any]]
    summaries: summaries.Update | None  # carried over the batches that leave the journal


def prepare(reader: Reader, run: Run) -> Seal:
    fresh = journal.by_series(journal.read(reader, run))
    entries = catalog.of_run(reader, run)
    size = chunks.full_size(len(entries))
    partial = defaultdict(list)
    for extent in chunks.extents(reader, run, smaller_than=size):
        partial[extent.series_pk].append(extent)

    series = [entry for entry in entries if entry.key in fresh]
    absorbed = {e.pk: _to_absorb(partial[e.pk], len(fresh[e.key]), size, run.has_ended) for e in series}
    old = chunks.load(reader, [pk for pks in absorbed.values() for pk in pks])
    rows: list[dict[str, Any]] = []
    for entry in series:
        points = merge([*(old[pk] for pk in absorbed[entry.pk]), fresh[entry.key]])
        rows.extend(chunks.pack(run, entry.pk, points, size))
    return Seal(run, list(old), rows, summaries.prepare(reader, run))


def commit(tx: Transaction, run: Run, seal: Seal) -> bool:
    """`run` must be locked. False if another replica has sealed it since the snapshot."""
    if (run.pk, run.sealed_batch) != (seal.run.pk, seal.run.sealed_batch):
        return False
    chunks.replace(tx, seal.replaced, seal.rows)
    if seal.summaries:
        summaries.save(tx, seal.summaries)
    journal.discard(tx, run, through=seal.run.last_batch)
    left = run.journal_points - seal.run.journal_points
    runs.change(tx, run, sealed_batch=seal.run.last_batch, journal_points=left)
    if run.has_ended:
        tx.release_free_space()
    return True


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
