"""Summaries against a calculation from the rows that were logged."""

import math
import random

import pytest

from stepwatch.wire import Batch, Row, frames_of
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.store import runs
from stepwatch_server.store.points import chunks, seal
from stepwatch_server.store.table import advancing, names, summaries, survey
from stepwatch_server.store.table.fields import Field
from stepwatch_server.store.table.indexer import Indexer
from stepwatch_server.store.table.listing import Listing


class Logged:
    """A run with no sealer and no indexer, so that a test decides when they act."""

    def __init__(self, db, run_id="run"):
        self.db, self.id = db, run_id
        self.ingest = Ingest(db, RuleBook(None), lost_after=60)
        self.points = []  # attempt, rank, step, metric, value

    def log(self, rows, attempt=0, rank=0):
        # Long ago, so that no attempt counts as still alive.
        frames = frames_of(Row(step, metrics, 1000.0 + attempt) for step, metrics in rows)
        batch = Batch(frames, rank=rank, launch=f"launch {attempt}", launch_time=1000.0 + attempt)
        self.ingest.add_batch(self.id, batch).result()
        self.points += [(attempt, rank, step, *pair) for step, metrics in rows for pair in metrics.items()]

    def seal(self):
        with self.db.read() as reader:
            prepared = seal.prepare(reader, runs.get(reader, self.id))
        self.db.write(lambda tx: [seal.commit(tx, runs.lock(tx, self.id), part) for part in prepared])

    def read(self, how=summaries.current):
        with self.db.read() as reader:
            pk = runs.get(reader, self.id).pk
            return {name: (repr(one.last), *one[1:4]) for name, one in how(reader, [pk])[pk].items()}

    def expected(self):
        found = {}
        for metric in {point[3] for point in self.points}:
            shown = []
            own = [point for point in self.points if point[3] == metric]
            for attempt in sorted({point[0] for point in own}):
                logged = [point[1:] for point in own if point[0] == attempt]
                first, lowest = min(step for _, step, *_ in logged), min(rank for rank, *_ in logged)
                shown = [(step, value) for step, value in shown if step < first]
                shown += [(step, value) for rank, step, _, value in logged if rank == lowest]
            values = [value for _, value in sorted(shown, key=lambda point: point[0])]
            finite = list(filter(math.isfinite, values))
            found[metric] = (
                repr(values[-1]),
                min(finite, default=None),
                max(finite, default=None),
                len(values),
            )
        return found


def catch_up(db, metrics=("x", "y", "z", "loss", "eval")):
    with Indexer(db).read(Listing(), columns=[Field("metric", name) for name in metrics]):
        pass


@pytest.mark.parametrize("seed", range(3))
def test_summaries_are_true_across_ranks_restarts_late_points_and_seals(db, seed):
    rng = random.Random(seed)
    run, attempt, step = Logged(db), 0, 0

    def value():
        return rng.choice([math.nan, math.inf, -math.inf]) if rng.random() < 0.15 else rng.gauss(0, 10)

    for _ in range(50):
        if rng.random() < 0.08:
            attempt, step = attempt + 1, rng.randint(0, step)
        start = rng.randint(0, step) if rng.random() < 0.2 else step
        steps = sorted(start + rng.randint(0, 6) for _ in range(rng.randint(1, 4)))
        rows = [(at, {name: value() for name in rng.sample("xyz", rng.randint(1, 3))}) for at in steps]
        run.log(rows, rng.randint(0, attempt) if rng.random() < 0.1 else attempt, rng.choice([0, 1, 1]))
        step = max(step, *steps)
        rng.choice([run.seal, lambda: catch_up(db, rng.sample("xyz", 2)), Indexer(db).sweep, lambda: None])()
        assert run.read() == run.expected()
    catch_up(db)
    assert run.read(summaries.stored) == run.expected()


def test_a_growing_run_is_never_read_again_from_its_chunks(db, monkeypatch):
    run = Logged(db)
    for step in range(3):
        run.log([(step, {"loss": 3.0 - step})])
        run.seal()
    monkeypatch.setattr(chunks, "load", None)
    run.log([(3, {"loss": 2.5, "eval": 7.0})])
    catch_up(db)
    assert run.read(summaries.stored) == {"loss": ("2.5", 1.0, 3.0, 4), "eval": ("7.0", 7.0, 7.0, 1)}


def test_a_sort_carries_forward_only_its_metric_and_the_others_follow_later(db, monkeypatch):
    sweep = [Logged(db, f"run-{number}") for number in range(3)]
    for run in sweep:
        run.log([(step, {"x": 9.0, "y": 9.0}) for step in range(9)])
        run.log([(5, {"x": 1.0, "y": 1.0})], attempt=1)
        run.log([(5, {"x": 7.0})], attempt=1, rank=1)
    catch_up(db)
    with monkeypatch.context() as patched:
        patched.setattr(summaries, "prepare", None)
        for step in (6, 7):
            for number, run in enumerate(sweep):
                run.log([(step, {"x": float(number - step), "y": 0.0})], attempt=1)
                run.log([(step, {"x": 99.0})], attempt=1, rank=1)
            catch_up(db, ["x"])
    for run in sweep:
        assert run.read(summaries.stored) == {"x": run.expected()["x"], "y": ("1.0", 1.0, 9.0, 6)}
        run.seal()
        assert run.read(summaries.stored) == run.expected()


def test_the_columns_of_a_large_sweep_include_its_oldest_runs(db, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED_RUNS", 6)
    for number in range(12):
        run = Logged(db, f"run-{number}")
        run.log([(0, {"rare_metric" if number == 1 else "loss": 1.0})])
        config = {"lr": 1 if number < 4 else 2, "same": 0} | ({"rare_key": 1} if number == 1 else {})
        run.ingest.report(run.id, Edit(config=config)).result()
    with Indexer(db).read(Listing(), configs=True, names=True) as reader:
        found = survey.columns(reader, Listing())
    assert found[:3] == (["lr", "same", "rare_key"], ["lr", "rare_key"], ["loss", "rare_metric"])


def test_a_long_recount_is_left_to_the_background(db):
    run = Logged(db)
    run.log([(step, {"loss": float(step)}) for step in range(100)])
    run.seal()
    run.log([(50, {"loss": -1.0})], attempt=1)
    with db.read() as reader:
        assert summaries.prepare(reader, runs.get(reader, run.id), most_recounted=99) is None
    Indexer(db).sweep()
    assert run.read(summaries.stored) == {"loss": ("-1.0", -1.0, 49.0, 51)}


def test_an_older_snapshot_does_not_overwrite_a_newer_one(db):
    run = Logged(db)
    run.log([(1, {"loss": 1.0})])
    with db.read() as reader:
        older = summaries.prepare(reader, runs.get(reader, run.id))
    run.log([(2, {"loss": 2.0})])
    catch_up(db)
    db.write(lambda tx: summaries.save(tx, older))
    assert run.read(summaries.stored) == run.expected()


def test_a_metric_carried_forward_from_an_older_snapshot_does_not_fall_behind_a_seal(db):
    run = Logged(db)
    run.log([(1, {"loss": 1.0})])
    catch_up(db)
    run.log([(2, {"loss": 2.0})])
    with db.read() as reader:
        older = advancing.prepare(reader, advancing.lagging(reader, names.keys_of(reader, ["loss"]).values()))
    run.log([(3, {"loss": 3.0})])
    run.seal()
    db.write(lambda tx: advancing.save(tx, older.summaries))
    run.log([(4, {"loss": 4.0})])
    catch_up(db)
    assert (len(older.summaries), run.read(summaries.stored)) == (1, run.expected())


def test_a_damaged_run_does_not_keep_the_others_out(db, caplog):
    damaged, sound = Logged(db, "damaged"), Logged(db, "sound")
    damaged.log([(1, {"loss": 1.0})])
    db.write(lambda tx: tx.connection.exec_driver_sql("UPDATE journal SET encoding = 99"))
    sound.log([(1, {"loss": 5.0}), (2, {"loss": 2.0})])
    catch_up(db)
    assert sound.read(summaries.stored) == sound.expected()
    assert damaged.read() == {}
    assert "run damaged could not be indexed" in caplog.text
