import pytest

from stepwatch_server.store import silences
from tests.alerts.desk import HOUR, finding


def test_channels_are_routed_by_project_and_severity(desk):
    ours = desk.channel(projects=["rl", "sft"])
    theirs = desk.channel(projects=["vision"], min_severity="info")
    chatty = desk.channel(min_severity="warning")
    for severity in ("info", "warning", "critical"):
        desk.change_run(severity, project="rl")
        desk.record(finding(severity=severity), run=severity)
    heard = [[notice.run for notice in desk.notices(channel)] for channel in (ours, theirs, chatty)]
    assert heard == [["critical"], [], ["warning", "critical"]]


@pytest.mark.parametrize("source", ["import", "demo"])
def test_imports_and_demos_raise_alerts_and_notify_nobody(desk, pager, source):
    desk.change_run(source=source)
    desk.record(finding())
    desk.wait(2 * HOUR)
    desk.record(finding(resolved_step=200))
    assert (len(desk.alerts()), desk.events(pager)) == (1, [])


def test_reminders_repeat_until_acknowledged(desk, pager):
    desk.record(finding())
    assert desk.events(pager) == ["firing"]
    for seconds, events in ((HOUR - 1, []), (2, ["reminder"]), (2, []), (HOUR, ["reminder"])):
        desk.wait(seconds)
        assert desk.events(pager) == events
    desk.acknowledge("ada")
    assert desk.acknowledge("bob").acknowledged_by == "ada"
    desk.wait(2 * HOUR)
    assert desk.events(pager) == []


def test_a_warning_brings_no_reminder(desk):
    chatty = desk.channel(min_severity="warning")
    desk.record(finding(severity="warning"))
    desk.wait(2 * HOUR)
    assert desk.events(chatty) == ["firing"]


def test_a_run_that_ends_stops_reminders_but_its_alert_stays(desk, pager):
    desk.record(finding())
    desk.change_run(status="finished")
    desk.wait(2 * HOUR)
    assert desk.events(pager) == ["firing"]
    assert desk.alerts()[0].is_firing


def test_a_run_that_is_never_heard_from_again_is_not_reminded_of_for_ever(desk, pager):
    desk.record(finding())
    heard = desk.events(pager)
    for _ in range(8):
        desk.wait(HOUR + 1, heard_from=False)
        heard += desk.events(pager)
    assert heard == ["firing", "reminder", "reminder", "reminder"]
    assert desk.alerts()[0].is_firing


def test_a_silence_covers_only_what_matches_all_its_parts(desk, pager):
    desk.silence(run="by-run")
    desk.silence(project="muted")
    desk.silence(project="default", rule="noisy")
    desk.change_run("by-project", project="muted")
    desk.change_run("other-project", project="other")
    for run in ("by-run", "by-project", "other-rule"):
        desk.record(finding(), run=run)
    for run in ("by-rule", "other-project"):
        desk.record(finding("noisy"), run=run)
    assert [notice.run for notice in desk.notices(pager)] == ["other-rule", "other-project"]
    assert len(desk.alerts()) == 5


def test_a_silenced_rule_does_not_mute_the_rest_of_its_incident(desk, pager):
    desk.silence(rule="divergence")
    desk.record(finding())
    desk.record(finding("nonfinite", 101))
    [page] = desk.notices(pager)
    assert [found.rule for found in page.findings] == ["nonfinite"]


def test_what_still_fires_is_sent_when_the_silence_expires_or_is_deleted(desk, pager):
    desk.silence(duration=60, run="a")
    lasting = desk.silence(run="b")
    desk.record(finding())
    desk.record(finding(), run="b")
    desk.wait(59)
    assert desk.events(pager) == []
    desk.wait(2)
    assert [notice.run for notice in desk.notices(pager)] == ["a"]
    desk.db.write(lambda tx: silences.remove(tx, lasting.id))
    desk.wait(1)
    assert [notice.run for notice in desk.notices(pager)] == ["b"]


def test_only_a_channel_that_was_paged_hears_of_the_resolution(desk, pager):
    desk.record(finding(), run="paged")
    desk.silence(project="default")
    desk.record(finding(), run="muted")
    for run in ("paged", "muted"):
        desk.record(finding(resolved_step=110), run=run)
    assert [(notice.run, notice.event) for notice in desk.notices(pager)] == [
        ("paged", "firing"),
        ("paged", "resolved"),
    ]


def test_a_new_channel_hears_of_open_incidents_on_live_runs_only(desk):
    desk.record(finding())
    desk.record(finding(), run="over")
    desk.change_run("over", status="failed")
    late = desk.channel()
    desk.wait(1)
    assert [notice.run for notice in desk.notices(late)] == ["a"]
