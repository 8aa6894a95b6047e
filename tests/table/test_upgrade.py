"""A released database gets its summaries in the background, while ingest goes on."""

import gzip
import math
from contextlib import closing

from stepwatch.wire import Batch, Row, frames_of
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.store import runs, series
from stepwatch_server.store.copying import copy_database
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import catalog, chunks
from stepwatch_server.store.table import listing, summaries
from stepwatch_server.store.table.indexer import Indexer
from stepwatch_server.store.table.listing import Listing
from tests.operations.sample import DATABASES


def from_raw_points(reader, run):
    found = {}
    for one in series.query(reader, run, list(catalog.by_name(catalog.of_run(reader, run)))):
        values = one.points.values.tolist()
        finite = list(filter(math.isfinite, values))
        found[one.metric] = (
            str(values[-1] + 0.0),
            min(finite, default=None),
            max(finite, default=None),
            len(values),
        )
    return found


def test_a_released_database_is_summarised_while_batches_arrive(database_url, tmp_path, monkeypatch):
    released = tmp_path / "released.db"
    released.write_bytes(gzip.decompress((DATABASES / "0.1.0.sqlite.gz").read_bytes()))
    copy_database(str(released), database_url)
    with closing(Database(database_url)) as db:
        ingest, indexer, load = Ingest(db, RuleBook(None), lost_after=60), Indexer(db), chunks.load
        with db.read() as reader:
            every = listing.page(reader, Listing(archived=None)).runs
            assert not any(summaries.stored(reader, [run.pk for run in every]).values())
            [metric, *_] = from_raw_points(reader, runs.get(reader, "sealed"))
        acknowledged = []

        def load_while_a_batch_arrives(reader, pks):
            monkeypatch.setattr(chunks, "load", load)
            batch = Batch(frames_of([Row(10**9, {metric: 1e300})]))
            acknowledged.append(ingest.add_batch("sealed", batch).result(timeout=60).stored)
            return load(reader, pks)

        monkeypatch.setattr(chunks, "load", load_while_a_batch_arrives)
        indexer.sweep()
        assert acknowledged == [1]

        wanted = Listing(archived=None, search=f'"{metric}">1e299')
        with indexer.read(wanted, names=True) as reader:
            assert [run.id for run in listing.page(reader, wanted).runs] == ["sealed"]
            stored = summaries.stored(reader, [run.pk for run in every])
            for run in listing.page(reader, Listing(archived=None)).runs:
                found = {name: (str(one.last + 0.0), *one[1:4]) for name, one in stored[run.pk].items()}
                assert found == from_raw_points(reader, run)
