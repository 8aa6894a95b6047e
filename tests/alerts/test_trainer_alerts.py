"""Alerts that a trainer raises itself, and the notice that a run has finished."""

import pytest

from stepwatch_server.alerts import finishes
from stepwatch_server.store.outbox import Finish, Notice
from tests.alerts.desk import finding
from tests.alerts.project import broken, healthy
from tests.support.waiting import wait_for

FIRST = {"launch": "first", "launch_time": 1}


def say(project, run_id, text, status=200, **fields):
    project.call("POST", f"/runs/{run_id}/events", {"kind": "alert", "text": text, **fields}, status)


def firing(project):
    return [(one["severity"], one["title"]) for one in project.listed("incidents", state="firing")][::-1]


def test_each_alert_pages_once_and_hides_no_other_failure(project, slack):
    project.channel(slack.url)
    run_id = project.run(name="graded")
    project.server.log(run_id, healthy(0, 50), **FIRST)
    for seconds in (31, 32.5):
        say(project, run_id, f"<!channel> Grader took {seconds} s")
    assert project.server.get(f"/runs/{run_id}")["health"] == "warning"
    for _ in range(3):
        say(project, run_id, "<!channel> Grader took 600 s\nIts queue is full", severity="critical")
    say(project, run_id, "Disk is full", severity="critical")
    project.server.log(run_id, broken(50, 80), **FIRST)

    first, second, _ = (message["text"] for message in slack.wait_for(3))
    assert "&lt;!channel&gt; Grader took 600 s in graded" in first
    assert "Its queue is full" in first
    assert "Disk is full" in second
    assert [severity for severity, _ in firing(project)] == ["critical"] * 3


def test_an_alert_outlasts_a_replay_and_ends_with_its_attempt(project):
    run_id = project.run()
    project.server.log(run_id, healthy(0, 20) + healthy(30, 50), **FIRST)
    say(project, run_id, "Grader is timing out")
    project.server.log(run_id, healthy(20, 30), **FIRST)
    project.call("PATCH", f"/runs/{run_id}", {"roles": {"loss": "eval_loss"}})
    assert firing(project) == [("warning", "Grader is timing out")]

    project.server.log(run_id, healthy(40, 60), launch="second", launch_time=2)
    say(project, run_id, "From an old spool", **FIRST)
    assert [alert["ending"] for alert in project.listed("alerts")] == ["restarted"]


def test_a_closed_alert_can_return_but_not_by_a_resend_or_once_it_is_expected(project):
    run_id = project.run()

    def answer(how, body=None):
        project.call("POST", f"/incidents/{project.listed('incidents')[0]['id']}/{how}", body)

    say(project, run_id, "Slow grader", id="once")
    answer("close")
    say(project, run_id, "Slow grader", id="once")
    assert firing(project) == []
    say(project, run_id, "Slow grader")
    assert firing(project) == [("warning", "Slow grader")]
    answer("verdict", {"verdict": "expected"})
    say(project, run_id, "Slow grader")
    assert firing(project) == []
    say(project, run_id, "Slow grader", severity="critical")
    assert firing(project) == [("critical", "Slow grader")]


@pytest.mark.parametrize("each_server", ["sqlite"], indirect=True)
def test_a_flood_of_warnings_is_bounded_and_a_critical_alert_still_gets_through(project):
    run_id = project.run()
    for letters in range(1, 26):
        say(project, run_id, f"Bad sample {'x' * letters}")
    say(project, run_id, "Out of data", severity="critical")
    say(project, run_id, " \n", status=422)
    assert [severity for severity, _ in firing(project)] == ["warning"] * 20 + ["critical"]


def test_only_a_channel_that_asks_hears_that_a_run_has_finished(project, slack):
    channel = project.channel(slack.url)

    def finish(name, **fields):
        run_id = project.run(name=name, **fields)
        project.server.log(run_id, [(0, {"loss": 2.0}), (1200, {"loss": 0.25})])
        say(project, run_id, "Slow grader")
        for _ in range(2):
            project.call("PUT", f"/runs/{run_id}", {"status": "finished"})
        return run_id

    finish("unasked")
    assert project.call("PATCH", f"/channels/{channel['id']}", {"notify_finished": True})["notify_finished"]
    finish("imported", source="import")
    run_id = finish("<b>asked")
    [message] = slack.wait_for(1)
    headline, account, link = message["text"].splitlines()
    assert headline == "🏁 Finished: &lt;b&gt;asked"
    assert account.startswith("It ended at step 1,200 after ")
    assert account.endswith("Still firing: Slow grader.")
    assert link.endswith(f"/runs/{run_id}")
    wait_for(lambda: not any(one["waiting"] for one in project.server.get("/channels")["channels"]))
    assert len(slack.texts) == 1


def test_finishes_wait_behind_a_page_and_keep_to_routes_and_silences(desk):
    channel = desk.channel(notify_finished=True, owners=["ada"])
    desk.silence(run="hushed")
    desk.silence(rule="lost")
    for run, owner in (("a", "ada"), ("b", "bob"), ("hushed", "ada")):
        desk.change_run(run, owner=owner)
        desk.on_run(lambda tx, locked: finishes.tell(tx, locked, desk.now), run)
    desk.record(finding())
    assert [(type(one), one.run) for one in desk.notices(channel)] == [(Notice, "a"), (Finish, "a")]
