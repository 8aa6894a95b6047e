"""Verdicts, closing, dismissing and finding incidents, through the API."""

from tests.alerts.project import broken, healthy
from tests.support.server import new_id
from tests.support.waiting import wait_for

HOT = {"type": "threshold", "metric": "heat", "above": 90}


def heat(first, last, value=99):
    return [(step, {"heat": value}) for step in range(first, last)]


def judge(project, incident, verdict, **rest):
    return project.call("POST", f"/incidents/{incident['id']}/verdict", {"verdict": verdict, **rest})


def health(project, run):
    return project.server.get(f"/runs/{run}")["health"]


def test_a_false_alarm_clears_health_and_the_stop_and_survives_a_replay(project, slack):
    project.channel(slack.url)
    name = new_id()
    project.rule(name, when=HOT, severity="critical", action="stop")
    run = project.run()
    project.server.log(run, heat(0, 5))
    assert project.call("POST", f"/runs/{run}/heartbeat", {})["requests"]
    slack.wait_for(1)
    wait_for(lambda: not project.listed("incidents")[0]["owed"])

    incident = judge(project, project.listed("incidents")[0], "false_alarm", reason="a broken sensor")
    assert (incident["state"], incident["verdict_reason"]) == ("resolved", "a broken sensor")
    assert project.call("POST", f"/runs/{run}/heartbeat", {})["requests"] == []
    assert "marked as a false alarm" in slack.wait_for(2)[1]["text"]
    project.server.log(run, heat(5, 10))
    project.call("PATCH", f"/runs/{run}", {"tags": ["calls for a replay"]})
    project.server.log(run, heat(10, 15))
    assert (health(project, run), [one["verdict"] for one in project.listed("incidents")]) == (
        "ok",
        ["false_alarm"],
    )

    project.server.log(run, broken(15, 40))
    assert (health(project, run), len(project.listed("incidents"))) == ("critical", 2)
    [rule] = [rule for rule in project.server.get("/rules")["rules"] if rule["name"] == name]
    assert rule["record"] == {"incidents": 1, "real": 0, "false_alarm": 1, "expected": 0}


def test_calling_it_real_after_all_brings_back_only_what_still_holds(project):
    ongoing, over = project.failed_run(), project.failed_run()
    for incident in project.listed("incidents"):
        judge(project, incident, "expected")
    project.server.log(over, healthy(80, 400), launch="first")
    for incident in project.listed("incidents"):
        judge(project, incident, "real")
    assert (health(project, ongoing), health(project, over)) == ("critical", "ok")
    assert [one["state"] for one in project.listed("incidents", verdict="real")] == ["resolved", "firing"]


def test_a_backtest_says_which_verdicts_a_tuning_would_change(project):
    name = new_id()
    project.rule(name, when=HOT)
    runs = {value: project.run() for value in (95, 150, 500)}
    for value, run in runs.items():
        project.server.log(run, heat(0, 5, value))
        judge(project, project.listed("incidents")[0], "false_alarm" if value == 95 else "real")
    trial = {"name": name, "rule": {"when": {**HOT, "above": 200}}, "runs": list(runs.values())}
    judged = [result["judged"] for result in project.call("POST", "/rules/backtest", trial)["results"]]
    assert [(one["verdict"], one["still_fires"]) for [one] in judged] == [
        ("false_alarm", False),
        ("real", False),
        ("real", True),
    ]


def test_a_backtest_tells_quiet_from_not_tried(project):
    run = project.failed_run()
    for name, rule, outcome in [
        ("mine", {"when": {**HOT, "metric": "loss"}}, "tried"),
        ("mine", {"when": HOT}, "missing_inputs"),
        ("mine", {"when": HOT, "scope": {"project": "another"}}, "out_of_scope"),
        ("nonfinite", {"enabled": False}, "off"),
        ("run_failed", {}, "not_replayable"),
    ]:
        [result] = project.call("POST", "/rules/backtest", {"name": name, "rule": rule, "runs": [run]})[
            "results"
        ]
        assert (result["outcome"], result["alerts"]) == (outcome, [])


def test_only_an_ended_runs_incident_can_be_closed_and_the_next_crash_pages(project):
    run = project.failed_run()
    path = f"/incidents/{project.listed('incidents')[0]['id']}/close"
    assert "still going" in project.call("POST", path, status=409)["detail"]
    project.call("PUT", f"/runs/{run}", {"status": "failed", "launch": "first"})
    assert {alert["ending"] for alert in project.call("POST", path)["alerts"]} == {"closed"}
    assert project.listed("incidents", state="firing") == []
    project.server.log(run, healthy(40, 80), launch="second")
    project.call("PUT", f"/runs/{run}", {"status": "failed", "launch": "second"})
    assert [one["alerts"][0]["rule"] for one in project.listed("incidents", state="firing")] == ["run_failed"]


def test_a_rule_that_is_deleted_or_switched_off_stops_firing_with_no_further_batch(project):
    deleted, off = new_id(), new_id()
    for name in (deleted, off):
        project.rule(name, when=HOT, severity="critical")
    run = project.run()
    project.server.log(run, heat(0, 5))
    project.call("DELETE", f"/rules/{deleted}", status=204)
    project.rule(off, when=HOT, severity="critical", enabled=False)
    assert [alert["ending"] for alert in project.listed("alerts")] == ["withdrawn"] * 2


def test_a_debt_shows_everywhere_until_it_is_dismissed(project, slack):
    slack.refuse(410, "channel_is_archived")
    channel = project.channel(slack.url)
    project.failed_run()
    wait_for(lambda: project.listed("incidents", owed=True)[0]["pages"][0]["state"] == "refused")
    [incident] = project.listed("incidents", owed=True)
    assert "channel_is_archived" in incident["pages"][0]["detail"]
    assert project.call("PATCH", f"/channels/{channel['id']}", {})["owed"] == 1
    assert project.server.get("/attention")["stuck"] >= 1
    assert "\nstepwatch_pages_stuck 0.0" not in project.server.api.get(f"{project.server.url}/metrics").text

    project.call("POST", "/pages/dismiss", {"incidents": [incident["id"]]}, 204)
    [page] = project.listed("incidents")[0]["pages"]
    assert (page["state"], page["by"], project.listed("incidents", owed=True)) == ("dismissed", "local", [])


def test_incidents_are_searched_and_sorted_before_the_limit(project):
    owner = new_id()
    wanted = project.failed_run(name="Größe 100%", owner=owner)
    seen, silenced = project.failed_run(), project.failed_run()
    project.call("POST", f"/incidents/{project.listed('incidents', run=seen)[0]['id']}/acknowledge")
    project.call("POST", "/silences", {"run": silenced, "rule": "nonfinite", "duration": 60})
    project.rule(new_id(), when=HOT)
    project.server.log(project.run(), heat(0, 5))
    for filters in (
        {"sort": "urgency"},
        {"owner": owner},
        {"search": wanted.upper()},
        {"search": f"größe {project.name} NONFINITE"},
        {"search": "100%"},
    ):
        assert [one["run"] for one in project.listed("incidents", limit=1, **filters)] == [wanted], filters
    assert project.listed("incidents", search="größe heat") == []


def test_a_silence_is_trimmed_or_refused_so_that_it_covers_what_was_meant(project):
    run = project.failed_run()
    for body, cause in [
        ({"rule": "nonfinte"}, "did you mean 'nonfinite'"),
        ({"run": run, "project": "another"}, "would cover nothing"),
    ]:
        assert cause in project.call("POST", "/silences", {**body, "duration": 60}, 422)["detail"]
    assert not project.call("POST", "/silences", {"project": new_id(), "duration": 1})["project_has_runs"]
    padded = {"run": f"{run} ", "project": f" {project.name} ", "rule": "nonfinite\t", "duration": 60}
    project.call("POST", "/silences", padded)
    assert project.listed("incidents")[0]["silenced"]
