"""Judging a run again, with the background work in the test's hands."""

import math

import pytest

from stepwatch.wire import Batch, Row, frames_of
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.ingest import replay
from stepwatch_server.ingest.judging import INLINE_REPLAY_POINTS
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.store import alerts, runs


class Trainer:
    def __init__(self, db):
        self.db = db
        self.ingest = Ingest(db, RuleBook(None), lost_after=60)

    def log(self, steps, metrics, **batch):
        frames = frames_of(Row(step, metrics) for step in steps)
        return self.ingest.add_batch("run", Batch(frames, **batch)).result()

    def sweep(self):
        Ingest(self.db, RuleBook(None), lost_after=60).replayer.sweep()

    def awaits_replay(self):
        with self.db.read() as reader:
            return runs.get(reader, "run").replay_due

    def alerts(self):
        with self.db.read() as reader:
            return [(alert.rule, alert.ending) for alert in alerts.of_run(reader, runs.get(reader, "run"))]


@pytest.fixture
def trainer(db):
    return Trainer(db)


def filler(count):
    return {f"extra{index}": 0.0 for index in range(count)}


def test_a_replay_that_a_restart_overtakes_does_not_raise_the_old_failure_again(trainer, monkeypatch):
    extra = filler(INLINE_REPLAY_POINTS // 50)
    trainer.log(range(50), {"loss": 1.0, **extra}, launch="first")
    trainer.log(range(50, 60), {"loss": math.nan}, launch="first")
    trainer.log([40], extra, launch="second")

    def overtaken(*arguments, real=replay.replay, **options):
        engine = real(*arguments, **options)
        trainer.log([40], {"loss": 1.0}, launch="second")
        return engine

    with monkeypatch.context() as patch:
        patch.setattr(replay, "replay", overtaken)
        trainer.sweep()
    trainer.sweep()
    assert (trainer.alerts(), trainer.awaits_replay()) == ([("nonfinite", "restarted")], False)


def test_a_run_that_keeps_sending_late_points_is_replayed_off_the_writing_thread(trainer):
    trainer.log(range(100, 140), {"loss": 1.0, **filler(INLINE_REPLAY_POINTS // 50)})
    for step in range(20):
        trainer.log([step], {"loss": 1.0})
    assert trainer.awaits_replay()
    trainer.log(range(140, 150), {"loss": math.nan})
    trainer.sweep()
    assert (trainer.alerts(), trainer.awaits_replay()) == ([("nonfinite", None)], False)


def test_a_replay_that_fails_refuses_no_points(trainer, monkeypatch):
    trainer.log(range(10), {"loss": 1.0}, launch="first")
    with monkeypatch.context() as patch:
        patch.setattr(replay, "replay", lambda *_, **__: 1 / 0)
        assert trainer.log(range(5, 10), {"loss": math.nan}, launch="second").stored == 5
    trainer.sweep()
    assert trainer.alerts() == [("nonfinite", None)]
