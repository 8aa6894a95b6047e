"""Bucket means against exact arithmetic on the logged points, however those are stored."""

import math
import random
import sys
from collections import defaultdict
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import delete, func, select

from stepwatch.wire import Row
from stepwatch_server.store import runs, series
from stepwatch_server.store.backfill_means import MeansBackfill
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import chunks, codec, means
from stepwatch_server.store.points.columns import Points
from stepwatch_server.store.schema.alerts import channels
from stepwatch_server.store.schema.points import chunk_means
from stepwatch_server.store.series import Selection
from tests.operations.sample import TOKEN
from tests.operations.test_old_databases import unpack
from tests.store.test_points import Recorder, random_rows
from tests.support.commands import stepwatch
from tests.support.waiting import wait_for


def assert_true_means(found, pairs, width):
    buckets = defaultdict(list)
    for step, value in sorted(pairs, key=lambda pair: pair[0]):
        buckets[step // width].append((step, value))
    assert len(found) == len(buckets)
    for record, own in zip(found, buckets.values(), strict=True):
        finite = [value for _, value in own if math.isfinite(value)]
        assert (record["first_step"], record["last_step"]) == (own[0][0], own[-1][0])
        assert record["count"] == len(finite)
        if finite:
            exact = float(sum(map(Fraction, finite)) / len(finite))
            assert abs(record["mean"] - exact) <= 1e-12 * max(map(abs, finite)) + 1e-300
        else:
            assert repr(float(record["mean"])) == repr(sum(value for _, value in own))


def read(db, run_id, name, max_points, stat="mean", **selection):
    with db.read() as reader:
        run = runs.get(reader, run_id)
        return series.query(reader, run, [name], Selection(**selection), max_points, stat=stat)[0]


def stored_means(db):
    with db.read() as reader:
        return reader.execute(select(func.count()).select_from(chunk_means)).scalar_one()


def forbid_decoding(monkeypatch):
    monkeypatch.setattr(codec, "decode", lambda *_: pytest.fail("a payload was decoded"))


@given(
    st.lists(st.tuples(st.integers(-200, 200), st.floats() | st.just(sys.float_info.max)), max_size=60),
    st.integers(0, 60),
    st.integers(0, 4),
    st.integers(0, 4),
)
def test_means_of_overlapping_parts_merge_into_those_of_the_whole(pairs, cut, narrow, wider):
    def means_of(part):
        steps = np.array([step for step, _ in part], np.int64)
        points = Points(steps, np.array([value for _, value in part], np.float64), steps)
        return means.of(points.in_step_order(), 2**narrow)

    width = 2 ** (narrow + wider)
    assert_true_means(means.merge([means_of(pairs[:cut]), means_of(pairs[cut:])], width), pairs, width)


def test_means_match_the_log_whatever_the_seals_the_zoom_and_the_restarts(db, monkeypatch):
    monkeypatch.setattr(chunks, "_LARGEST_CHUNK", 128)
    monkeypatch.setattr(chunks, "_OUTLINE_BUCKET_POINTS", 8)
    for seed in range(3):
        rng = random.Random(seed)
        rows, run = list(random_rows(rng, 900)), Recorder(db)
        for start in range(0, 900, 75):
            run.log(rows[start : start + 75], launch="a", launch_time=1)
            if rng.random() < 0.6:
                run.seal()
        again = [Row(step, {"x": rng.expovariate(1)}) for step in range(1500, 1600)]
        run.log(again, launch="b", launch_time=2)
        kept = [row for row in rows if row.step < 1500 and "x" in row.metrics] + again

        for first, last in [(-1000, 5000), (333, 1555)]:
            pairs = [(row.step, row.metrics["x"]) for row in kept if first <= row.step <= last]
            for stat, max_points in [("mean", 10), ("mean", 300), ("both", 40)]:
                found = read(db, run.id, "x", max_points, stat, from_step=first, to_step=last)
                assert len(found.points) <= max_points
                assert_true_means(found.means, pairs, found.bucket_width)


def test_chunks_without_means_give_true_ones_before_during_and_after_the_backfill(db, monkeypatch):
    monkeypatch.setattr(chunks, "_LARGEST_CHUNK", 1024)
    rng = random.Random(0)
    pairs = [(step, float(rng.random() < 0.1)) for step in range(50_000)]
    run = Recorder(db)

    def log(some):
        run.log(Row(step, {"x": value}) for step, value in some)
        run.seal()

    def check(count):
        found = read(db, run.id, "x", 60)
        assert_true_means(found.means, pairs[:count], found.bucket_width)

    log(pairs[:40_960])
    db.write(lambda tx: tx.execute(delete(chunk_means)))
    backfill = MeansBackfill(db)
    check(40_960)
    assert backfill.fill_some()
    assert 0 < stored_means(db) < 40
    log(pairs[40_960:49_152])
    check(49_152)
    assert (backfill.fill_some(), backfill.fill_some()) == (True, False)
    forbid_decoding(monkeypatch)
    check(49_152)

    db.write(lambda tx: runs.remove(tx, runs.lock(tx, run.id)))
    assert stored_means(db) == 0


def test_the_backfill_passes_over_a_chunk_that_was_merged_meanwhile(db):
    run = Recorder(db)
    run.log(Row(step, {"x": 1.0}) for step in range(2000))
    run.seal()
    db.write(lambda tx: tx.execute(delete(chunk_means)))
    with db.read() as reader:
        [old] = chunks.lacking_means(reader, 0, 10)
        computed = {old: chunks.compute_means(reader, old)}
    run.log(Row(step, {"x": 3.0}) for step in range(2000, 4000))
    run.seal()
    db.write(lambda tx: chunks.add_means(computed, tx))
    assert stored_means(db) == 1
    assert read(db, run.id, "x", 4).points.values.tolist() == pytest.approx([2])


def test_a_released_database_gets_its_means_from_a_server_that_is_taking_points(
    start_server, database_url, tmp_path, monkeypatch
):
    is_sqlite = "://" not in database_url
    old = tmp_path / ("stepwatch.db" if is_sqlite else "backup.db")
    old.write_bytes(unpack("0.1.0.sqlite"))
    if not is_sqlite:
        stepwatch("db", "restore", old, "--db", database_url)
    pairs = [(step, step // 100 / 64) for step in range(5000)]
    with closing(Database(database_url)) as db:
        assert stored_means(db) == 0
        assert_true_means(read(db, "resumed", "score", 10, attempt=1).means, pairs, 2048)
        db.write(lambda tx: tx.execute(delete(channels)))
        server = start_server(db=database_url, STEPWATCH_TOKEN=TOKEN)
        wait_for(lambda: server.log("live", [(0, {"x": 1})])["stored"] and stored_means(db), "the backfill")
        forbid_decoding(monkeypatch)
        assert_true_means(read(db, "resumed", "score", 10, attempt=1).means, pairs, 2048)
