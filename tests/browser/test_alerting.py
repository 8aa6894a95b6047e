import re

from playwright.sync_api import expect

from tests.browser.charts import Chart
from tests.browser.runs import add_run, button, overflow_rows
from tests.support.server import new_id
from tests.support.slack import Slack
from tests.support.waiting import wait_for


def test_the_inbox_filters_keeps_history_and_manages_silences(page, server):
    project = new_id()
    add_run(server, overflow_rows(), name="elsewhere")
    run_id = add_run(server, overflow_rows(), name="in trouble", project=project)
    page.goto(f"{server.url}/alerts")
    page.get_by_label("Project", exact=True).select_option(project)
    incidents = page.get_by_role("list", name="Incidents").get_by_role("listitem")
    expect(incidents).to_have_text([re.compile("Critical.*in trouble")])
    page.get_by_label("Severity").select_option("info")
    expect(page.get_by_text("No alerts match")).to_be_visible()
    page.get_by_label("Severity").select_option("")

    dialog = page.get_by_role("dialog")
    button(page, "New silence").click()
    dialog.get_by_label("Project").fill(project)
    dialog.get_by_label("Reason").fill("known bad sweep")
    button(dialog, "Silence").click()
    expect(incidents).to_contain_text(["Silenced"])
    page.get_by_role("button", name="Silences").click()
    silence = page.get_by_role("row").filter(has_text=project)
    expect(silence).to_contain_text("known bad sweep")
    button(silence, "End now").click()
    expect(silence).to_have_count(0)

    server.log(run_id, overflow_rows()[100:110], launch="from the checkpoint")
    button(page, "Firing").click()
    expect(page.get_by_text("No alerts match")).to_be_visible()
    button(page, "History").click()
    expect(incidents).to_contain_text(["Resolved"])
    incidents.get_by_role("link").first.click()
    expect(page).to_have_url(re.compile(rf"/runs/{run_id}\?from=\d+&to=\d+&alert=\d+"))
    expect(page.get_by_role("region", name="Incident")).to_contain_text("Resolved")


def test_a_rule_is_tried_on_a_chart_before_it_is_saved(page, start_server, problems):
    problems.allow("status of 4")  # the name that is refused below
    server = start_server()
    add_run(server, [(step, {"queue": 9 if 40 <= step < 60 else 1}) for step in range(200)], name="busy")
    page.goto(f"{server.url}/rules")
    page.get_by_role("link", name="New rule").click()
    page.get_by_label("Metric", exact=True).fill("queue")
    page.get_by_label("Above").fill("10")
    expect(page.get_by_text("It would not have fired")).to_be_visible()
    page.get_by_label("Above").fill("5")
    page.get_by_label("For (samples)").fill("3")

    chart = Chart(page, "busy: first at step 42")
    assert wait_for(lambda: chart.shapes("warning"))[0]["x0"] == 40
    assert chart.drawn()["labels"] == ["above: 5"]
    assert not any(rule["saved"] for rule in server.get("/rules")["rules"])

    page.get_by_label("Name").fill("no spaces")
    button(page, "Save rule").click()
    expect(page.locator(".problem")).to_contain_text("Name: a rule's name is")
    page.get_by_label("Name").fill("long_queue")
    button(page, "Save rule").click()

    def saved(name):
        return next((rule["saved"] for rule in server.get("/rules")["rules"] if rule["name"] == name), None)

    page.get_by_label("long_queue is on").uncheck()
    when = {"type": "threshold", "metric": "queue", "above": 5, "for": 3}
    wait_for(lambda: saved("long_queue") == {"when": when, "enabled": False})

    page.get_by_role("link", name="Edit long_queue").click()
    button(page, "Edit as JSON").click()
    page.get_by_label("Definition").fill(
        '{"when": {"type": "any", "of": [{"type": "threshold", "metric": "q*", "below": 2}]}}'
    )
    Chart(page, "busy: first at step 0").wait_for_step("queue", 199)
    page.get_by_role("link", name="Cancel").click()
    button(page, "Delete long_queue").click()
    button(page, "Delete rule").click()
    wait_for(lambda: saved("long_queue") is None)

    page.get_by_role("link", name="Tune divergence").click()
    page.get_by_role("combobox", name="Severity").select_option("warning")
    button(page, "Save rule").click()
    expect(page.get_by_text("Tuned: severity warning")).to_be_visible()
    assert saved("divergence") == {"severity": "warning"}


def test_a_slack_channel_shows_how_its_test_went_and_never_its_url(page, start_server):
    server = start_server()
    with Slack() as slack:
        page.goto(f"{server.url}/settings")
        button(page, "Add a channel").click()
        page.get_by_label("Name").fill("#training")
        page.get_by_label("Webhook URL").fill(slack.url)
        button(page, "Add").click()
        channel = page.get_by_role("row").filter(has_text="#training")
        expect(channel).to_contain_text("Nothing sent yet")

        button(channel, "Send a test").click()
        expect(channel).to_contain_text("Delivered")
        assert len(slack.messages) == 1
        slack.answer(404, "channel_not_found")
        button(channel, "Send a test").click()
        expect(channel).to_contain_text(re.compile("Failed.*channel_not_found"))

        button(channel, "Edit").click()
        assert slack.secret not in page.content()
        page.get_by_label("Projects").fill("grpo, dqn")
        button(page, "Save").click()
        expect(channel).to_contain_text("grpo, dqn")
        button(channel, "Remove").click()
        button(page, "Remove channel").click()
        expect(page.get_by_text("Nobody gets paged yet")).to_be_visible()
