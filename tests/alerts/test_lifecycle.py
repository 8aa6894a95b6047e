import math

from msgspec.structs import replace

from stepwatch_server.store import alerts, runs
from tests.alerts.desk import finding


def test_an_episode_pages_once_and_resolves_once_however_often_it_is_recorded(desk, pager):
    desk.record(finding())
    desk.record(finding())
    assert desk.events(pager) == ["firing"]
    desk.record(finding(resolved_step=150))
    desk.record(finding(resolved_step=150))
    assert desk.events(pager) == ["resolved"]
    [alert] = desk.alerts()
    assert (alert.ending, alert.finding.resolved_step) == ("recovered", 150)
    assert desk.incidents()[0].resolved_at == desk.now


def test_an_episode_that_begins_and_ends_in_one_batch_still_pages(desk, pager):
    desk.record(finding(resolved_step=101), finding("nonfinite", resolved_step=101))
    assert desk.events(pager) == ["firing", "resolved"]


def test_symptoms_of_one_failure_share_a_page_and_the_telling_one_leads(desk, pager):
    desk.record(finding("nonfinite"), finding("kl_overflow", metric="grad_norm"))
    desk.record(finding("reward_collapse", 900, metric="reward"))
    desk.record(finding("run_failed", 901, metric=None))
    [page] = desk.notices(pager)
    assert [found.rule for found in page.findings] == ["kl_overflow", "nonfinite"]
    [incident] = desk.incidents()
    assert len(incident.alerts) == 4


def test_the_alert_that_names_a_rank_leads_its_equals_without_a_second_page(desk, pager):
    desk.record(finding("nonfinite", metric="grad_norm"))
    desk.record(finding("nonfinite", metric="loss", rank=1))
    [incident] = desk.incidents()
    assert [alert.finding.rank for alert in incident.ranked()] == [1, None]
    assert desk.events(pager) == ["firing"]


def test_an_old_warning_is_not_the_onset_of_a_new_failure(desk, pager):
    desk.record(finding("clamp", 20, "warning"))
    desk.record(finding("grad_explosion", 4900, "warning"))
    desk.record(finding("divergence", 5000))
    assert [len(incident.alerts) for incident in desk.incidents()] == [1, 2]
    assert desk.notices(pager)[0].onset_step == 4995


def test_an_early_warning_that_still_fires_shares_the_incident_that_it_foresaw(desk):
    desk.record(finding("kl_overflow", 95, "warning", metric="kl/max_log_ratio"))
    desk.record(finding("kl_overflow", 170, metric="grad_norm"))
    [incident] = desk.incidents()
    assert [alert.step for alert in incident.ranked()] == [170, 95]


def test_failures_that_do_not_overlap_are_separate_incidents_told_in_order(desk, pager):
    desk.record(finding(step=500), finding(resolved_step=110))
    assert desk.events(pager) == ["firing", "resolved", "firing"]
    assert [incident.resolved_at is None for incident in desk.incidents()] == [False, True]


def test_later_trouble_pages_again_once_the_first_is_acknowledged(desk, pager):
    desk.record(finding("bounds_mismatch"))
    desk.acknowledge()
    desk.record(finding("nonfinite", 105))
    assert desk.events(pager) == ["firing"]
    desk.record(finding("lost", 5000, metric=None))
    assert desk.events(pager) == ["firing"]


def test_escalation_reaches_each_channel_once_and_voids_the_acknowledgement(desk, pager):
    chatty = desk.channel(min_severity="warning")
    desk.record(finding(severity="warning"))
    desk.acknowledge()
    desk.record(finding(step=120, fired_step=100))
    desk.record(finding(severity="warning"))
    assert desk.events(pager) == ["firing"]
    assert desk.events(chatty) == ["firing", "escalated"]
    [incident] = desk.incidents()
    assert (incident.severity, incident.acknowledged_at, incident.alerts[0].step) == ("critical", None, 120)


def test_a_lingering_warning_does_not_hold_back_the_resolution_of_a_page(desk, pager):
    desk.record(finding(), finding("entropy", severity="warning"))
    desk.record(finding(resolved_step=130))
    assert desk.events(pager) == ["firing", "resolved"]
    [incident] = desk.incidents()
    assert (incident.severity, incident.resolved_at) == ("warning", None)
    desk.record(finding(step=900))
    assert desk.events(pager) == ["firing"]


def test_a_resolved_clock_rule_fires_again_at_the_same_step(desk, pager):
    desk.change_run(step=100)
    for _ in range(2):
        desk.record(finding("lost", metric=None))
        desk.resolve("lost", "no_progress")
    assert desk.events(pager) == ["firing", "resolved", "firing", "resolved"]
    assert [alert.finding.resolved_step for alert in desk.alerts()] == [100, 100]


def test_a_trainer_that_repeats_one_step_can_fail_twice(desk, pager):
    desk.record(finding(resolved_step=100))
    desk.record(finding())
    assert desk.events(pager) == ["firing", "resolved", "firing"]


def test_a_new_attempts_failure_is_not_a_symptom_of_the_last_attempts(desk, pager):
    desk.on_run(lambda tx, run: runs.add_attempt(tx, run, "first", 1))
    desk.record(finding("reward_collapse"))
    desk.on_run(lambda tx, run: runs.add_attempt(tx, run, "second", 2))
    desk.record(finding("nonfinite"))
    assert desk.events(pager) == ["firing", "firing"]


def test_a_page_names_the_last_checkpoint_before_the_onset(desk, pager):
    for step in (40, 80, 95, 99):
        desk.checkpoint(step)
    desk.record(finding(onset_step=95))
    assert desk.notices(pager)[0].checkpoint == (80, "ckpt-80")


def test_a_rules_action_is_requested_once_and_only_when_critical(desk):
    desk.silence(run="a")
    desk.record(finding(severity="warning", action="stop"))
    assert desk.requests() == []
    desk.record(finding(action="stop"))
    desk.record(finding(action="stop", message="reworded"))
    desk.reconcile(finding(action="stop"))
    [request] = desk.requests()
    assert (request.kind, request.author) == ("stop_request", "rule divergence")


def test_a_run_that_has_ended_is_asked_nothing(desk):
    desk.change_run(status="finished")
    desk.record(finding(action="checkpoint"))
    assert desk.requests() == []


def test_firing_gives_each_runs_worst_alert_first(desk):
    desk.record(finding("entropy", 10, "warning"), finding(), finding("spike", 50, resolved_step=51))
    desk.record(finding(), run="b")
    with desk.db.read() as reader:
        pk = runs.get(reader, "a").pk
        assert len(alerts.firing(reader)) == 2
        assert alerts.firing(reader, []) == alerts.firing(reader, range(1000, 100_000)) == {}
        [found] = alerts.firing(reader, [pk]).values()
    assert [alert.rule for alert in found] == ["divergence", "entropy"]


def test_a_finding_is_stored_whole(desk):
    odd = finding(step=2**63 - 1, evidence={"peak": math.inf}, causes=("原因",), rank=3)
    desk.record(odd)
    assert desk.alerts()[0].finding == odd


def test_deleting_a_run_takes_its_alerts_and_notices_along(desk, pager):
    desk.record(finding())
    desk.silence(run="a")
    desk.on_run(runs.remove)
    assert (desk.alerts(), desk.incidents(), desk.depth()) == ([], [], 0)


class TestReplay:
    def test_an_alert_whose_steps_shift_pages_nobody_twice(self, desk, pager):
        desk.record(finding(step=20, resolved_step=30), finding())
        before = [alert.id for alert in desk.alerts()]
        desk.notices(pager)
        desk.reconcile(finding(step=22, resolved_step=31), finding(step=104))
        desk.record(finding(step=104))
        assert desk.events(pager) == []
        assert [(alert.id, alert.step) for alert in desk.alerts()] == list(
            zip(before, [22, 104], strict=True)
        )
        desk.record(finding(step=104, resolved_step=200))
        assert desk.events(pager) == ["resolved"]

    def test_an_alert_that_is_gone_becomes_history_and_pages_if_it_recurs(self, desk, pager):
        desk.record(finding())
        desk.reconcile()
        desk.record(finding())
        assert desk.events(pager) == ["firing", "resolved", "firing"]
        assert [alert.ending for alert in desk.alerts()] == ["withdrawn", None]

    def test_episodes_already_over_are_kept_without_paging(self, desk, pager):
        over = finding(resolved_step=110, action="stop")
        desk.reconcile(over)
        desk.reconcile()
        desk.reconcile(over)
        assert (desk.events(pager), desk.requests()) == ([], [])
        assert [alert.is_firing for alert in desk.alerts()] == [False]

    def test_a_failure_that_only_the_replay_finds_pages(self, desk, pager):
        desk.reconcile(finding())
        assert desk.events(pager) == ["firing"]

    def test_the_same_failure_under_another_rule_does_not_page_again(self, desk, pager):
        desk.record(finding("nonfinite"))
        desk.reconcile(finding("kl_overflow"))
        assert desk.events(pager) == ["firing"]
        assert len(desk.incidents()) == 1

    def test_a_run_that_ended_long_ago_pages_nobody(self, desk, pager):
        desk.change_run(status="finished", last_seen=desk.now - 3600)
        desk.reconcile(finding())
        assert (len(desk.alerts()), desk.events(pager)) == (1, [])

    def test_kept_rules_are_left_alone(self, desk):
        desk.record(finding("lost", metric=None))
        desk.reconcile(keep=["lost"])
        assert desk.alerts()[0].is_firing

    def test_a_critical_alert_that_is_now_a_warning_resolves_and_can_page_again(self, desk, pager):
        critical = finding(step=120, fired_step=100)
        desk.record(critical)
        desk.reconcile(replace(critical, severity="warning", step=100))
        assert desk.events(pager) == ["firing", "resolved"]
        desk.record(critical)
        assert desk.events(pager) == ["firing"]
