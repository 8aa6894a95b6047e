"""Delivery by whole server processes that are killed, and that share a database."""

import math

from tests.support.waiting import wait_for

FAILURE = [(step, {"loss": 1.0 if step < 50 else math.nan}) for step in range(80)]


def test_messages_survive_a_kill_and_reminders_follow(start_server, database_url, slack):
    server = start_server("--remind-after", 3600, db=database_url, STEPWATCH_SLACK_WEBHOOK=slack.url)
    slack.stop()
    for run in ("first", "second"):
        server.log(run, FAILURE)
    [channel] = wait_for(lambda: [one for one in server.get("/channels")["channels"] if one["last_delivery"]])
    assert (channel["managed"], channel["waiting"]) == (True, 2)
    assert server.api.delete(f"/channels/{channel['id']}").status_code == 409
    server.kill()

    slack.start()
    heir = start_server("--remind-after", 5, db=database_url, STEPWATCH_SLACK_WEBHOOK=slack.url)
    slack.wait_for(3)
    headlines = [text.splitlines()[0] for text in slack.texts]
    assert [("Critical" in line, line.split()[-1]) for line in headlines[:2]] == [
        (True, "first"),
        (True, "second"),
    ]
    assert "Still critical" in headlines[2]
    assert slack.secret not in server.log_path.read_text() + heir.log_path.read_text()


def test_a_message_that_was_on_its_way_at_a_kill_is_sent_again(start_server, slack):
    server = start_server(STEPWATCH_SLACK_WEBHOOK=slack.url)
    slack.hold()
    server.log("run", FAILURE)
    slack.wait_for(1)
    server.kill()
    slack.release()
    server.start()
    unanswered, resent = slack.wait_for(2)
    assert resent == unanswered


def test_replicas_raise_and_deliver_each_alert_once(start_server, postgres, slack):
    url = postgres.new_database()
    replicas = [start_server(db=url, wait=False, STEPWATCH_SLACK_WEBHOOK=slack.url) for _ in range(2)]
    for replica in replicas:
        replica.wait_until_up()
    for step, row in enumerate(FAILURE):
        replicas[step % 2].log("run", [row])
    slack.wait_for(1)
    wait_for(lambda: replicas[0].get("/channels")["channels"][0]["waiting"] == 0)
    assert [len(replica.get("/channels")["channels"]) for replica in replicas] == [1, 1]
    assert (len(replicas[1].alerts("run")), len(slack.requests)) == (1, 1)
