"""The store against a plain model: however points are batched and sealed, they read back the same."""

import math
import random
import uuid
from contextlib import closing

import numpy as np
import pytest

from stepwatch.wire import Batch, Row, frames_of
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.ingest.status import StatusReport
from stepwatch_server.store import runs, scan, series
from stepwatch_server.store.database import Database
from stepwatch_server.store.export import Export
from stepwatch_server.store.points import chunks, seal
from stepwatch_server.store.points.downsample import thin
from stepwatch_server.store.series import Selection


class Recorder:
    """Logs to one run with no janitor, so that a test decides when it is sealed."""

    def __init__(self, db):
        self.db, self.id = db, uuid.uuid4().hex
        self.ingest = Ingest(db, RuleBook(None), lost_after=60)

    def log(self, rows, **batch):
        return self.ingest.add_batch(self.id, Batch(frames_of(rows), **batch)).result()

    def prepare_seal(self):
        with self.db.read() as reader:
            return seal.prepare(reader, runs.get(reader, self.id))

    def seal(self, prepared=None):
        prepared = prepared or self.prepare_seal()
        return self.db.write(lambda tx: all(seal.commit(tx, runs.lock(tx, self.id), one) for one in prepared))

    def read(self, name, max_points=None, **selection):
        with self.db.read() as reader:
            return series.query(
                reader, runs.get(reader, self.id), [name], Selection(**selection), max_points
            )[0]

    def chunk_sizes(self):
        with self.db.read() as reader:
            return [extent.size for extent in chunks.extents(reader, runs.get(reader, self.id))]


def pairs(points):
    return list(zip(points.steps.tolist(), map(repr, points.values.tolist()), strict=True))


def random_rows(rng, count):
    step = 0
    for _ in range(count):
        step += rng.choice([0, 1, 1, 1, 7])
        names = rng.sample("xyz", rng.randint(1, 3))
        special = rng.choice([math.nan, math.inf, -math.inf, -0.0, 1e308])
        metrics = {name: special if rng.random() < 0.03 else rng.gauss(0, 1) for name in names}
        yield Row(step - (rng.randrange(300) if rng.random() < 0.02 else 0), metrics)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_LARGEST_CHUNK", 128)
    monkeypatch.setattr(chunks, "_OUTLINE_BUCKET_POINTS", 8)
    monkeypatch.setattr(scan, "WINDOW_POINTS", 300)


@pytest.mark.usefixtures("small_chunks")
def test_reads_match_the_log_whatever_the_batches_and_seals(db):
    for seed in range(6):
        rng = random.Random(seed)
        rows = list(random_rows(rng, 900))
        run = Recorder(db)
        cuts = sorted(rng.sample(range(1, len(rows)), 25))
        for start, end in zip([0, *cuts], [*cuts, len(rows)], strict=True):
            run.log(rows[start:end])
            if rng.random() < 0.5:
                run.seal()

        exported = [
            row for _, block in Export(db, run.id, Selection(), False, None).blocks() for row in block
        ]
        for name in "xyz":
            logged = [(row.step, repr(row.metrics[name])) for row in rows if name in row.metrics]
            logged.sort(key=lambda pair: pair[0])
            assert pairs(run.read(name).points) == logged
            assert [(row.step, repr(row.metrics[name])) for row in exported if name in row.metrics] == logged

            first, last = sorted(rng.sample(range(-50, 1900), 2))
            zoomed = run.read(name, from_step=first, to_step=last)
            assert pairs(zoomed.points) == [pair for pair in logged if first <= pair[0] <= last]

            thinned = run.read(name, max_points=40)
            assert (thinned.count, len(thinned.points) <= 40) == (len(logged), True)
            assert pairs(thinned.points) == pairs(thin(run.read(name).points, thinned.bucket_width))


def test_a_spike_and_a_nan_survive_in_a_long_sealed_run(db):
    values = np.random.default_rng(0).normal(size=200_000).tolist()
    values[77_777], values[123_456] = 1e6, math.nan
    run = Recorder(db)
    run.log(Row(step, {"x": value}) for step, value in enumerate(values))
    run.seal()
    chart = run.read("x", max_points=300)
    assert (chart.count, len(chart.points) <= 300) == (200_000, True)
    assert {
        (0, repr(values[0])),
        (77_777, "1000000.0"),
        (123_456, "nan"),
        (199_999, repr(values[-1])),
    } <= set(pairs(chart.points))


def test_many_small_seals_leave_few_chunks(db):
    run = Recorder(db)
    for step in range(64):
        run.log([Row(step, {"x": 1.0})])
        run.seal()
    assert sum(run.chunk_sizes()) == 64
    assert len(run.chunk_sizes()) <= 6


def test_a_seal_keeps_batches_that_arrived_meanwhile_and_commits_once(db):
    run = Recorder(db)
    run.log([Row(1, {"x": 1.0})])
    ours, theirs = run.prepare_seal(), run.prepare_seal()
    run.log([Row(2, {"x": 2.0})])
    assert (run.seal(ours), run.seal(theirs)) == (True, False)
    assert pairs(run.read("x").points) == [(1, "1.0"), (2, "2.0")]


def test_each_sequence_number_is_taken_once_in_any_order(db):
    rng = random.Random(0)
    run, seen = Recorder(db), set()
    for seq in rng.choices(range(40), k=120):
        assert run.log([Row(seq, {"x": 0.0})], writer="w", seq=seq).duplicate == (seq in seen)
        seen.add(seq)
    assert run.read("x").points.steps.tolist() == sorted(seen)


@pytest.mark.parametrize(
    ("max_points", "steps"),
    [(1, [99]), (2, [0, 99]), (3, [0, 70, 99]), (4, [0, 30, 70, 99]), (5, [0, 30, 50, 70, 99])],
)
def test_max_points_holds_however_small_and_keeps_what_matters_most(db, max_points, steps):
    odd = {30: 1e6, 50: -5.0, 70: math.nan}
    run = Recorder(db)
    run.log([Row(step, {"x": odd.get(step, 1.0)}) for step in range(100)])
    assert run.read("x", max_points).points.steps.tolist() == steps


def test_a_finished_run_takes_under_nine_bytes_a_point_of_the_file(tmp_path):
    path = tmp_path / "a.db"
    Database(str(path)).close()
    empty = path.stat().st_size
    noise = np.random.default_rng(0).normal(1, 0.1, (40_000, 5)).tolist()
    with closing(Database(str(path))) as db:
        run = Recorder(db)
        run.log(Row(step, dict(zip("vwxyz", values, strict=True))) for step, values in enumerate(noise))
        run.ingest.report(run.id, Edit(), told=StatusReport("finished")).result()
        run.seal()
    assert (path.stat().st_size - empty) / 200_000 < 9
