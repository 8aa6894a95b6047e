"""A page is owed until a channel has accepted it or a person has dismissed it."""

import pytest

from stepwatch_server.alerts import channels
from stepwatch_server.store import retention, runs
from tests.alerts.desk import HOUR, POSTGRES_ONLY_WHEN_LONG, finding

pytestmark = POSTGRES_ONLY_WHEN_LONG


def crash(desk):
    desk.change_run(status="failed")
    desk.record(finding("run_failed", metric=None))


def remove(desk, channel):
    desk.db.write(lambda tx: channels.remove(tx, channel.id, desk.now))


def test_a_crash_during_a_silence_is_sent_when_it_ends_however_long_it_was(desk, pager):
    desk.silence(duration=48 * HOUR, run="a")
    crash(desk)
    desk.wait(47 * HOUR, heard_from=False)
    assert (desk.events(pager), desk.owed(), desk.page_states()) == ([], 1, ["silenced"])
    desk.wait(2 * HOUR, heard_from=False)
    assert (desk.events(pager), desk.owed(), desk.page_states()) == (["firing"], 0, ["accepted"])
    desk.wait(2 * HOUR, heard_from=False)
    assert desk.events(pager) == []


@pytest.mark.parametrize("answer", ["dismiss", "acknowledge", "recover"])
def test_what_is_dealt_with_during_a_silence_is_never_sent(desk, pager, answer):
    desk.silence(run="a")
    desk.record(finding())
    desk.record(finding(resolved_step=200)) if answer == "recover" else getattr(desk, answer)()
    desk.wait(1)
    assert desk.owed() == 0
    desk.wait(2 * HOUR)
    desk.record(finding(resolved_step=200))
    assert desk.events(pager) == []


def test_a_dismissed_page_brings_no_reminder_and_no_resolution(desk, pager):
    other = desk.channel()
    desk.record(finding())
    desk.dismiss(pager)
    assert desk.page_states() == ["dismissed", "waiting"]
    desk.wait(2 * HOUR)
    desk.record(finding(resolved_step=200))
    assert (desk.events(pager), desk.events(other)) == ([], ["firing", "resolved"])
    assert desk.page_states() == ["dismissed", "accepted"]


def test_dismissing_a_page_takes_its_waiting_resolution_along(desk, pager):
    desk.record(finding(resolved_step=200))
    desk.dismiss()
    assert (desk.depth(), desk.owed()) == (0, 0)


def test_a_channel_that_accepted_a_warning_hears_its_end_though_the_escalation_was_dismissed(desk):
    chatty = desk.channel(min_severity="warning")
    desk.record(finding(severity="warning"))
    assert desk.events(chatty) == ["firing"]
    desk.record(finding())
    desk.record(finding(resolved_step=200))
    desk.dismiss()
    assert desk.events(chatty) == ["resolved"]


def test_a_dismissed_warning_pages_when_it_turns_critical(desk):
    chatty = desk.channel(min_severity="warning")
    desk.record(finding(severity="warning"))
    desk.dismiss()
    desk.record(finding())
    assert desk.events(chatty) == ["firing"]


@pytest.mark.parametrize("is_over", [False, True])
def test_a_deleted_channels_debt_goes_to_its_replacement(desk, pager, is_over):
    desk.record(finding(resolved_step=200 if is_over else None))
    desk.change_run(status="failed")
    remove(desk, pager)
    elsewhere = desk.channel(projects=["vision"])
    desk.wait(24 * HOUR, heard_from=False)
    assert (desk.owed(), desk.page_states()) == (1, ["no_channel"])

    heir = desk.channel()
    for _ in range(3):
        desk.wait(1, heard_from=False)
    assert desk.events(heir) == (["firing", "resolved"] if is_over else ["firing"])
    assert (desk.events(elsewhere), desk.owed()) == ([], 0)


def test_a_deleted_channels_debt_is_paid_if_another_has_accepted_the_page(desk, pager):
    dead = desk.channel()
    crash(desk)
    assert desk.events(pager) == ["firing"]
    remove(desk, dead)
    desk.wait(1)
    assert (desk.events(pager), desk.owed()) == ([], 0)


def test_a_silenced_crash_stays_owed_when_its_channel_is_deleted(desk, pager):
    desk.silence(run="a")
    crash(desk)
    remove(desk, pager)
    desk.wait(2 * HOUR, heard_from=False)
    assert desk.page_states() == ["no_channel"]
    desk.dismiss()
    desk.wait(1)
    assert desk.owed() == 0


def test_a_channel_that_is_routed_elsewhere_hands_its_debt_on(desk, pager):
    crash(desk)
    desk.db.write(lambda tx: channels.edit(tx, pager.id, desk.now, name="renamed"))
    assert desk.page_states() == ["waiting"]
    desk.db.write(lambda tx: channels.edit(tx, pager.id, desk.now, projects=["vision"]))
    desk.wait(1)
    assert (desk.events(pager), desk.page_states()) == ([], ["no_channel"])
    desk.db.write(lambda tx: channels.edit(tx, pager.id, desk.now, projects=[]))
    desk.wait(1)
    assert desk.events(pager) == ["firing"]


def test_a_channel_that_is_down_collects_no_reminders(desk, pager):
    desk.record(finding())
    for _ in range(3):
        desk.wait(HOUR + 1)
    assert desk.events(pager) == ["firing"]
    desk.wait(1)
    assert desk.events(pager) == []


def test_with_no_channel_nothing_is_owed(desk):
    crash(desk)
    desk.wait(1)
    assert (desk.owed(), desk.page_states()) == (0, [])


def test_retention_spares_a_run_that_owes_a_page(desk, pager):
    crash(desk)
    assert retention.prune(desk.db, desk.now + HOUR) == []
    desk.events(pager)
    assert [run.id for run in retention.prune(desk.db, desk.now + HOUR)] == ["a"]
    with desk.db.read() as reader:
        assert runs.find(reader, "a") is None
