"""Restarts and ranks."""

import json
import time

import pytest

from tests.support.waiting import wait_for


def flat(value, steps, name="x"):
    return [(step, {name: value}) for step in steps]


def status_after(server, run_id, **report):
    reply = server.api.put(f"/runs/{run_id}", json=report)
    assert reply.is_success, reply.text
    return reply.json()["status"]


def test_a_restart_supersedes_from_its_first_step_and_keeps_the_old_points(each_server, run_id):
    server = each_server
    server.log(run_id, flat(1, range(1001)), launch="first")
    server.log(run_id, flat(2, range(500, 600)), launch="second")

    assert server.series(run_id, "x")["values"] == [1] * 500 + [2] * 100
    assert server.series(run_id, "x", attempt=1)["count"] == 1001
    assert server.get(f"/runs/{run_id}")["step"] == 599
    attempts = server.get(f"/runs/{run_id}/timeline")["attempts"]
    assert [(a["number"], a["launch"], a["first_step"]) for a in attempts] == [
        (1, "first", 0),
        (2, "second", 500),
    ]


def test_attempts_are_ordered_by_start_and_not_by_arrival(each_server, run_id):
    each_server.log(run_id, flat(2, range(5, 8)), launch="new", launch_time=2000)
    each_server.log(run_id, flat(1, range(10)), launch="old", launch_time=1000)
    assert status_after(each_server, run_id, status="failed", launch="old", launch_time=1000) == "running"
    assert each_server.series(run_id, "x")["values"] == [1] * 5 + [2] * 3


def test_supersession_is_per_metric(server, run_id):
    server.log(run_id, flat(1, range(10)), launch="training")
    server.log(run_id, flat(9, [3], name="eval/score"), launch="evaluation")
    assert server.series(run_id, "x")["count"] == 10
    assert server.get(f"/runs/{run_id}")["step"] == 9


def test_an_attempt_may_declare_that_it_supersedes_every_metric(server, run_id):
    server.log(run_id, [*flat(1, range(10)), *flat(9, [3, 8], name="eval")], launch="first")
    server.log(run_id, flat(2, [6]), launch="second", resumed_from=5)
    assert server.series(run_id, "eval")["steps"] == [3]
    assert server.series(run_id, "x")["steps"] == [0, 1, 2, 3, 4, 6]


def test_a_small_step_is_not_a_restart(server, run_id):
    server.log(run_id, [*flat(1, [4000]), *flat(2, [1000], name="eval")], launch="only")
    server.log(run_id, flat(3, [1000]))
    assert server.series(run_id, "x")["steps"] == [1000, 4000]
    assert len(server.get(f"/runs/{run_id}/timeline")["attempts"]) == 1


def test_a_series_follows_the_lowest_rank_that_logs_it(each_server, run_id):
    for rank in (7, 2):
        each_server.log(run_id, flat(rank, [1]), launch="job", rank=rank)
    each_server.log(run_id, flat(7, [1], name="only"), launch="job", rank=7)
    assert each_server.series(run_id, "x")["values"] == [2]
    assert each_server.series(run_id, "x", rank=7)["values"] == [7]
    assert each_server.series(run_id, "only")["rank"] == 7


def test_the_worst_ending_of_a_launch_stands(server, run_id):
    for rank in (0, 1):
        server.log(run_id, flat(1, [1]), launch="job", rank=rank)
    assert status_after(server, run_id, status="finished", launch="job", rank=1) == "running"
    assert status_after(server, run_id, status="failed", launch="job", rank=1) == "failed"
    assert status_after(server, run_id, status="finished", launch="job", rank=0) == "failed"
    assert status_after(server, run_id, launch="next") == "running"


def test_an_export_holds_every_attempt_and_rank(each_server, run_id):
    def exported(**params):
        return list(
            map(json.loads, each_server.api.get(f"/runs/{run_id}/export", params=params).iter_lines())
        )

    each_server.log(run_id, flat(1, [1, 2]), launch="first")
    each_server.log(run_id, flat(2, [2]), launch="second")
    each_server.log(run_id, flat(3, [2]), launch="second", rank=1)
    assert [(row["attempt"], row["rank"], row["step"], row["metrics"]["x"]) for row in exported()] == [
        (1, 0, 1, 1),
        (1, 0, 2, 1),
        (2, 0, 2, 2),
        (2, 1, 2, 3),
    ]
    assert exported(view="current") == [{"step": 1, "metrics": {"x": 1}}, {"step": 2, "metrics": {"x": 2}}]


def test_a_request_reaches_only_the_attempt_that_it_was_made_of(each_server, run_id):
    def heard(launch):
        reply = each_server.api.post(f"/runs/{run_id}/heartbeat", json={"launch": launch})
        return [(asked["action"], asked["reason"]) for asked in reply.json()["requests"]]

    assert heard("first") == []
    each_server.api.post(f"/runs/{run_id}/requests", json={"action": "stop", "reason": "diverged"})
    assert wait_for(lambda: heard("first")) == [("stop", "diverged")]
    assert heard("second") == []


def test_the_lowest_rank_describes_the_run_whatever_the_order(server, run_id):
    for rank in (2, 0, 5):
        own = {"config": {"seed": rank}, "environment": {"host": f"node{rank}", "rank": rank}}
        status_after(server, run_id, launch="job", rank=rank, **own)
    status_after(server, run_id, launch="job", rank=5, config={"phase": 2})
    run = server.get(f"/runs/{run_id}")
    assert (run["host"], run["config"]) == ("node0", {"seed": 0, "phase": 2})


def test_an_old_spool_synced_late_does_not_bring_back_its_config(server, run_id):
    def describe(launch_time, bound, **config):
        own = {"name": f"bound {bound}", "config": {"v_min": -bound, "v_max": bound, **config}}
        status_after(server, run_id, launch=f"at {launch_time}", launch_time=launch_time, **own)

    describe(2000, bound=600)
    server.log(run_id, [(step, {"q_min": -375, "q_max": 375}) for step in range(50)])
    describe(1000, bound=2, seed=1)
    server.log(run_id, [(step, {"q_min": -375, "q_max": 375}) for step in range(50, 100)])
    run = server.get(f"/runs/{run_id}")
    assert server.alerts(run_id) == []
    assert (run["name"], run["config"]) == ("bound 600", {"v_min": -600, "v_max": 600, "seed": 1})


def test_rules_follow_a_metric_whose_one_rank_changes_with_a_restart(server, run_id):
    server.log(run_id, flat(1, range(200), "loss"), launch="on 8 GPUs", rank=7)
    server.log(run_id, flat(1, range(150, 200), "loss"), launch="on 16 GPUs", rank=15)
    rising = [(200 + step, {"loss": 1.2**step}) for step in range(100)]
    server.log(run_id, rising, launch="on 16 GPUs", rank=15)
    assert ("divergence", "critical") in [(a["rule"], a["severity"]) for a in server.alerts(run_id)]


def test_ranks_that_are_stopped_because_the_lowest_was_killed_do_not_end_the_run(server, run_id):
    server.log(run_id, flat(1, [1]), launch="job")
    assert status_after(server, run_id, status="stopped", launch="job", rank=1) == "running"
    assert status_after(server, run_id, status="finished", launch="job", rank=0) == "finished"
    assert status_after(server, run_id, status="stopped", launch="job", rank=2) == "stopped"


def test_a_run_that_crashed_before_its_first_attempt_was_known_can_be_resumed(server, run_id):
    assert status_after(server, run_id, status="failed") == "failed"
    assert status_after(server, run_id, status="running", launch="again") == "running"
    assert [alert["state"] for alert in server.alerts(run_id)] == ["resolved"]


def test_a_stop_waits_for_every_rank_that_sent_heartbeats(each_server, run_id):
    for rank in range(3):
        each_server.api.post(f"/runs/{run_id}/heartbeat", json={"launch": "job", "rank": rank})
    each_server.log(run_id, flat(1, [1]), launch="job")
    endings = [(0, "stopped"), (2, "stopped"), (1, "finished")]
    seen = [
        status_after(each_server, run_id, status=status, launch="job", rank=rank) for rank, status in endings
    ]
    assert seen == ["running", "running", "stopped"]


def start_two_launches(server, run_id, ending):
    """A trainer that sends heartbeats, and a second launch that logs over its first steps and ends."""
    server.api.post(f"/runs/{run_id}/heartbeat", json={"launch": "trainer"})
    server.log(run_id, flat(1, range(10)), launch="trainer")
    server.log(run_id, flat(2, range(3)), launch="other")
    assert status_after(server, run_id, status=ending, launch="other") == ending


@pytest.mark.parametrize("ending", ["finished", "failed"])
def test_a_trainer_that_outlives_a_second_launch_is_watched_again(each_server, run_id, ending):
    server = each_server
    start_two_launches(server, run_id, ending)
    server.log(run_id, flat(1, [10]), launch="trainer")

    run = server.get(f"/runs/{run_id}")
    assert (run["status"], run["step"], run["health"]) == ("running", 10, "ok")
    assert server.series(run_id, "x")["values"] == [1] * 11
    assert server.series(run_id, "x", attempt=1)["values"] == [2] * 3
    assert status_after(server, run_id, status="failed", launch="trainer") == "failed"
    assert status_after(server, run_id, launch="resumed") == "running"


def test_a_hung_trainer_or_its_old_spool_does_not_take_the_run_back(server, run_id):
    before = time.time()
    start_two_launches(server, run_id, "finished")
    server.api.post(f"/runs/{run_id}/heartbeat", json={"launch": "trainer"})
    late = {"rows": [{"step": 10, "metrics": {"x": 1}, "time": before}], "launch": "trainer"}
    assert server.api.post(f"/runs/{run_id}/points", json=late).json()["status"] == "finished"
    assert server.series(run_id, "x")["values"] == [2] * 3


def test_more_of_an_imported_logs_first_attempt_does_not_reopen_the_run(server, run_id):
    server.log(run_id, flat(1, [0]), launch="first")
    assert status_after(server, run_id, status="finished", launch="second") == "finished"
    assert server.log(run_id, flat(1, [1]), launch="first")["status"] == "finished"


def test_an_event_from_a_rank_that_outlasts_rank_0_begins_no_attempt(server):
    run_id = f"outlasted-{time.time_ns()}"
    first, second = ({"launch": "shared", "launch_time": 1000 + rank} for rank in (0, 1))
    server.api.post(f"/runs/{run_id}/heartbeat", json=first)
    server.api.post(f"/runs/{run_id}/heartbeat", json={**second, "rank": 1})
    server.api.put(f"/runs/{run_id}", json={**first, "status": "finished"})
    server.api.post(f"/runs/{run_id}/events", json={**second, "kind": "checkpoint", "text": "/shard-1"})
    assert len(server.get(f"/runs/{run_id}/timeline")["attempts"]) == 1
