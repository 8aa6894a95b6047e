import base64
import hmac
import itertools
import json
import logging
import time
from email.utils import formatdate

import pytest

from stepwatch_server.alerts import channels, delivery, posting
from stepwatch_server.alerts.notifier import Notifier
from stepwatch_server.errors import InvalidInput
from stepwatch_server.settings import ServerSettings
from stepwatch_server.store import channels as stored_channels
from stepwatch_server.store import outbox
from stepwatch_server.store.database import Database
from tests.alerts.desk import finding
from tests.support.slack import Slack
from tests.support.waiting import wait_for


@pytest.fixture
def notify(desk):
    """Starts a notifier."""
    started = []

    def start(db=desk.db, **settings):
        started.append(Notifier(db, ServerSettings(**settings)))
        started[-1].start()
        return started[-1]

    yield start
    for notifier in started:
        notifier.stop()


@pytest.fixture
def hurry(monkeypatch):
    monkeypatch.setattr(delivery, "INTERVAL", 0.02)
    monkeypatch.setattr(delivery, "_AFTER_DIGEST", 0.02)


def fail(desk, *run_ids):
    for run in run_ids:
        desk.record(finding(), run=run)


def paged(slack):
    return [text.splitlines()[0].rpartition(" in ")[2] for text in slack.texts]


def drained(desk):
    wait_for(lambda: desk.depth() == 0, "the outbox to empty")


def test_two_replicas_send_each_message_once_in_order_and_a_second_apart(desk, database_url, slack, notify):
    other = Database(database_url)
    desk.channel(slack.url)
    notifiers = [notify(), notify(other)]
    fail(desk, "a", "b", "c")
    drained(desk)
    notifiers[1].stop()
    other.close()
    assert paged(slack) == ["a", "b", "c"]
    assert sum(notifier.delivered for notifier in notifiers) == 3
    assert all(later.time - earlier.time >= 1 for earlier, later in itertools.pairwise(slack.requests))


@pytest.mark.parametrize("header", [lambda: "1.5", lambda: formatdate(time.time() + 3, usegmt=True)])
def test_retry_after_is_honoured_and_order_kept(desk, slack, notify, hurry, header):
    desk.channel(slack.url)
    fail(desk, "a", "b")
    earliest = time.time() + 1.5
    slack.answer(429, "rate_limited", {"Retry-After": header()})
    notifier = notify()
    drained(desk)
    assert paged(slack) == ["a", "b"]
    assert slack.requests[1].time >= earliest
    assert (notifier.delivered, notifier.failures) == (2, 1)


def test_an_outage_delays_messages_and_loses_none(desk, slack, notify, hurry):
    channel = desk.channel(slack.url)
    slack.stop()
    notify()
    fail(desk, "a", "b")
    wait_for(lambda: desk.stored(channel).last_detail == "cannot connect; will try again")
    slack.answer(503, times=2)
    slack.start()
    drained(desk)
    assert paged(slack) == ["a", "b"]
    assert (desk.stored(channel).last_ok, desk.stored(channel).failed_tries) == (True, 0)


def test_a_channel_that_never_answers_holds_up_no_other(desk, slack, notify, hurry):
    with Slack() as stuck:
        stuck.hold()
        slow = desk.channel(stuck.url)
        desk.channel(slack.url)
        notify()
        fail(desk, "a", "b", "c")
        slack.wait_for(3)
        wait_for(lambda: desk.depth() == 3)
        assert (len(stuck.requests), desk.stored(slow).last_time) == (1, None)
        stuck.release()
        drained(desk)
        assert paged(stuck) == ["a", "b", "c"]


def test_a_request_that_times_out_is_tried_again(desk, slack, notify, hurry, monkeypatch):
    monkeypatch.setattr(posting, "TIMEOUT", 0.5)
    channel = desk.channel(slack.url)
    slack.hold()
    notify()
    fail(desk, "a")
    wait_for(lambda: desk.stored(channel).last_detail == "no answer within 0.5 s; will try again")
    assert desk.depth() == 1
    slack.release()
    drained(desk)
    assert desk.stored(channel).last_ok


def test_a_storm_of_fifty_runs_is_one_digest_that_names_them_all(desk, slack, notify):
    desk.channel(slack.url)
    names = [f"run-{number:02}" for number in range(50)]
    fail(desk, *names)
    notify()
    drained(desk)
    [digest] = slack.messages
    assert digest["text"].startswith("50 updates on 50 runs: 50 critical\n" + ", ".join(names))
    assert all(f"/runs/{name}?" in json.dumps(digest["blocks"]) for name in names)


@pytest.mark.parametrize(
    ("status", "body", "detail"),
    [
        (410, "channel_is_archived", "HTTP 410: channel_is_archived"),
        (403, "action_prohibited", "HTTP 403: action_prohibited"),
        (400, "invalid_token", "HTTP 400: invalid_token"),
        (404, "Cannot POST {url}", "HTTP 404: Not Found"),
        (307, "", "HTTP 307: redirects are not followed"),
    ],
)
def test_a_refused_page_is_owed_until_the_channel_is_mended(
    desk, slack, notify, hurry, caplog, status, body, detail
):
    caplog.set_level(logging.INFO)
    channel = desk.channel(slack.url)
    slack.refuse(status, body.format(url=slack.url), {"Location": f"{slack.url}/elsewhere"})
    notify()
    fail(desk, "a")
    desk.change_run(status="failed")
    desk.record(finding(resolved_step=200))
    wait_for(lambda: desk.stored(channel).failed_tries > 1)
    assert (desk.owed(), desk.page_states()) == (1, ["refused"])
    assert desk.stored(channel).last_detail == f"{detail}; will try again"
    assert detail in caplog.text
    assert slack.secret not in caplog.text + repr(desk.stored(channel))
    assert not any(b"Resolved" in request.body for request in slack.requests)

    slack.mend()
    drained(desk)
    assert [text.split()[1] for text in slack.texts] == ["Critical:", "Resolved:"]
    assert (desk.owed(), desk.page_states()) == (0, ["accepted"])
    assert {request.path for request in slack.requests} == {slack.requests[0].path}


@pytest.mark.parametrize("kind", ["slack", "webhook"])
@pytest.mark.parametrize("others", [2, 8], ids=["alone", "in a digest"])
def test_a_page_refused_for_its_content_stays_owed_and_blocks_no_other(
    desk, slack, notify, hurry, kind, others
):
    channel = desk.channel(slack.url, kind)
    slack.refuse(400, "invalid_payload", containing="poison")
    fine = [f"fine-{number}" for number in range(others)]
    fail(desk, "poison", *fine)
    desk.record(finding(resolved_step=200), run="poison")
    notify()
    wait_for(lambda: desk.depth() == 2)
    assert (paged(slack), desk.owed(), desk.stored(channel).last_ok) == (fine, 1, True)

    slack.mend()
    desk.db.write(lambda tx: channels.greet(tx, channel.id, time.time()))
    drained(desk)
    assert ["Resolved" in text for text in slack.texts if "poison" in text] == [False, True]


def test_a_test_message_overtakes_a_backlog_and_ends_the_back_off(desk, slack, notify, hurry):
    channel = desk.channel(slack.url, failed_tries=9, free_at=time.time() + 3600, last_time=time.time())
    fail(desk, "a")
    desk.db.write(lambda tx: channels.greet(tx, channel.id, time.time()))
    notify()
    drained(desk)
    assert ["test message" in text for text in slack.texts] == [True, False]


def test_a_late_page_says_so(desk, slack, notify):
    desk.channel(slack.url)
    desk.now -= 3 * 3600
    fail(desk, "a")
    notify()
    assert "held up for 3.0 h" in slack.wait_for(1)[0]["text"]


def test_refused_blocks_are_sent_once_more_as_plain_text(desk, slack, notify, hurry):
    desk.channel(slack.url)
    slack.answer(400, "invalid_blocks")
    notify()
    fail(desk, "a")
    drained(desk)
    assert ["blocks" in request.json for request in slack.requests] == [True, False]
    assert paged(slack) == ["a"]


def test_mending_a_dead_url_sends_what_it_missed(desk, slack, notify, hurry):
    channel = desk.channel(slack.url)
    slack.refuse(404, "no_service")
    notify()
    fail(desk, "a")
    wait_for(lambda: desk.stored(channel).failed_tries)
    with Slack() as new:
        desk.db.write(lambda tx: channels.edit(tx, channel.id, desk.now, url=new.url))
        drained(desk)
        assert paged(new) == ["a"]


@pytest.mark.parametrize(("secret", "key"), [("s3cret", b"s3cret"), ("whsec_AAEC", b"\0\1\2")])
def test_a_generic_webhook_is_signed_and_keeps_its_id_across_tries(desk, slack, notify, hurry, secret, key):
    desk.channel(slack.url, "webhook", secret=secret)
    slack.answer(500)
    notify()
    fail(desk, "a")
    drained(desk)
    first, second = slack.requests
    assert first.headers["webhook-id"] == second.headers["webhook-id"] == second.json["id"]
    signed = "{webhook-id}.{webhook-timestamp}.".format_map(second.headers).encode() + second.body
    expected = base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    assert second.headers["webhook-signature"] == f"v1,{expected}"
    assert [(event["run"], event["event"]) for event in second.json["events"]] == [("a", "firing")]


def test_a_claim_excludes_others_until_its_lease_runs_out(desk, pager):
    fail(desk, "a")

    def claim(after):
        return desk.db.write(lambda tx: outbox.claim(tx, pager.id, desk.now + after, 25, 10))

    dead = claim(0)
    assert claim(24) is None
    heir = claim(26)
    assert heir.notices == dead.notices
    desk.db.write(lambda tx: outbox.settle(tx, dead, outbox.DeliveryOutcome(desk.now, False, "late", [], 0)))
    assert claim(27) is None


def test_the_managed_channel_follows_the_environment(desk, slack, notify):
    def listed():
        with desk.db.read() as reader:
            return [(channel.id, channel.url) for channel in stored_channels.listed(reader)]

    notify(slack_webhook=slack.url).stop()
    [(first_id, _)] = listed()
    notify(slack_webhook=f"{slack.url}2").stop()
    assert listed() == [(first_id, f"{slack.url}2")]
    notify().stop()
    assert listed() == []
    with pytest.raises(InvalidInput, match=r"^STEPWATCH_SLACK_WEBHOOK must be an http:// or https:// URL$"):
        notify(slack_webhook="T0/B0/secret")


@pytest.mark.parametrize("scheme", ["http", "unknown"])
def test_a_proxy_is_used_and_an_unusable_one_does_not_stop_delivery(desk, slack, notify, monkeypatch, scheme):
    with Slack() as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", f"{scheme}://127.0.0.1:{proxy.port}")
        desk.channel(slack.url)
        notify()
        fail(desk, "a")
        drained(desk)
        assert (len(proxy.requests), len(slack.requests)) == ((1, 0) if scheme == "http" else (0, 1))
