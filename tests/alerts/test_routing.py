"""Whose runs a channel hears of, and when a second channel does."""

import json

from stepwatch_server.alerts.kinds import slack
from stepwatch_server.store import owners, runs
from tests.alerts.desk import HOUR, POSTGRES_ONLY_WHEN_LONG, finding

pytestmark = POSTGRES_ONLY_WHEN_LONG


def test_channels_are_routed_by_owner_and_tag(desk):
    adas, big, both = (
        desk.channel(**routing)
        for routing in ({"owners": ["ada"]}, {"tags": ["big", "prod"]}, {"owners": ["ada"], "tags": ["big"]})
    )
    for run, owner, tags in (
        ("1", "ada", []),
        ("2", "bob", ["prod"]),
        ("3", "ada", ["big"]),
        ("4", None, ["x"]),
    ):
        desk.change_run(run, owner=owner)
        desk.on_run(lambda tx, locked, tags=tags: runs.change_details(tx, locked, tags=tags), run)
        desk.record(finding(), run=run)
    heard = ["".join(notice.run for notice in desk.notices(channel)) for channel in (adas, big, both)]
    assert heard == ["13", "23", "3"]


def test_a_page_mentions_its_runs_owner_and_a_resolution_nobody(desk, pager):
    desk.db.write(lambda tx: owners.save(tx, "ada", "U0ADA"))
    desk.change_run(owner="ada")
    desk.change_run("b", owner="<@U0BOB>")
    desk.record(finding(resolved_step=200))
    desk.record(finding(), run="b")
    notices = desk.notices(pager)
    page, resolution, unknown = (json.dumps(slack.message(notice, "http://x")) for notice in notices)
    assert '"type": "mrkdwn", "text": "<@U0ADA>"' in page
    assert "<@" not in resolution + unknown
    assert json.dumps(slack.digest(notices * 2, "http://x")).count("<@U0ADA>") == 1


def test_a_second_channel_hears_of_a_crash_that_nobody_acknowledges(desk, pager):
    second, third = desk.channel(escalate_after=900), desk.channel(escalate_after=6 * HOUR)
    desk.change_run(status="failed")
    desk.record(finding("run_failed", metric=None))
    desk.wait(899, heard_from=False)
    assert (desk.events(pager), desk.events(second), desk.owed()) == (["firing"], [], 0)
    desk.wait(2, heard_from=False)
    [page] = desk.notices(second)
    assert (page.event, page.is_unanswered, round(desk.now - page.time)) == ("firing", True, 901)
    assert desk.events(third) == []
    desk.wait(6 * HOUR, heard_from=False)
    assert [desk.events(channel) for channel in (pager, second, third)] == [[], [], ["firing"]]


def test_a_second_channel_hears_nothing_of_what_is_answered_or_over(desk, pager):
    second = desk.channel(escalate_after=900)
    desk.record(finding())
    desk.acknowledge()
    desk.record(finding(resolved_step=200), run="b")
    desk.wait(HOUR)
    desk.record(finding(resolved_step=200))
    assert desk.events(second) == []


def test_the_wait_for_a_second_channel_starts_with_the_first_page(desk, pager):
    second = desk.channel(escalate_after=900)
    desk.record(finding(severity="warning"))
    desk.wait(HOUR)
    desk.silence(run="a")
    desk.record(finding())
    desk.wait(HOUR + 1)
    desk.wait(899)
    assert (desk.events(pager), desk.events(second)) == (["firing"], [])
    desk.wait(2)
    assert desk.events(second) == ["firing"]
