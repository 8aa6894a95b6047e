"""Sealed stretches of a series, each compressed and with an outline and means for wide charts."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, select

from stepwatch_server.store.points import codec, means
from stepwatch_server.store.points.catalog import Segment
from stepwatch_server.store.points.columns import ALL_STEPS, Points, StepRange
from stepwatch_server.store.points.downsample import thin, width_for
from stepwatch_server.store.prepared import Prepared
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.points import chunk_means, chunks
from stepwatch_server.store.transaction import Reader, Transaction

_LARGEST_CHUNK = 32_768
_SMALLEST_FULL_CHUNK = 256
_POINTS_IN_MEMORY = 4_000_000  # a seal or a replay holds a chunk of every series at once
_OUTLINE_BUCKET_POINTS = 1024  # a smaller chunk has no outline: it decodes quickly enough
_KEYS_PER_STATEMENT = 500


class ChunkSummary(NamedTuple):
    pk: int
    first_step: int
    last_step: int
    size: int
    outline_width: int | None
    outline: bytes | None
    means: bytes | None


class Outlined(NamedTuple):
    pk: int
    series_pk: int
    first_step: int
    size: int
    outline_width: int


class PackedChunk(NamedTuple):
    row: dict[str, Any]
    means: bytes | None


class Extent(NamedTuple):
    pk: int
    series_pk: int
    first_step: int
    last_step: int
    size: int


_IN_SPAN = (
    chunks.c.run_pk == bindparam("run_pk"),
    chunks.c.last_step >= bindparam("first"),
    chunks.c.first_step <= bindparam("last"),
)
_SUMMARIES = (
    select(*(chunks.c[name] for name in ChunkSummary._fields[:-1]), chunk_means.c.means)
    .outerjoin_from(chunks, chunk_means)
    .where(*_IN_SPAN, chunks.c.series_pk == bindparam("series_pk"))
)
_LACKING_MEANS = (
    select(*(chunks.c[name] for name in Outlined._fields))
    .outerjoin_from(chunks, chunk_means)
    .where(chunks.c.outline_width.is_not(None), chunk_means.c.chunk_pk.is_(None))
    .order_by(chunks.c.pk)
)
_EXTENTS = select(*(chunks.c[name] for name in Extent._fields)).where(*_IN_SPAN)
_INSERT = Prepared(chunks.insert().inline())
_AMONG = chunks.c.pk.in_(bindparam("pks", expanding=True))
_PAYLOADS = select(chunks.c.pk, chunks.c.encoding, chunks.c.payload).where(_AMONG)


def summaries(reader: Reader, run: Run, segment: Segment) -> list[ChunkSummary]:
    """The chunks that touch the segment, oldest first."""
    bounds = {"run_pk": run.pk, "series_pk": segment.series.pk, **segment.span._asdict()}
    return sorted(map(ChunkSummary._make, reader.execute(_SUMMARIES, bounds).all()))


def extents(
    reader: Reader,
    run: Run,
    span: StepRange = ALL_STEPS,
    smaller_than: int | None = None,
    of: Collection[int] | None = None,
) -> list[Extent]:
    """Where each chunk that touches `span` lies, oldest first: the run's, or those `of` some series."""
    query = _EXTENTS if smaller_than is None else _EXTENTS.where(chunks.c.size < smaller_than)
    bounds = {"run_pk": run.pk, **span._asdict()}
    if of is None:
        return sorted(map(Extent._make, reader.execute(query, bounds).all()))
    query = query.where(chunks.c.series_pk.in_(bindparam("of", expanding=True)))
    rows = (row for some in _in_lots(of) for row in reader.execute(query, {**bounds, "of": some}))
    return sorted(map(Extent._make, rows))


def load(reader: Reader, pks: Collection[int]) -> dict[int, Points]:
    return {
        pk: codec.decode(encoding, payload)
        for some in _in_lots(pks)
        for pk, encoding, payload in reader.execute(_PAYLOADS, {"pks": some})
    }


def full_size(series_count: int) -> int:
    """How many points fill a chunk. Large ones make a long chart quick; a wide run cannot afford them."""
    return min(_LARGEST_CHUNK, max(_SMALLEST_FULL_CHUNK, _POINTS_IN_MEMORY // max(series_count, 1)))


def pack(run: Run, series_pk: int, points: Points, size: int) -> Iterator[PackedChunk]:
    """Rows for `replace`. This is the slow part, so it is done before the transaction."""
    for start in range(0, len(points), size):
        chunk = points[start : start + size]
        first, last = int(chunk.steps[0]), int(chunk.steps[-1])
        buckets = len(chunk) // _OUTLINE_BUCKET_POINTS
        # Two more, for the buckets that its ends cut.
        width = width_for(first, last, buckets + 2) if buckets else None
        row = {
            "run_pk": run.pk,
            "series_pk": series_pk,
            "first_step": first,
            "last_step": last,
            "size": len(chunk),
            "encoding": codec.PCODEC_COLUMNS,
            "outline_width": width,
            "outline": codec.encode_outline(thin(chunk, width)) if width else None,
            "payload": codec.encode(chunk),
        }
        yield PackedChunk(row, means.of(chunk, width).tobytes() if width else None)


def replace(tx: Transaction, old_pks: Collection[int], new: list[PackedChunk]) -> None:
    # Inserting first keeps SQLite from using a key again: keys give the order in which chunks were sealed.
    if not any(chunk.means for chunk in new):
        # Several times quicker than with RETURNING.
        _INSERT.run_for_each(tx.connection, [row for row, _ in new])
    else:
        insert = chunks.insert().returning(chunks.c.pk, sort_by_parameter_order=True)
        pks = tx.execute(insert, [row for row, _ in new]).scalars()
        _store_means(tx, {pk: chunk.means for pk, chunk in zip(pks, new, strict=True)})
    for some in _in_lots(old_pks):
        tx.execute(delete(chunks).where(_AMONG), {"pks": some})


def lacking_means(reader: Reader, after_pk: int, limit: int) -> list[Outlined]:
    rows = reader.execute(_LACKING_MEANS.where(chunks.c.pk > after_pk).limit(limit))
    return list(map(Outlined._make, rows))


def compute_means(reader: Reader, chunk: Outlined) -> bytes:
    return means.of(load(reader, [chunk.pk])[chunk.pk], chunk.outline_width).tobytes()


def add_means(computed: Mapping[Outlined, bytes], tx: Transaction) -> None:
    """Passes over chunks that have since been merged or deleted."""
    unchanged = _LACKING_MEANS.where(_AMONG).with_for_update(of=chunks, skip_locked=True)
    rows = tx.execute(unchanged, {"pks": [chunk.pk for chunk in computed]})
    _store_means(tx, {chunk.pk: computed.get(chunk) for chunk in map(Outlined._make, rows)})


def _store_means(tx: Transaction, by_pk: Mapping[int, bytes | None]) -> None:
    if rows := [{"chunk_pk": pk, "means": stored} for pk, stored in by_pk.items() if stored]:
        tx.execute(tx.insert(chunk_means).on_conflict_do_nothing(), rows)


def _in_lots(keys: Iterable[int]) -> Iterator[list[int]]:
    listed = list(keys)
    for start in range(0, len(listed), _KEYS_PER_STATEMENT):
        yield listed[start : start + _KEYS_PER_STATEMENT]
