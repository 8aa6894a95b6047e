import csv
import json
import re

from playwright.sync_api import expect

from tests.browser.charts import Chart
from tests.browser.runs import OVERFLOW_STEP, add_run, button, healthy_rows, overflow_rows
from tests.support.server import new_id
from tests.support.waiting import wait_for


def open_menu_item(page, name):
    page.get_by_label("More actions").click()
    page.locator(".menu-items").get_by_text(name, exact=True).click()


def test_a_link_opens_on_the_incident_which_can_be_acknowledged_silenced_and_stopped(page, server):
    run_id = add_run(server, overflow_rows()[:100])
    checkpoint = {"kind": "checkpoint", "step": 90, "text": "/ckpt/90"}
    server.api.post(f"/runs/{run_id}/events", json=checkpoint).raise_for_status()
    server.log(run_id, overflow_rows()[100:])
    [incident] = server.get("/incidents", run=run_id)["incidents"]
    alert = incident["alerts"][0]
    page.goto(f"{server.url}/runs/{run_id}?from=120&to=180&alert={alert['id']}")

    card = page.get_by_role("region", name="Incident")
    onset = f"Onset at step {incident['onset_step']}"
    for text in [
        "Critical",
        alert["message"],
        onset,
        alert["advice"][0],
        "/ckpt/90",
        "grad_norm turned non-finite",
    ]:
        expect(card).to_contain_text(text)
    expect(page.locator(".chart h3").first).to_have_text("Gradient norm")
    chart = Chart(page, "Gradient norm")
    chart.wait_for_range(120, 180)
    assert chart.steps("NaN")[0] == OVERFLOW_STEP
    assert chart.shapes("critical")[-1]["x1"] == 180
    assert Chart(page, "Reward").shapes("onset")[0]["x0"] == incident["onset_step"]

    button(card, "Acknowledge").click()
    expect(card).to_contain_text("Acknowledged")
    assert server.alerts(run_id)[0]["acknowledged"]

    dialog = page.get_by_role("dialog")
    button(card, "Silence").click()
    dialog.get_by_label("Rule").fill("")
    button(dialog, "Silence").click()
    expect(card).to_contain_text("Silenced")

    button(card, "Ask to stop").click()
    dialog.get_by_label("Reason").fill("weights are gone")
    button(dialog, "Ask to stop").click()
    expect(dialog).to_have_count(0)
    [request] = server.log(run_id, healthy_rows([200]))["requests"]
    assert (request["action"], request["reason"]) == ("stop", "weights are gone")


def test_a_run_can_be_edited_exported_archived_and_deleted(page, server, problems):
    problems.allow("404")  # The page may ask after the run once more as it is deleted.
    run_id = add_run(
        server, [(1, {"=cmd()": 0.5})], config={"optim": {"lr": 0.001}}, environment={"host": "n7"}
    )
    page.goto(f"{server.url}/runs/{run_id}?tab=details")
    expect(page.get_by_role("region", name="Config")).to_contain_text("optim.lr0.001")
    expect(page.get_by_role("region", name="Environment")).to_contain_text("hostn7")

    dialog = page.get_by_role("dialog")
    button(page, "Edit").click()
    dialog.get_by_label("Name").fill("renamed")
    dialog.get_by_label("Tags").fill("keep, paper")
    dialog.get_by_label("Notes").fill("Best so far")
    button(dialog, "Save").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("renamed")
    expect(page.get_by_role("region", name="Notes")).to_contain_text("Best so far")
    assert server.get(f"/runs/{run_id}")["tags"] == ["keep", "paper"]

    open_menu_item(page, "Annotate")
    dialog.get_by_label("Text").fill("new data mix")
    button(dialog, "Annotate").click()
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("new data mix")

    with page.expect_download() as download:
        open_menu_item(page, "Export CSV")
    [row] = csv.DictReader(download.value.path().read_text().splitlines())
    assert (row["step"], row["'=cmd()"]) == ("1", "0.5")
    with page.expect_download() as download:
        open_menu_item(page, "Export JSON Lines")
    assert json.loads(download.value.path().read_text())["metrics"] == {"=cmd()": 0.5}

    open_menu_item(page, "Archive")
    expect(page.get_by_text("Archived", exact=True)).to_be_visible()
    open_menu_item(page, "Delete")
    button(dialog, "Cancel").click()
    assert server.get(f"/runs/{run_id}")["archived"]
    open_menu_item(page, "Delete")
    button(dialog, "Delete run").click()
    expect(page).to_have_url(f"{server.url}/")
    assert server.api.get(f"/runs/{run_id}").status_code == 404


def test_giving_a_metric_a_role_brings_its_rules_and_its_chart(page, server):
    run_id = add_run(server, [(step, {"zzz": 1.0}) for step in range(5)])
    page.goto(f"{server.url}/runs/{run_id}?tab=watching")
    rule = page.get_by_role("row").filter(has_text="gradient_explosion")
    expect(rule).to_contain_text("Lacks inputs")

    page.get_by_label("Role of zzz", exact=True).select_option("grad_norm")
    expect(rule).to_contain_text(re.compile("Watching.*zzz"))
    button(page, "Charts").click()
    Chart(page, "Gradient norm").wait_for_step("zzz", 4)

    button(page, "Rules and roles").click()
    button(page, "Reset the role of zzz").click()
    wait_for(lambda: server.get(f"/runs/{run_id}")["role_overrides"] == {})


def test_a_link_to_a_run_that_has_not_started_waits_for_it(page, server, problems):
    problems.allow("404")
    run_id = new_id()
    page.goto(f"{server.url}/#/experiments/0/runs/{run_id}")  # as MLflow's client prints it
    expect(page.get_by_text("No such run")).to_be_visible()
    server.log(run_id, healthy_rows(range(5)))
    Chart(page, "Reward").wait_for_step("reward", 4)
