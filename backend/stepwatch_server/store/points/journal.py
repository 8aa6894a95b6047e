"""Batches as they arrived, until they are sealed into chunks."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, and_, bindparam, delete, func, select, text, tuple_

from stepwatch.wire import Frame
from stepwatch_server.store.points.catalog import SeriesKey
from stepwatch_server.store.points.codec import DamagedData
from stepwatch_server.store.points.columns import ALL_STEPS, Points, StepRange, chain, to_millis
from stepwatch_server.store.prepared import Prepared
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.points import journal
from stepwatch_server.store.transaction import Pacing, Reader, Transaction

_WORTH_SHARING_NAMES_BYTES = 1 << 20  # a wide run's names can take more memory than its points
_MSGPACK_FRAMES = 1
_DECODER = msgspec.msgpack.Decoder(list[Frame])

_APPEND = Prepared(journal.insert())
_READ = (
    select(journal.c.attempt_pk, journal.c.rank, journal.c.encoding, journal.c.frames)
    .where(
        journal.c.run_pk == bindparam("run_pk"),
        journal.c.batch > bindparam("after"),
        journal.c.last_step >= bindparam("first"),
        journal.c.first_step <= bindparam("last"),
    )
    .order_by(journal.c.batch)
)
_READ_RANKS = _READ.where(journal.c.rank.between(bindparam("lowest"), bindparam("highest")))

Origin = tuple[int, int]  # an attempt's key, and a rank
Batches = tuple[int, int, int]  # a run's key, and its batches above one number and up to another


class StoredBatch(NamedTuple):
    """One batch. Every row of its frames has a time."""

    attempt_pk: int
    rank: int
    frames: list[Frame]


def encode(frames: list[Frame]) -> bytes:
    return msgspec.msgpack.encode(frames)


def append(tx: Transaction, run: Run, batch: int, origin: Origin, span: StepRange, encoded: bytes) -> None:
    row = {
        "run_pk": run.pk,
        "batch": batch,
        "attempt_pk": origin[0],
        "rank": origin[1],
        "first_step": span.first,
        "last_step": span.last,
        "encoding": _MSGPACK_FRAMES,
        "frames": encoded,
    }
    _APPEND.run(tx.connection, row)


def read(
    reader: Reader,
    run: Run,
    span: StepRange = ALL_STEPS,
    after: int = 0,
    ranks: Collection[int] | None = None,
) -> list[StoredBatch]:
    """The batches numbered above `after` that touch `span`, oldest first. Other ranks' may be left out."""
    if run.last_batch <= after or not run.journal_points:
        return []
    bounds = {"run_pk": run.pk, "after": after, "first": span.first, "last": span.last}
    if ranks is None:
        return [_entry(*row) for row in reader.execute(_READ, bounds)]
    bounds |= {"lowest": min(ranks, default=0), "highest": max(ranks, default=-1)}
    return [_entry(*row) for row in reader.execute(_READ_RANKS, bounds)]


def read_ranges(reader: Reader, ranges: Collection[Batches]) -> dict[Batches, list[StoredBatch]]:
    """Of many runs in one query. None of them may have been sealed."""
    columns = journal.c.run_pk, journal.c.batch, *_READ.selected_columns
    bounds = " OR ".join(
        f"(run_pk = {pk:d} AND batch > {after:d} AND batch <= {last:d})" for pk, after, last in ranges
    )
    stored = defaultdict(list)
    for pk, batch, *rest in reader.execute(select(*columns).where(text(bounds)).order_by(*columns[:2])):
        stored[pk].append((batch, _entry(*rest)))
    return {
        (pk, after, last): [entry for batch, entry in stored[pk] if after < batch <= last]
        for pk, after, last in ranges
    }


def sharing_names(frames: Iterable[Frame]) -> list[Frame]:
    """The same frames, with one copy of each name in memory."""
    return [msgspec.structs.replace(one, names=tuple(map(sys.intern, one.names))) for one in frames]


def _entry(attempt_pk: int, rank: int, encoding: int, frames: bytes) -> StoredBatch:
    if encoding != _MSGPACK_FRAMES:
        raise DamagedData(f"the journal has encoding {encoding}, which this version does not know")
    decoded = _DECODER.decode(frames)
    if len(frames) > _WORTH_SHARING_NAMES_BYTES:
        decoded = sharing_names(decoded)
    return StoredBatch(attempt_pk, rank, decoded)


def count(reader: Reader, run: Run, through: int, origins: Sequence[Origin]) -> int:
    """How many batches `discard` would take."""
    return reader.execute(select(func.count()).where(_among(run, through, origins))).scalar_one()


def discard(tx: Transaction, run: Run, through: int, origins: Sequence[Origin]) -> None:
    """The batches up to a number, from the first of the origins to the last."""
    tx.execute(delete(journal).where(_among(run, through, origins)))


def _among(run: Run, through: int, origins: Sequence[Origin]) -> ColumnElement[bool]:
    origin = tuple_(journal.c.attempt_pk, journal.c.rank)
    return and_(
        journal.c.run_pk == run.pk, journal.c.batch <= through, origin >= origins[0], origin <= origins[-1]
    )


def by_series(
    entries: Iterable[StoredBatch], names: Collection[str] | None = None, paced: Pacing = iter
) -> dict[SeriesKey, Points]:
    """Turn batches into series. Frames of one shape are joined first, as live batches are tiny."""
    shapes: dict[tuple[tuple[str, ...], int, int], list[tuple[int, Frame]]] = defaultdict(list)
    rows_before = 0
    for entry in entries:
        batch_start = rows_before
        for frame in entry.frames:
            start = batch_start if frame.positions else rows_before
            shapes[frame.names, entry.attempt_pk, entry.rank].append((start, frame))
            rows_before += len(frame)

    parts: dict[SeriesKey, list[tuple[Points, list[tuple[int, Frame]]]]] = defaultdict(list)
    for (columns, attempt_pk, rank), placed in paced(shapes.items()):
        wanted = [(index, name) for index, name in enumerate(columns) if names is None or name in names]
        if not wanted:
            continue
        steps = np.frombuffer(b"".join(frame.steps for _, frame in placed), np.int64)
        millis = to_millis(np.frombuffer(b"".join(frame.times for _, frame in placed)))
        values = np.frombuffer(b"".join(frame.values for _, frame in placed)).reshape(len(steps), -1)
        for index, name in wanted:
            parts[SeriesKey(name, attempt_pk, rank)].append((Points(steps, values[:, index], millis), placed))

    series = {}
    for key, pieces in paced(parts.items()):
        points = chain([piece for piece, _ in pieces])
        if len(pieces) > 1:
            points = points[np.argsort(np.concatenate([_arrival(placed) for _, placed in pieces]))]
        series[key] = points.in_step_order()
    return series


def _arrival(placed: Sequence[tuple[int, Frame]]) -> NDArray[np.int64]:
    """Each row's place in the order of logging."""
    places: list[int] = []
    for start, frame in placed:
        offsets = memoryview(frame.positions).cast("I") if frame.positions else range(len(frame))
        places.extend(start + offset for offset in offsets)
    return np.array(places, np.int64)
