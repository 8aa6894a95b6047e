"""Owed pages, verdicts, owners and the operator scope, and what the alert pages must not get wrong."""

import math
import re

import pytest
from playwright.sync_api import expect

from tests.browser.runs import add_run, button, healthy_rows, overflow_rows
from tests.support.commands import make_token
from tests.support.server import Server, new_id
from tests.support.slack import Slack
from tests.support.waiting import wait_for

TOKEN = "the-admins-token"
HOT = {"type": "threshold", "metric": "heat", "above": 90}


@pytest.fixture(scope="module")
def slack():
    with Slack() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def team_server(tmp_path_factory, slack):
    options = {"STEPWATCH_TOKEN": TOKEN, "STEPWATCH_SLACK_WEBHOOK": slack.url}
    server = Server(tmp_path_factory.mktemp("team"), "--lost-after", 77, **options).start()
    yield server
    server.stop()


@pytest.fixture
def team(team_server, slack):
    """A server with a token and a channel, emptied after each test."""
    yield team_server
    api = team_server.api
    for run in team_server.get("/runs")["runs"]:
        api.delete(f"/runs/{run['id']}")
    for rule in team_server.get("/rules")["rules"]:
        if rule["saved"] is not None:
            api.delete(f"/rules/{rule['name']}")
    slack.mend()
    slack.requests.clear()


@pytest.fixture
def visit(team, new_page):
    def open_signed_in(path, token=TOKEN, **options):
        page = new_page(**options)
        assert page.request.post(f"{team.url}/api/v1/session", data={"token": token}).ok
        page.goto(f"{team.url}/{path}")
        return page

    return open_signed_in


def crash(server, **fields):
    run_id = add_run(server, healthy_rows(range(20)), **fields)
    ending = {"status": "failed", "exit_code": 1, "output_tail": "step 19\n<b>CUDA</b> out of memory"}
    server.api.put(f"/runs/{run_id}", json=ending).raise_for_status()
    return run_id


def listed(page):
    return page.get_by_role("list", name="Incidents").get_by_role("listitem")


def test_a_refused_page_shows_on_every_page_until_it_is_dismissed_or_sent(team, slack, visit):
    slack.refuse(410, "channel_is_archived")
    crash(team, name="dropped")
    kept = crash(team, name="kept")
    page = visit("rules")
    expect(page).to_have_title(re.compile("2 undelivered"))
    page.get_by_role("link", name="See what is owed").click()
    expect(listed(page)).to_contain_text(["Page owed to Slack: HTTP 410: channel_is_archived"] * 2)
    button(listed(page).filter(has_text="dropped"), "Dismiss page").click()
    button(page.get_by_role("dialog"), "Dismiss").click()
    expect(listed(page)).to_have_count(1)

    page.get_by_role("link", name="Settings").click()
    channel = page.get_by_role("row").filter(has_text="From the environment")
    expect(channel).to_contain_text(re.compile("Failed.*1 page owed"))
    slack.mend()
    button(channel, "Send a test").click()
    expect(page.get_by_text("could not be delivered")).to_have_count(0)
    wait_for(lambda: any("kept" in text for text in slack.texts))
    assert not any("dropped" in text for text in slack.texts)

    page.goto(f"{team.url}/runs/{kept}")
    card = page.get_by_role("region", name="Incident", exact=True)
    expect(card).to_contain_text(re.compile("<b>CUDA</b> out of memory.*Paged Slack", re.DOTALL))
    button(card, "Close").click()
    expect(page).not_to_have_title(re.compile("2 critical"))
    assert team.get("/incidents", run=kept)["incidents"][0]["state"] == "resolved"


def test_an_operator_answers_their_own_incidents_and_can_change_nothing_else(team, visit):
    token = make_token(team.db, "ada", "operator")
    mine = add_run(team, overflow_rows(), name="hers", owner="ada")
    add_run(team, overflow_rows(), name="his", owner="bob")
    page = visit("alerts", token)
    expect(page).to_have_title(re.compile(r"\(2 critical"))
    page.get_by_label("Mine").check()
    expect(listed(page)).to_have_text([re.compile("hers")])

    button(listed(page), "Silence").click()
    button(page.get_by_role("dialog"), "Silence").click()
    expect(listed(page)).to_contain_text(["Silenced"])
    expect(page).to_have_title(re.compile(r"\(1 critical"))
    [silence] = team.get("/silences")["silences"]
    assert (silence["run"], silence["rule"], silence["by"]) == (mine, None, "ada")

    page.goto(f"{team.url}/runs/{mine}")
    card = page.get_by_role("region", name="Incident", exact=True)
    button(card, "Acknowledge").click()
    button(card, "Real").click()
    expect(card).to_contain_text(re.compile("Acknowledged by ada.*Marked as real by ada", re.DOTALL))
    page.get_by_role("link", name="Rules", exact=True).click()
    expect(page.get_by_label("nonfinite is on")).to_be_disabled()


def test_a_false_alarm_leads_to_a_tuning_that_shows_what_it_would_lose(team, visit):
    team.api.put(
        "/rules/hot", json={"when": HOT, "severity": "critical", "action": "stop"}
    ).raise_for_status()
    add_run(team, [(step, {"heat": 150}) for step in range(9)], name="on fire")
    team.api.post(
        f"/incidents/{team.get('/incidents')['incidents'][0]['id']}/verdict", json={"verdict": "real"}
    )
    warm = add_run(team, [(step, {"heat": 95}) for step in range(9)])
    alert = team.alerts(warm)[0]
    page = visit(f"runs/{warm}?alert={alert['id']}")
    button(page, "False alarm").click()
    page.get_by_role("dialog").get_by_label("Reason").fill("a warm day")
    button(page, "Mark as false alarm").click()
    offer = page.get_by_role("region", name="hot")
    expect(offer).to_contain_text(re.compile("With above 110 instead of 90.*keeps all that was marked real"))
    button(page.get_by_role("dialog"), "Close").click()
    expect(page.get_by_text("Marked as false alarm by admin: a warm day")).to_be_visible()

    button(page, "Offer a tuning").click()
    offer.get_by_role("link", name="Adjust").click()
    expect(page.get_by_label("Above")).to_have_value("110")
    page.get_by_label("Above").fill("200")
    expect(page.get_by_text(re.compile("spared you 1 of 1.*would lose.*on fire"))).to_be_visible()
    page.get_by_label("Above").fill("100")
    expect(page.get_by_text(re.compile("spared you 1 of 1.*keeps all"))).to_be_visible()
    page.get_by_role("link", name="Cancel").click()
    expect(page.get_by_role("row").filter(has_text="heat is above 90")).to_contain_text(
        re.compile("Critical.*Asks the run to stop.*2 incidents.*1 real, 1 false alarm")
    )


@pytest.mark.long
def test_the_rules_pages_say_where_a_rule_is_on_and_what_a_backtest_cannot_show(team, visit, problems):
    problems.allow("status of 422")
    add_run(team, overflow_rows())
    team.api.put("/rules/nonfinite", json={"enabled": False, "scope": {"project": "toy"}}).raise_for_status()
    team.api.put("/rules/quiet", json={"when": {"seconds": 5000}}).raise_for_status()
    page = visit("rules")
    expect(page.get_by_text("For project toy: off")).to_be_visible()
    expect(page.get_by_text("Tuned: seconds 5000")).to_be_visible()
    box = page.get_by_label("nonfinite is on")
    expect(box).to_be_checked()
    team.api.put("/rules/nonfinite", json={"enabled": False})
    team.api.put("/rules/nonfinite", json={"enabled": True, "scope": {"project": "big"}})
    expect(page.get_by_text("Only for project big")).to_be_visible()
    expect(box).to_be_checked()
    box.click()
    button(page, "Switch off").click()
    expect(page.get_by_text("Only for project big")).to_have_count(0)
    expect(box).not_to_be_checked()

    for rule, text in (("nonfinite", "The rule is off.*would have fired"), ("run_failed", "cannot be tried")):
        page.goto(f"{team.url}/rules?edit={rule}")
        expect(page.get_by_text(re.compile(text))).to_be_visible()
    for rule, default in (("lost", "77"), ("quiet", "900")):
        page.goto(f"{team.url}/rules?edit={rule}")
        expect(page.get_by_label("Seconds")).to_have_attribute("placeholder", default)
    page.get_by_label("Seconds").fill("-1")
    button(page, "Save rule").click()
    expect(page.locator(".problem")).to_have_text("Seconds must be more than 0.")

    page.goto(f"{team.url}/rules?new=true")
    page.get_by_label("Metric", exact=True).fill("never_logged")
    page.get_by_label("Above").fill("1")
    expect(page.get_by_text("It cannot judge 1 run, for lack of never_logged.", exact=True)).to_be_visible()


@pytest.mark.long
def test_an_old_critical_incident_is_not_hidden_by_newer_warnings(team, visit):
    project = new_id()
    oldest = add_run(team, overflow_rows(), name="grave", project=project)
    team.api.put("/rules/hot", json={"when": HOT}).raise_for_status()
    for number in range(101):
        team.log(f"warm-{number}", [(0, {"heat": 95})])
    page = visit("alerts")
    expect(listed(page).first).to_contain_text("grave")
    button(page, "History").click()
    for words in (project, oldest):
        page.get_by_label("Search alerts").fill("")
        expect(listed(page)).to_have_count(100)
        page.get_by_label("Search alerts").fill(words)
        expect(listed(page)).to_have_text([re.compile("grave")])


@pytest.mark.long
def test_silences_on_a_phone(team, visit, problems):
    problems.allow("status of 422")
    page = visit("alerts?tab=silences", viewport={"width": 390, "height": 800})
    button(page, "New silence").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Project").fill("a-project-that-has-yet-to-start ")
    dialog.get_by_label("Rule").fill("lots")
    button(dialog, "Silence").click()
    expect(dialog.get_by_role("alert")).to_have_text(
        "Rule: there is no rule called 'lots' (did you mean 'lost'?)"
    )
    dialog.get_by_label("Rule").fill("lost ")
    button(dialog, "Silence").click()
    expect(page.get_by_text("No run is in this project yet")).to_be_visible()
    end = button(page, "End now")
    assert end.bounding_box()["x"] + end.bounding_box()["width"] <= 390
    end.click()
    expect(page.get_by_text("Nothing is silenced")).to_be_visible()


@pytest.mark.long
def test_the_environments_channel_is_routed_by_owner_who_is_then_mentioned(team, slack, visit, problems):
    problems.allow("status of 422")
    page = visit("settings")
    dialog = page.get_by_role("dialog")
    button(page, "Add an owner").click()
    dialog.get_by_label("Owner").fill("grace")
    dialog.get_by_label("Slack member id").fill("@grace")
    button(dialog, "Save").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Slack member id must be a member id such as")
    dialog.get_by_label("Slack member id").fill("U0GRACE")
    button(dialog, "Save").click()
    expect(page.get_by_role("cell", name="U0GRACE")).to_be_visible()

    def edit(owners, minutes, shown):
        channel = page.get_by_role("row").filter(has_text="From the environment")
        button(channel, "Edit").click()
        dialog.get_by_label("Owners").fill(owners)
        dialog.get_by_label("Minutes without acknowledgement").fill(minutes)
        button(dialog, "Save").click()
        expect(channel).to_contain_text(shown)

    edit("grace", "0.02", re.compile("if unacknowledged for 1 s.*owned by grace"))
    crash(team, owner="bob")
    crash(team, owner="grace")
    [message] = slack.wait_for(1)
    assert ("Nobody has acknowledged" in message["text"], "<@U0GRACE>" in str(message["blocks"])) == (
        True,
        True,
    )
    edit("", "", re.compile("Critical onlyAll projects(?! ·)"))


@pytest.mark.long
def test_an_offered_tuning_is_applied_beside_another_projects(team, visit):
    team.api.put("/rules/nonfinite", json={"action": "stop", "scope": {"project": "big"}})
    run = add_run(team, [(step, {"loss": 1 if step < 30 else math.nan}) for step in range(60)])
    page = visit(f"runs/{run}")
    button(page, "Expected").click()
    button(page, "Mark as expected").click()
    offer = page.get_by_role("region", name="nonfinite")
    expect(offer).to_contain_text(f"With severity warning instead of critical, for run {run}")
    button(offer, "Apply").click()
    expect(offer).to_contain_text("Applied")

    page.goto(f"{team.url}/rules")
    lines = page.get_by_role("row").filter(has_text="nonfinite").locator(".tuning")
    expect(lines).to_have_text(["For project big: action stop", f"For run {run}: severity warning"])
    page.get_by_role("link", name="Tune nonfinite").click()
    page.get_by_label("Projects").fill("big")
    button(page, "Save rule").click()
    expect(page.locator(".problem")).to_contain_text("has a tuning for project big already")
    page.get_by_role("link", name="Cancel").click()
    page.get_by_role("link", name="Edit the tuning of nonfinite for project big").click()
    page.get_by_label("Groups").fill("sweep")
    button(page, "Save rule").click()
    button(page, f"Remove the tuning of nonfinite for run {run}").click()
    button(page, "Remove tuning").click()
    expect(lines).to_have_text(["For project big, group sweep: action stop"])


@pytest.mark.long
def test_deleting_a_rule_ends_its_incident_and_tells_the_channel(team, slack, visit):
    team.api.put("/rules/hot", json={"when": HOT, "severity": "critical"})
    add_run(team, [(0, {"heat": 95})])
    slack.wait_for(1)
    page = visit("rules")
    expect(page).to_have_title(re.compile("1 critical"))
    button(page, "Delete hot").click()
    button(page, "Delete rule").click()
    expect(page).not_to_have_title(re.compile("critical"))
    assert "Resolved" in slack.wait_for(2)[1]["text"]
