"""Console output: blocks of numbered lines, which never overlap within a stream."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import func, select

from stepwatch_server.store.media import catalog, payloads
from stepwatch_server.store.points.catalog import SeriesKey
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.media import console
from stepwatch_server.store.transaction import Reader, Transaction

_BLOCKS_AT_ONCE = 100


class Block(NamedTuple):
    pk: int
    series_pk: int
    first_line: int
    time: float
    lines: list[str]


def add(tx: Transaction, run: Run, key: SeriesKey, first: int | None, lines: list[str], time: float) -> int:
    """Lines whose numbers are stored take their places, as a progress bar does. Returns how many are new."""
    series_pk = catalog.enter(tx, run, "console", key)
    own = console.c.run_pk == run.pk, console.c.series_pk == series_pk
    if first is None:
        first = tx.execute(select(func.max(console.c.end_line)).where(*own)).scalar() or 0
    end = first + len(lines)
    overlapping = select(console.c.pk, console.c.first_line, console.c.end_line, console.c.payload).where(
        *own, console.c.end_line > first, console.c.first_line < end
    )
    gaps = []
    reached = first
    for pk, start, stop, payload in tx.execute(overlapping.order_by(console.c.end_line)).all():
        low, high = max(first, start), min(end, stop)
        held = payloads.unpack(payload)
        if held[low - start : high - start] != lines[low - first : high - first]:
            held[low - start : high - start] = lines[low - first : high - first]
            tx.execute(console.update().where(console.c.pk == pk).values(payload=payloads.pack(held)))
        gaps.append((reached, low))
        reached = high
    gaps = [(start, stop) for start, stop in (*gaps, (reached, end)) if start < stop]
    for start, stop in gaps:
        payload = payloads.pack(lines[start - first : stop - first])
        block = {"first_line": start, "end_line": stop, "time": time, "payload": payload}
        tx.execute(console.insert(), {"run_pk": run.pk, "series_pk": series_pk, **block})
    tx.announce("console", run.id)
    return sum(stop - start for start, stop in gaps)


def backwards(reader: Reader, run: Run, series_pks: Collection[int], last_pk: int | None) -> Iterator[Block]:
    """From the block `last_pk`, or the one that arrived last, back to the first."""
    query = (
        select(console.c.pk, console.c.series_pk, console.c.first_line, console.c.time, console.c.payload)
        .where(console.c.run_pk == run.pk, (console.c.series_pk + 0).in_(series_pks))  # use the index by pk
        .order_by(console.c.pk.desc())
        .limit(_BLOCKS_AT_ONCE)
    )
    while rows := reader.execute(query if last_pk is None else query.where(console.c.pk <= last_pk)).all():
        for pk, series_pk, first_line, time, payload in rows:
            yield Block(pk, series_pk, first_line, time, payloads.unpack(payload))
        last_pk = rows[-1].pk - 1
