"""The routes, on servers that other tests share: each test keeps to a project of its own."""

import json

import pytest

from tests.alerts.project import broken, healthy
from tests.support.server import new_id
from tests.support.waiting import wait_for


def test_a_thousand_bad_steps_are_one_message_and_one_resolution(project, slack):
    project.channel(slack.url)
    run = project.run(name="<!channel>")
    project.server.log(run, healthy(0, 50))
    project.call("POST", f"/runs/{run}/events", {"kind": "checkpoint", "step": 40, "text": "/ckpt/40"})
    for first in range(50, 1050, 100):
        project.server.log(run, broken(first, first + 100))
    [incident] = project.listed("incidents")
    assert (incident["state"], incident["severity"], incident["onset_step"]) == ("firing", "critical", 50)
    assert incident["checkpoint"] == {"step": 40, "path": "/ckpt/40"}

    project.server.log(run, healthy(1050, 1400))
    slack.wait_for(2)
    wait_for(lambda: not any(channel["waiting"] for channel in project.server.get("/channels")["channels"]))
    page, resolution = (json.dumps(message, ensure_ascii=False) for message in slack.messages)
    assert "&lt;!channel&gt;" in page
    assert "<!channel>" not in page + resolution
    assert f"{project.server.url}/runs/{run}?from=30&amp;to=" in page
    assert f"alert={incident['alerts'][0]['id']}" in page
    assert "loss: 1 → NaN" in page
    assert "Resolved" in resolution
    assert [alert["ending"] for alert in project.listed("alerts")] == ["recovered"]


@pytest.mark.parametrize("batches", [[healthy(40, 50), broken(50, 80)], [healthy(40, 50) + broken(50, 80)]])
def test_a_failure_that_recurs_after_a_restart_pages_again(project, slack, batches):
    project.channel(slack.url, kind="webhook")
    run = project.failed_run()
    for rows in batches:
        project.server.log(run, rows, launch="second", launch_time=2)
    events = [message["events"][0]["event"] for message in slack.wait_for(3)]
    assert events == ["firing", "resolved", "firing"]
    assert [alert["ending"] for alert in project.listed("alerts")] == [None, "restarted"]


def test_history_is_filtered_and_paged(project):
    over, ongoing = project.failed_run(), project.failed_run()
    project.server.log(over, healthy(80, 400), launch="first")
    for what in ("alerts", "incidents"):

        def runs(what=what, **filters):
            return [found["run"] for found in project.listed(what, **filters)]

        assert runs() == runs(severity="critical") == runs(rule="nonfinite") == [ongoing, over]
        assert runs(state="firing") == runs(limit=1) == runs(run=ongoing) == [ongoing]
        assert runs(state="resolved") == runs(before=project.listed(what)[0]["id"]) == [over]
        assert runs(severity="info") == runs(rule="divergence") == []


def test_acknowledging_and_silencing_show_on_the_alert(project):
    run = project.failed_run()
    [before] = project.listed("alerts")
    incident = project.call("POST", f"/incidents/{before['incident']}/acknowledge")
    silence = project.call("POST", "/silences", {"run": run, "duration": 60, "reason": "known"})
    [after] = project.listed("alerts")
    assert [(alert["acknowledged"], alert["silenced"]) for alert in (before, after)] == [
        (False,) * 2,
        (True,) * 2,
    ]
    assert incident["acknowledged_at"] >= incident["opened_at"]
    assert silence["expires"] == silence["created"] + 60
    assert silence in project.server.get("/silences")["silences"]
    project.call("DELETE", f"/silences/{silence['id']}", status=204)
    assert not project.listed("incidents")[0]["silenced"]


def test_a_channel_is_tested_edited_and_never_shows_its_url(project, slack):
    channel = project.channel(slack.url, kind="webhook")
    path = f"/channels/{channel['id']}"
    secret = channel["generated_secret"]
    replies = [project.call("POST", f"{path}/test")]
    assert replies[-1]["last_delivery"]["ok"]
    assert slack.messages[0]["type"] == "test"

    slack.answer(500)
    replies.append(project.call("POST", f"{path}/test"))
    assert replies[-1]["last_delivery"]["detail"] == "HTTP 500: Internal Server Error"
    assert replies[-1]["waiting"] == 0

    replies.append(project.call("PATCH", path, {"min_severity": "warning", "url": ""}))
    assert (replies[-1]["min_severity"], replies[-1]["projects"]) == ("warning", [project.name])
    replies.append(project.call("POST", "/channels", {"name": "twin", "url": slack.url}, 409))
    replies.append(project.call("POST", "/channels", {"url": slack.url}, 422))
    replies.append(project.call("PATCH", path, {"url": slack.url.replace("http", "ftp")}, 422))
    replies.append(project.server.get("/channels"))
    shown = json.dumps(replies) + project.server.log_path.read_text()
    assert slack.secret not in shown + json.dumps(channel)
    assert secret not in shown


def test_a_rule_is_backtested_then_saved_and_stops_the_run(project):
    when = {"type": "threshold", "metric": "temperature", "above": 90, "for": 2}
    hot, cool = project.run(), project.run()
    project.server.log(hot, [(step, {"temperature": 89 + step}) for step in range(5)])
    project.server.log(cool, [(step, {"temperature": 60}) for step in range(5)])
    results = project.call("POST", "/rules/backtest", {"rule": {"when": when}, "runs": [hot, cool]})[
        "results"
    ]
    assert [(one["run"], [alert["step"] for alert in one["alerts"]]) for one in results] == [
        (hot, [3]),
        (cool, []),
    ]
    assert project.listed("alerts") == []

    name = new_id()
    saved = project.rule(name, when=when, severity="critical", action="stop")
    assert (saved["origin"], saved["saved"]["when"]) == ("api", when)
    assert saved in project.server.get("/rules")["rules"]
    project.server.log(cool, [(step, {"temperature": 99}) for step in range(5, 8)])
    [request] = wait_for(lambda: project.call("POST", f"/runs/{cool}/heartbeat", {})["requests"])
    assert (request["action"], request["by"]) == ("stop", f"rule {name}")

    project.call("DELETE", f"/rules/{name}", status=204)
    project.server.log(cool, [(8, {"temperature": 99})])
    wait_for(lambda: project.listed("alerts", run=cool)[0]["ending"] == "withdrawn")


def test_a_built_in_rule_is_switched_off_and_restored(project):
    assert not project.rule("nonfinite", enabled=False)["enabled"]
    project.failed_run()
    assert project.listed("alerts", rule="nonfinite") == []
    project.call("DELETE", "/rules/nonfinite", status=204)
    run = project.failed_run()
    assert len(project.listed("alerts", rule="nonfinite", run=run)) == 1


def test_bad_requests_name_their_cause(project):
    nowhere = {"name": "x", "url": "http://127.0.0.1:1/"}
    threshold = {"type": "threshold", "metric": "x", "above": 1}
    for method, path, body, status, cause in [
        ("POST", "/silences", {"duration": 60}, 422, "give at least one"),
        ("POST", "/silences", {"rule": "x", "duration": 0}, 422, "duration"),
        ("POST", "/silences", {"run": "absent", "duration": 1}, 404, "no run 'absent'"),
        ("DELETE", "/silences/999999", None, 404, "no silence"),
        ("POST", f"/incidents/{2**63 - 1}/acknowledge", None, 404, "no incident"),
        ("POST", f"/incidents/{2**63}/acknowledge", None, 422, "incident_id"),
        ("GET", "/alerts?state=open", None, 422, "state"),
        ("POST", "/channels", {**nowhere, "url": "not a url"}, 422, "url must be"),
        ("POST", "/channels", {**nowhere, "secret": "s"}, 422, "only a channel of kind 'webhook'"),
        ("POST", "/channels", {**nowhere, "kind": "webhook", "secret": "whsec_?"}, 422, "base64"),
        ("POST", "/channels/999999/test", None, 404, "no channel"),
        ("PUT", "/rules/mine", {"when": {**threshold, "above": "high"}}, 422, "when.above"),
        ("PUT", "/rules/mine", {"when": {**threshold, "metric": "\0"}}, 422, "NUL"),
        ("PUT", "/rules/two words", {"when": threshold}, 422, "name"),
        ("DELETE", "/rules/divergence", None, 409, "enabled: false"),
        ("DELETE", "/rules/absent", None, 404, "no rule"),
        ("POST", "/rules/backtest", {"rule": {"when": threshold}, "runs": ["absent"]}, 404, "no run"),
    ]:
        assert cause in project.call(method, path, body, status)["detail"]
