"""All of a run's media, read in short transactions so that a slow download holds nothing open."""

from collections.abc import Iterator

from sqlalchemy import Row, select

from stepwatch.media import Item, Lines, Samples
from stepwatch_server.store import runs
from stepwatch_server.store.database import Database
from stepwatch_server.store.media import catalog, histograms, payloads
from stepwatch_server.store.media.catalog import Kind
from stepwatch_server.store.schema import media
from stepwatch_server.store.series import AttemptRank

_TABLES = {"samples": media.samples, "histogram": media.histograms, "console": media.console}
_ROWS_AT_ONCE = 32


def items(
    db: Database, run_id: str, kind: Kind, name: str | None = None
) -> Iterator[tuple[AttemptRank, Item]]:
    """Superseded ones too: by name, attempt and rank, and then by step or line."""
    table = _TABLES[kind]
    with db.read() as reader:
        run = runs.get(reader, run_id)
        number_of = {attempt.pk: number for number, attempt in enumerate(runs.attempts_of(reader, run), 1)}
        entries = catalog.of_run(reader, run, kind, name)
    order = table.c.end_line if kind == "console" else table.c.step
    for pk, key, _ in sorted(entries, key=lambda e: (e.key.name, number_of[e.key.attempt_pk], e.key.rank)):
        origin = AttemptRank(number_of[key.attempt_pk], key.rank)
        own = select(table.c.pk).where(table.c.run_pk == run.pk, table.c.series_pk == pk)
        with db.read() as reader:
            pks = reader.execute(own.order_by(order, table.c.pk)).scalars().all()
        for start in range(0, len(pks), _ROWS_AT_ONCE):
            some = select(table).where(table.c.pk.in_(pks[start : start + _ROWS_AT_ONCE]))
            with db.read() as reader:
                rows = reader.execute(some.where(table.c.run_pk == run.pk).order_by(order, table.c.pk)).all()
            yield from ((origin, _item(kind, key.name, row)) for row in rows)


def _item(kind: Kind, name: str, row: Row[tuple[object, ...]]) -> Item:
    if kind == "samples":
        return Samples(name, row.step, payloads.unpack(row.payload), row.time)
    if kind == "histogram":
        return histograms.unpack(name, row.step, row.time, row.payload)
    return Lines(payloads.unpack(row.payload), row.first_line, name, row.time)
