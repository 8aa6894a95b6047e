"""Rules on ingest: the same alerts however the points arrive, and a clock for runs that fall silent."""

import math
import random
import time

import pytest

from stepwatch_server.ingest.judging import INLINE_REPLAY_POINTS
from tests.support.server import new_id
from tests.support.slack import Slack
from tests.support.waiting import wait_for


def diverging(steps, onset, filler=0):
    rng = random.Random(0)
    extra = {f"extra{index}": 0.0 for index in range(filler)}
    growth = (1.2 ** min(max(step - onset, 0), 200) for step in range(steps))
    return [(step, {"loss": scale * rng.uniform(0.9, 1.1), **extra}) for step, scale in enumerate(growth)]


def gist(alerts, state=None):
    wanted = [alert for alert in alerts if state in (None, alert["state"])]
    return sorted((alert["rule"], alert["severity"], alert["step"], alert["onset_step"]) for alert in wanted)


def firing_rules(server, run_id):
    return {rule for rule, *_ in gist(server.alerts(run_id), "firing")}


def status(server, run_id):
    return server.get(f"/runs/{run_id}")["status"]


def test_neither_batching_nor_sealing_nor_a_kill_changes_the_alerts(start_server, database_url):
    server = start_server(db=database_url)
    rows = diverging(400, onset=330)
    server.log("whole", rows)
    for index, row in enumerate(rows):
        server.log("dripped", [row])
        if index == 335:
            server.kill()
            server.start()
    assert ("divergence", "critical") in [found[:2] for found in gist(server.alerts("whole"))]
    assert gist(server.alerts("dripped")) == gist(server.alerts("whole"))


@pytest.mark.parametrize("filler", [0, INLINE_REPLAY_POINTS // 200], ids=["short", "long"])
def test_batches_out_of_order_end_in_the_same_alerts(each_server, filler):
    ordered, shuffled = new_id(), new_id()
    rows = diverging(400, onset=300, filler=filler)
    each_server.log(ordered, rows)
    for start in (0, 200, 100, 350, 300):
        each_server.log(shuffled, rows[start : start + (50 if start >= 300 else 100)])
    expected = gist(each_server.alerts(ordered), "firing")
    assert expected
    wait_for(lambda: gist(each_server.alerts(shuffled), "firing") == expected, "the replay")


@pytest.mark.parametrize("filler", [0, INLINE_REPLAY_POINTS // 200], ids=["short", "long"])
def test_a_rollback_resolves_the_alert_and_rewinds_the_baseline(each_server, run_id, filler):
    each_server.log(run_id, diverging(400, onset=300, filler=filler), launch="first")
    assert "divergence" in firing_rules(each_server, run_id)
    again = diverging(400, onset=350)
    each_server.log(run_id, again[250:340], launch="second")
    wait_for(lambda: not firing_rules(each_server, run_id), "the alert to resolve")
    each_server.log(run_id, again[340:], launch="second")
    wait_for(lambda: "divergence" in firing_rules(each_server, run_id), "the second failure")


def test_a_nan_on_one_rank_names_it(each_server, run_id):
    for rank in range(4):
        rows = [(step, {"loss": math.nan if rank == 3 and step >= 20 else 1.0}) for step in range(40)]
        each_server.log(run_id, rows, launch="job", rank=rank)
    assert [(alert["severity"], alert["rank"]) for alert in each_server.alerts(run_id)] == [("critical", 3)]


def test_bounds_given_after_the_points_apply_to_them_and_new_bounds_from_then_on(server, run_id):
    def rows(steps):
        return [(step, {"q_min": -375, "q_max": 375}) for step in steps]

    server.log(run_id, rows(range(50)))
    server.api.put(f"/runs/{run_id}", json={"config": {"v_min": -2, "v_max": 2}})
    [alert] = server.alerts(run_id)
    assert (alert["rule"], "0.53%" in alert["message"]) == ("bounds_mismatch", True)

    server.api.put(f"/runs/{run_id}", json={"config": {"v_min": -600, "v_max": 600}})
    server.log(run_id, rows(range(50, 150)))
    [after] = server.alerts(run_id)
    assert (after["id"], after["state"], after["resolved_step"] >= 50) == (alert["id"], "resolved", True)


def test_a_role_edit_judges_the_run_again(server, run_id):
    server.log(run_id, [(step, {"zork": row["loss"]}) for step, row in diverging(200, onset=100)])
    assert not firing_rules(server, run_id)
    server.api.patch(f"/runs/{run_id}", json={"roles": {"zork": "loss"}})
    assert "divergence" in firing_rules(server, run_id)
    watchers = {watcher["rule"]: watcher for watcher in server.get(f"/runs/{run_id}/watchers")["watchers"]}
    assert (watchers["divergence"]["state"], watchers["divergence"]["metrics"]) == ("firing", ["zork"])


def test_a_crash_is_critical_until_the_next_attempt(server, run_id):
    server.api.put(f"/runs/{run_id}", json={"launch": "a", "status": "failed", "status_reason": "CUDA OOM"})
    [alert] = server.alerts(run_id)
    assert (alert["rule"], alert["severity"], "CUDA OOM" in alert["message"]) == (
        "run_failed",
        "critical",
        True,
    )
    server.api.put(f"/runs/{run_id}", json={"launch": "b"})
    assert not firing_rules(server, run_id)


def test_only_a_run_that_sent_heartbeats_turns_lost_and_it_can_come_back(start_server, database_url):
    with Slack() as slack:
        server = start_server("--lost-after", 1, db=database_url, STEPWATCH_SLACK_WEBHOOK=slack.url)
        server.log("curl", [(1, {"x": 1})])
        server.log("trainer", [(1, {"x": 1})])
        last_words = time.time()
        server.api.post("/runs/trainer/heartbeat")
        slack.wait_for(1)
        assert (status(server, "trainer"), firing_rules(server, "trainer")) == ("lost", {"lost"})
        assert (status(server, "curl"), server.alerts("curl")) == ("running", [])

        spooled = {"rows": [{"step": 2, "time": last_words, "metrics": {"x": 1}}]}
        assert server.api.post("/runs/trainer/points", json=spooled).json()["status"] == "lost"
        assert server.log("trainer", [(3, {"x": 1})])["status"] == "running"
        assert server.alerts("trainer")[-1]["state"] == "resolved"


def test_the_servers_own_downtime_does_not_count_as_silence(start_server):
    server = start_server("--lost-after", 3)
    server.api.post("/runs/a/heartbeat")
    server.kill()
    silent_since = time.time()
    wait_for(lambda: time.time() > silent_since + 3, "the limit to pass")
    restarted = time.time()
    server.start()
    [alert] = wait_for(lambda: server.alerts("a"), "the run to be lost")
    assert alert["fired_at"] >= restarted + 3


def test_a_hang_before_the_first_step_warns_until_steps_come(start_server, tmp_path):
    (tmp_path / "rules.yaml").write_text("rules: {no_progress: {when: {critical_seconds: 0.2}}}")
    server = start_server("--rules", tmp_path / "rules.yaml")
    server.api.post("/runs/a/heartbeat")
    [alert] = wait_for(lambda: server.alerts("a"), "the warning")
    assert (alert["rule"], alert["severity"]) == ("no_progress", "warning")
    for step in range(2):
        server.log("a", [(step, {"x": 1})])
    wait_for(lambda: server.alerts("a")[-1]["state"] == "resolved", "the warning to end")


@pytest.mark.parametrize("order", [(0, 3), (3, 0)])
def test_another_ranks_nan_loss_leads_the_incident_and_not_the_spoilt_gradient(server, run_id, order):
    def metrics(rank, step):
        broken = {"grad_norm": math.nan} | ({"loss": math.nan} if rank == 3 else {})
        return {"loss": 0.1, "grad_norm": 0.5, "kl": 0.02, "reward": 0.5} | (broken if step >= 50 else {})

    for steps in (range(50), range(50, 60)):
        for rank in order:
            server.log(run_id, [(step, metrics(rank, step)) for step in steps], rank=rank)
    [incident] = server.get("/incidents", run=run_id)["incidents"]
    lead = incident["alerts"][0]
    assert (lead["rule"], lead["metric"], lead["rank"]) == ("nonfinite", "loss", 3)
