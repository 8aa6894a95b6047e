"""A job that fails again after each restart is one incident, and does not page each time."""

import json

from stepwatch_server.alerts import lifecycle
from stepwatch_server.alerts.grouping import LOOP_SECONDS
from stepwatch_server.store import runs
from tests.alerts.desk import HOUR, finding
from tests.support.waiting import wait_for


def relaunch(desk):
    desk.now += 60
    desk.on_run(lambda tx, run: runs.add_attempt(tx, run, f"at {desk.now}", desk.now))
    desk.change_run(status="running", last_seen=desk.now)
    desk.resolve("run_failed", "lost")


def crash(desk, rule="run_failed"):
    relaunch(desk)
    desk.change_run(status="failed")
    desk.record(finding(rule, metric=None))


def test_fifty_crashes_are_one_incident_that_counts_them_and_quotes_the_last(project, slack):
    project.channel(slack.url)
    run = project.run()
    for attempt in range(1, 51):
        project.server.log(run, [(step, {"loss": 1.0}) for step in range(5)], launch=f"launch-{attempt}")
        output = (
            "".join(f"line {line} <&>\n" for line in range(200)) + f"<!channel> OOM in attempt {attempt}\n"
        )
        ending = {"status": "failed", "exit_code": 1, "output_tail": output, "launch": f"launch-{attempt}"}
        project.call("PUT", f"/runs/{run}", ending)
    wait_for(lambda: not project.listed("incidents")[0]["owed"], "the pages")

    [incident] = project.listed("incidents")
    assert (incident["attempts"], incident["state"], incident["alerts"][0]["attempt"]) == (50, "firing", 50)
    assert incident["output"].endswith("line 199 <&>\n<!channel> OOM in attempt 50")
    first, resolved, again = slack.messages
    assert ("Resolved" in resolved["text"], "(2 attempts)" in again["text"]) == (True, True)
    [quote] = [block["text"] for block in first["blocks"] if "end of its output" in str(block)]
    assert quote["type"] == "plain_text"
    assert quote["text"].endswith("line 199 &lt;&amp;&gt;\n&lt;!channel&gt; OOM in attempt 1")
    assert "<!channel>" not in json.dumps(first)
    assert "OOM" not in json.dumps(resolved)


def test_a_loop_is_resolved_only_once_an_attempt_has_lasted(desk, pager):
    for rule in ("run_failed", "lost", "run_failed"):
        crash(desk, rule)
    relaunch(desk)
    desk.wait(LOOP_SECONDS - 1)
    assert desk.events(pager) == ["firing", "resolved", "firing"]
    desk.wait(2)
    assert desk.events(pager) == ["resolved"]
    desk.record(finding("run_failed", metric=None))
    assert desk.events(pager) == ["firing"]
    assert [incident.attempts for incident in desk.incidents()] == [3, 1]


def test_a_loop_that_finishes_is_resolved_at_once(desk, pager):
    crash(desk)
    crash(desk)
    relaunch(desk)
    desk.change_run(status="finished")
    desk.wait(1)
    assert desk.events(pager) == ["firing", "resolved", "firing", "resolved"]


def test_an_acknowledgement_does_not_cover_later_attempts(desk, pager):
    crash(desk)
    desk.acknowledge()
    crash(desk)
    assert desk.events(pager) == ["firing", "resolved", "firing"]
    desk.acknowledge()
    crash(desk)
    desk.wait(HOUR / 2, heard_from=False)
    assert desk.events(pager) == []
    desk.wait(HOUR / 2, heard_from=False)
    [reminder] = desk.notices(pager)
    assert (reminder.event, reminder.attempts) == ("reminder", 3)
    desk.wait(2 * HOUR, heard_from=False)
    assert desk.events(pager) == []


def test_another_failure_in_a_loop_pages_by_itself(desk, pager):
    crash(desk)
    crash(desk)
    relaunch(desk)
    desk.events(pager)
    desk.record(finding("nonfinite"))
    assert (desk.events(pager), len(desk.incidents())) == (["firing"], 2)


def test_an_abandoned_attempts_late_failure_is_no_relapse(desk, pager):
    relaunch(desk)
    crash(desk)
    relaunch(desk)
    desk.events(pager)

    def sync_old_spool(tx, run):
        oldest = runs.attempts_of(tx, run)[0]
        lifecycle.record_history(tx, run, [finding("run_failed", metric=None)], desk.now, oldest.pk)

    desk.on_run(sync_old_spool)
    desk.wait(1)
    assert (desk.events(pager), desk.owed()) == ([], 0)
