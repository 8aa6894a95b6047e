"""One run's work never delays another run's page. Slow work is held still here, instead of being timed."""

import math
import random
import threading
import time
from contextlib import contextmanager

import pytest

from stepwatch.limits import MAX_METRICS_PER_RUN
from stepwatch.wire import Batch, Row, frames_of
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.errors import TooLarge
from stepwatch_server.ingest import judging, replay, replayer, watchers
from stepwatch_server.ingest.attempts import Sender
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.ingest.status import StatusReport
from stepwatch_server.store import alerts, events, rule_states, runs, series
from stepwatch_server.store.points import catalog, seal
from stepwatch_server.store.series import Selection
from stepwatch_server.store.table import summaries
from tests.support.waiting import wait_for

LONG = 4000  # steps that make a batch large
ALARM = {"severity": "critical", "when": {"type": "threshold", "metric": "odd", "above": 1}}


class Replica:
    """Its background work is in the test's hands."""

    def __init__(self, db):
        self.db, self.rulebook = db, RuleBook(None)
        self.ingest = Ingest(db, self.rulebook, lost_after=600)

    def send(self, run_id, rows, **batch):
        return self.ingest.add_batch(run_id, Batch(frames_of(rows), **batch))

    def log(self, run_id, rows, **batch):
        return self.send(run_id, rows, **batch).result(60)

    def save_rule(self, name, definition):
        self.db.write(lambda tx: self.rulebook.save(tx, name, definition, None, time.time()))

    def read(self, run_id, how=lambda reader, run: run):
        with self.db.read() as reader:
            return how(reader, runs.get(reader, run_id))

    def alerts(self, run_id):
        found = self.read(run_id, alerts.of_run)
        return [(alert.rule, alert.severity, alert.finding.fired_step, alert.ending) for alert in found]

    def paging(self, run_id):
        return {
            rule for rule, severity, _, ending in self.alerts(run_id) if severity == "critical" and not ending
        }


@pytest.fixture
def replica(db):
    return Replica(db)


@pytest.fixture
def all_runs_are_long(monkeypatch):
    monkeypatch.setattr(judging, "INLINE_REPLAY_POINTS", 0)


def losses(steps, level=lambda step: 1.0, **others):
    return [
        Row(step, {"loss": level(step) * random.Random(step).uniform(0.9, 1.1), **others}) for step in steps
    ]


def diverging_at(onset):
    return lambda step: 1.2 ** min(max(step - onset, 0), 200)


BROKEN = losses(range(10)) + losses(range(10, 15), lambda step: math.nan)


@contextmanager
def slow_work_held(db, monkeypatch):
    """Gives an event that is set once the first slow work has begun, and stands still."""
    begun, released = threading.Event(), threading.Event()

    def hold():
        if not begun.is_set():
            begun.set()
            released.wait(60)

    monkeypatch.setattr(db.writer, "giving_way", lambda: hold)
    try:
        yield begun
    finally:
        released.set()


def test_another_run_pages_while_a_large_batch_is_judged(replica, monkeypatch):
    rows = losses(range(LONG), diverging_at(LONG - 100))
    with slow_work_held(replica.db, monkeypatch) as begun:
        large = replica.send("large", rows[:-5])
        assert begun.wait(60)
        next_one = replica.send("large", rows[-5:])
        replica.log("other", BROKEN)
        assert replica.paging("other") == {"nonfinite"}
        assert (large.done(), next_one.done(), replica.read("large").point_count) == (False, False, 0)
    assert (large.result(60).stored, next_one.result(60).stored) == (LONG - 5, 5)

    for start in range(0, LONG, 1000):
        replica.log("in-parts", rows[start : start + 1000])
    assert "divergence" in replica.paging("large")
    assert replica.alerts("large") == replica.alerts("in-parts")


@pytest.mark.parametrize("meanwhile", ["points", "resend", "edit"])
def test_a_large_batch_counts_once_whatever_another_replica_does_meanwhile(replica, monkeypatch, meanwhile):
    other, rows = Replica(replica.db), losses(range(5, LONG), diverging_at(LONG - 100))
    for rank in range(2):
        replica.log("run", losses(range(5)), rank=rank)
    with slow_work_held(replica.db, monkeypatch) as begun:
        large = replica.send("run", rows, writer="w", seq=1)
        assert begun.wait(60)

        def act(tx):
            locked = other.ingest._live.open(tx, runs.lock(tx, "run"), time.time())
            if meanwhile == "edit":
                locked.invalidate_others()
            elif meanwhile == "resend":
                other.ingest._add(locked, Sender(), Batch(frames_of(rows), "w", 1))
            else:
                other.ingest._add(locked, Sender(rank=1), Batch(frames_of(losses([5])), rank=1))

        replica.db.write(act)  # outside the run's lane, as another replica is
    assert large.result(60).duplicate == (meanwhile == "resend")
    for one in (replica, other):
        one.log("run", losses([LONG], diverging_at(LONG - 100)))
    run = replica.read("run")
    assert (run.point_count, run.replay_due) == (LONG + 7 + (meanwhile == "points"), False)
    assert [alert[0] for alert in replica.alerts("run")] == ["divergence"]


def test_a_large_batch_that_is_refused_leaves_nothing(replica):
    with pytest.raises(TooLarge):
        replica.log("wide", [Row(0, {f"m{index}": 0.0 for index in range(MAX_METRICS_PER_RUN + 1)})])
    with replica.db.read() as reader:
        assert runs.find(reader, "wide") is None


@pytest.mark.usefixtures("all_runs_are_long")
@pytest.mark.parametrize("steps_sent", [30, LONG], ids=["small", "large"])
def test_a_resumed_run_is_judged_against_its_old_level_before_any_replay(replica, steps_sent):
    replica.log("run", losses(range(LONG), diverging_at(LONG - 100)), launch="first")
    replica.ingest.sealer.work_on("run")
    resumed = range(LONG - 300, LONG - 300 + steps_sent)
    replica.log("run", losses(resumed, lambda step: 100.0), launch="second")
    assert replica.read("run").replay_due
    [old, new] = [alert for alert in replica.alerts("run") if alert[1] == "critical"]
    assert (old[3], new[0], new[3]) == ("restarted", "divergence", None)

    replica.ingest.replayer.sweep()
    assert not replica.read("run").replay_due
    assert [alert[3] for alert in replica.alerts("run") if alert[1] == "critical"] == ["restarted", None]


@pytest.mark.usefixtures("all_runs_are_long")
@pytest.mark.parametrize("checkpoint", [0, 3, 100, LONG // 2, LONG - 1, LONG + 50])
def test_a_healthy_resume_raises_nothing(replica, checkpoint):
    def learning(steps):
        return [
            Row(step, {**metrics, "reward": 1 - math.exp(-step / 900) + random.Random(-step).gauss(0, 0.03)})
            for step, metrics, _ in losses(steps, lambda step: 0.1 + 5 * math.exp(-step / 500))
        ]

    replica.log("run", learning(range(LONG)), launch="first")
    replica.log("run", learning(range(checkpoint, checkpoint + 300)), launch="second")
    assert replica.alerts("run") == []


@pytest.mark.usefixtures("all_runs_are_long")
def test_an_edit_touches_only_the_rules_and_runs_that_it_concerns(replica):
    q = {"q_min": -375.0, "q_max": 375.0}
    replica.ingest.report("concerned", Edit(config={"v_min": -2, "v_max": 2})).result()
    replica.ingest.replayer.sweep()
    replica.log("concerned", [Row(step, {**q, "odd": 5.0 * (20 <= step < 30)}) for step in range(50)])
    # A replay of every rule would know only the new bounds, and withdraw the alert.
    replica.ingest.report("concerned", Edit(config={"v_min": -600, "v_max": 600})).result()
    replica.log("unconcerned", losses(range(50)))
    replica.log("out-of-scope", losses(range(50), odd=5.0))
    replica.ingest.edit("out-of-scope", Edit(project="other")).result()

    replica.save_rule("alarm", {**ALARM, "scope": {"project": "default"}})
    replica.log("concerned", [Row(step, {**q, "odd": 0.0}) for step in range(50, 150)])
    for run_id in ("unconcerned", "out-of-scope"):
        replica.log(run_id, losses([50]))
        assert not replica.read(run_id).replay_due
    assert replica.read("concerned").replay_due
    Replica(replica.db).ingest.replayer.sweep()
    found = {rule: (step, ending) for rule, _, step, ending in replica.alerts("concerned")}
    assert (found["alarm"], found["bounds_mismatch"][1]) == ((20, "recovered"), "recovered")

    replica.log("concerned", [Row(150, {**q, "odd": 5.0})])
    assert (replica.paging("concerned"), replica.read("concerned").replay_due) == ({"alarm"}, False)


@pytest.mark.usefixtures("all_runs_are_long")
def test_a_short_replay_does_not_wait_for_a_long_one(replica, monkeypatch):
    replica.log("long", losses(range(1, 500)))
    replica.log("long", losses([0]))
    seen = []

    def give_way():
        if not seen:
            seen.append("begun")
            replica.log("short", BROKEN[5:])
            replica.log("short", BROKEN[:5])
        elif not replica.read("short").replay_due:
            seen.append("done meanwhile")

    monkeypatch.setattr(replayer, "SWEEP_SECONDS", 0)
    monkeypatch.setattr(replica.db.writer, "giving_way", lambda: give_way)
    replica.ingest.replayer.sweep()
    assert "done meanwhile" in seen
    assert not replica.read("long").replay_due


@pytest.mark.parametrize("has_snapshot", [True, False], ids=["edited", "upgraded"])
def test_watchers_are_told_without_a_replay(replica, monkeypatch, has_snapshot):
    replica.log("run", losses(range(300), diverging_at(200), odd=5.0))
    replica.ingest.report("run", Edit(), told=StatusReport("finished")).result()
    replica.ingest.sealer.sweep()
    replica.save_rule("alarm", ALARM)
    if not has_snapshot:
        replica.db.write(lambda tx: rule_states.save(tx, runs.lock(tx, "run"), b"of another release"))
    monkeypatch.delattr(replay, "replay")
    found, _ = replica.read(
        "run", lambda reader, run: watchers.of_run(reader, run, replica.rulebook.current(reader))
    )
    states = {watcher.rule: (watcher.state, watcher.metrics) for watcher in found}
    assert (states["divergence"], states["alarm"]) == (("firing", ("loss",)), ("watching", ("odd",)))
    assert states["truncation"][0] == "missing_inputs"


def test_a_launch_on_two_replicas_reads_each_series_once_more(replica, monkeypatch):
    replicas, read = [replica, Replica(replica.db)], []

    def counted(*arguments, real=catalog.added_since):
        read.extend(found := real(*arguments))
        return found

    monkeypatch.setattr(catalog, "added_since", counted)
    for rank in range(20):
        replicas[rank % 2].log("run", losses([0], odd=1.0), launch="job", rank=rank)
    assert len(read) == 2 * 19
    assert len(replica.read("run", catalog.of_run)) == 2 * 20


def test_a_seal_of_many_ranks_goes_in_parts_and_may_stop_between_them(replica, monkeypatch):
    monkeypatch.setattr(seal, "_ROWS_PER_PART", 2)

    def log(step):
        for rank in range(5):
            replica.log("run", [Row(step, {"x": 10.0 * step + rank})], rank=rank)

    def charts(reader, run):
        found = (series.query(reader, run, ["x"], Selection(rank=rank))[0] for rank in range(5))
        return [one.points.values.tolist() for one in found]

    log(0)
    first, *rest = replica.read("run", seal.prepare)
    assert replica.db.write(lambda tx: seal.commit(tx, runs.lock(tx, "run"), first))
    assert (replica.read("run", charts), replica.read("run").journal_points) == ([[0], [1], [2], [3], [4]], 3)
    log(1)
    replica.ingest.sealer.work_on("run")
    assert [
        replica.db.write(lambda tx, p=part: seal.commit(tx, runs.lock(tx, "run"), p)) for part in rest
    ] == [False] * 2
    assert replica.read("run", charts) == [[rank, 10 + rank] for rank in range(5)]
    assert replica.read("run").journal_points == 0


def test_a_crash_loops_dead_attempts_are_not_read(replica):
    replica.log("run", losses(range(10), rare=1.0), launch="first")
    for number in range(8):
        replica.log("run", [Row(step, {"loss": float(number)}) for step in (8, 9)], launch=f"again-{number}")

    def read(reader, run):
        entries = catalog.of_run(reader, run, attempts=runs.attempts_of(reader, run))
        charts = series.query(reader, run, ["loss", "rare"])
        [third] = series.query(reader, run, ["loss"], Selection(attempt=3))
        return len(entries), charts[0].points.values[8:].tolist(), [one.count for one in (*charts, third)]

    assert replica.read("run", read) == (4, [7.0, 7.0], [10, 10, 2])


def test_a_very_wide_run_is_sealed_with_its_summaries(replica):
    row = {f"m{index}": float(index) for index in range(2000)}
    replica.log("run", [Row(0, row)])
    replica.ingest.sealer.work_on("run")
    stored = replica.read("run", lambda reader, run: summaries.stored(reader, [run.pk])[run.pk])
    [chart] = replica.read("run", lambda reader, run: series.query(reader, run, ["m1999"]))
    assert {name: one.last for name, one in stored.items()} == row
    assert (chart.points.values.tolist(), replica.read("run").journal_points) == ([1999.0], 0)


def test_heartbeats_just_after_contact_need_no_write_and_still_bring_a_stop(replica, monkeypatch):
    monkeypatch.setattr(replica.ingest.cadence, "interval_for", lambda run_id: 60)

    def beat(rank):
        return replica.ingest.heartbeat("run", Sender("job", 1.0, rank)).result(60)

    def is_unwritten():
        beat(0), beat(1)
        before = replica.read("run").last_seen
        beat(0), beat(1)
        return replica.read("run").last_seen == before

    wait_for(is_unwritten, "the news of the launch to pass")
    replica.db.write(lambda tx: events.request(tx, runs.lock(tx, "run"), "stop", "ann", "", time.time()))
    [asked] = wait_for(lambda: beat(1).requests, "the request", timeout=20)
    assert (asked.action, [one.id for one in beat(0).requests]) == ("stop", [asked.id])
