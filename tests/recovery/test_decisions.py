"""What the server tells wrappers, trainers and people."""

import pytest

from tests.alerts.project import Project, broken, healthy
from tests.recovery.nodes import Node
from tests.support.client import ask, events
from tests.support.server import new_id
from tests.support.waiting import wait_for

HOT = {"type": "threshold", "metric": "heat", "above": 90}


def heat(first, last, value):
    return [(step, {"heat": value}) for step in range(first, last)]


def test_nodes_get_one_decision_and_a_webhook_gets_the_cost(each_server, slack):
    project = Project(each_server)
    project.channel(slack.url, kind="webhook")
    first = Node(project)
    second = Node(project, first.run, rank=1)
    [request] = first.fail()
    assert (request["action"], request["broken"]) == ("stop", True)
    assert first.recoveries("state", "request") == [("stopping", "seen")]
    assert first.end()["order"] == "wait"
    assert second.check_in()["order"] == "stop"
    orders = second.end(missing=["/0-30"])
    assert (orders["order"], orders["checkpoints"], orders["onset"]) == ("relaunch", ["/0-20"], 35)
    assert first.end() == orders

    first.launch(), second.launch()
    assert first.log(healthy(21, 50)) == []
    assert (first.recoveries("state", "request"), slack.requests) == ([("on_trial", "done")], [])
    first.log(healthy(50, 70))
    [event] = wait_for(lambda: slack.requests)[0].json["events"]
    assert (event["event"], event["recovery"]["state"]) == ("resolved", "worked")
    assert (event["recovery"]["checkpoint"], event["recovery"]["steps_lost"]) == (
        {"step": 20, "path": "/0-20"},
        29,
    )
    project.call("DELETE", f"/runs/{first.run}", status=204)
    project.clean_up()


def test_a_node_that_is_slow_to_relaunch_is_not_taken_for_a_second_job(project):
    quick = Node(project)
    slow = Node(project, quick.run, rank=1)
    quick.beat(), slow.beat()
    quick.fail()
    slow.end()
    assert quick.end()["order"] == "relaunch"
    quick.launch()
    quick.beat()

    assert not slow.beat().get("warnings")
    [incident] = project.listed("incidents", run=quick.run)
    assert not incident["owed"]
    assert [alert["rule"] for alert in project.listed("alerts", run=quick.run)] == ["nonfinite"]


def test_with_no_good_checkpoint_left_it_gives_up_and_pages(project, slack):
    node = Node(project)
    node.fail()
    orders = node.end(missing=["/0-10", "/0-20", "/0-30"])
    assert (orders["order"], orders["reason"]) == ("exit", "no good checkpoint is left on disk")
    assert "Recovery gave up: no good checkpoint is left on disk." in slack.wait_for(1)[0]["text"]
    assert node.recoveries("state", "request") == [("gave_up", "expired")]


def test_a_failure_before_any_checkpoint_only_pages(project, slack):
    node = Node(project)
    assert project.server.log(node.run, healthy(1, 35) + broken(35, 50))["requests"] == []
    assert "Critical" in slack.wait_for(1)[0]["text"]
    assert "no checkpoint from before the onset" in node.answer("rollback", 409)["detail"]


def test_a_fault_of_the_setup_only_pages_unless_it_is_asked_for(project, slack):
    config = {"v_min": -10, "v_max": 10, "gamma": 0.99}
    rows = [
        (step, {"q_mean": min(step / 10, 9.9), "episode_return": 5 * step, "episode_length": 100})
        for step in range(1, 300)
    ]
    usual, asking = (
        Node(project, project.run(config=config), rules=rules) for rules in ([], ["bounds_mismatch"])
    )
    assert (usual.log(rows), len(asking.log(rows))) == ([], 1)
    assert project.listed("alerts", run=usual.run, severity="critical")[0]["rule"] == "bounds_mismatch"
    assert usual.run in slack.wait_for(1)[0]["text"]


def test_a_person_rolls_back_what_no_rule_would_and_uses_no_try(project, slack):
    project.rule(new_id(), when=HOT, severity="critical")
    node = Node(project, tries=1)
    assert node.log(heat(1, 25, 20) + heat(25, 40, 95)) == []
    slack.wait_for(1)
    assert node.answer("rollback")["recovery"] == "stopping"
    assert node.recoveries("request") == [("asked",)]
    assert "being stopped already" in node.answer("rollback", 409)["detail"]
    assert node.end()["checkpoints"] == ["/0-20"]
    node.launch()
    node.log(heat(21, 70, 20))
    assert "Recovered" in slack.wait_for(2)[1]["text"]
    node.log(healthy(70, 95) + broken(95, 110))
    assert node.end()["checkpoints"] == ["/1-90"]


def test_a_job_without_the_wrapper_cannot_be_rolled_back(project):
    [incident] = project.listed("incidents", run=project.failed_run())
    assert "--recover" in project.call("POST", f"/incidents/{incident['id']}/rollback", status=409)["detail"]


@pytest.mark.parametrize("has_stopped", [False, True])
def test_a_false_alarm_cancels_the_roll_back(project, has_stopped):
    node = Node(project)
    node.fail()
    node.answer("verdict", verdict="false_alarm")
    assert node.recoveries("state", "request") == [("cancelled", "expired")]
    if has_stopped:  # too late for the trainer, which then loses as little as it can
        orders = node.end()
        assert (orders["order"], orders["checkpoints"], orders["onset"]) == ("relaunch", ["/0-40"], None)
    else:
        assert (node.check_in()["order"], node.log(healthy(50, 55))) == ("carry_on", [])
        ask(project.server, node.run, "stop")
        assert node.end()["order"] == "exit"


def test_a_persons_stop_outranks_a_roll_back(project, slack):
    node = Node(project)
    node.fail()
    ask(project.server, node.run, "stop")
    assert node.end()["order"] == "exit"
    assert "stopped the job" in slack.wait_for(1)[0]["text"]


def test_a_crash_that_overtakes_its_points_still_goes_back_to_their_onset(project):
    node = Node(project)
    node.log(healthy(1, 25))
    project.call("PUT", f"/runs/{node.run}", {"launch": "launch-0", "status": "failed"})
    node.log(healthy(25, 35) + broken(35, 50))
    orders = node.end("failed")
    assert (orders["checkpoints"], orders["onset"]) == (["/0-30"], 35)


def test_a_broken_metric_that_the_new_attempt_has_yet_to_log_does_not_spoil_the_recovery(project, slack):
    project.rule(name := new_id(), when=HOT, severity="critical")
    node = Node(project, rules=[name])
    node.log(healthy(1, 35) + heat(35, 50, 95))
    assert node.end()["checkpoints"] == ["/0-30"]
    node.launch()
    node.log(healthy(31, 70))
    assert "Recovered" in slack.wait_for(1)[0]["text"]
    assert {alert["ending"] for alert in project.listed("alerts")} == {"restarted"}


def test_a_restart_by_the_launcher_inside_does_not_end_the_trial(project, slack):
    node, other = Node(project), Node(project)
    for each in (node, other):
        each.fail(), each.end(), each.launch()
    project.server.log(node.run, healthy(31, 40), launch="restarted")
    other.log(healthy(31, 70))
    slack.wait_for(1)  # so the trials have been looked at
    node.check_in(launch="restarted")
    project.server.log(node.run, healthy(40, 70), launch="restarted")
    assert f"Recovered: Non-finite values in {node.run}" in slack.wait_for(2)[1]["text"]


@pytest.mark.long
def test_a_relaunch_that_never_moves_pages(project, slack):
    project.rule("no_progress", when={"critical_seconds": 2})
    node = Node(project)
    node.log(healthy(1, 25))
    project.call("PUT", f"/runs/{node.run}", {"launch": "launch-0", "status": "failed"})
    assert node.end("failed")["order"] == "relaunch"
    node.launch()
    project.call("POST", f"/runs/{node.run}/heartbeat", {"launch": "launch-1"})
    assert "Critical: No progress" in slack.wait_for(1)[0]["text"]
    assert (node.check_in()["order"], node.recoveries("state")) == ("carry_on", [("expired",)])


@pytest.mark.long
def test_the_page_that_was_held_back_goes_out_when_the_wrapper_dies(start_server, slack):
    project = Project(start_server("--lost-after", 2))
    project.channel(slack.url)
    node = Node(project)
    project.call("POST", f"/runs/{node.run}/heartbeat", {"launch": "launch-0"})
    node.fail()
    assert "Recovery gave up: the job did not stop" in slack.wait_for(1)[0]["text"]


def test_requests_are_asked_seen_and_then_done_or_expired(project):
    server, run = project.server, project.run()

    def states():
        return [
            event["state"]
            for kind in ("checkpoint", "stop")
            for event in events(server, run, f"{kind}_request")
        ]

    server.log(run, healthy(0, 5))
    ask(server, run, "checkpoint"), ask(server, run, "stop")
    assert states() == ["asked", "asked"]
    assert [one["broken"] for one in server.log(run, healthy(5, 9))["requests"]] == [False, False]
    assert states() == ["seen", "seen"]
    project.call("POST", f"/runs/{run}/events", {"kind": "checkpoint", "text": "/saved"})
    project.call("PUT", f"/runs/{run}", {"status": "finished"})
    assert states() == ["done", "expired"]
