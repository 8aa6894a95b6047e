import csv
import json
import re

import pytest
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
    dialog.get_by_label("Tags").fill("keep\nlr 1e-3, warm")
    dialog.get_by_label("Notes").fill("Best so far")
    server.api.patch(f"/runs/{run_id}", json={"project": "moved", "tags": ["theirs"]}).raise_for_status()
    button(dialog, "Save").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("renamed")
    expect(page.get_by_role("region", name="Notes")).to_contain_text("Best so far")
    edited = server.get(f"/runs/{run_id}")
    assert (edited["project"], edited["tags"]) == ("moved", ["theirs", "keep", "lr 1e-3, warm"])

    open_menu_item(page, "Annotate")
    dialog.get_by_label("Text").fill("new data mix")
    button(dialog, "Annotate").click()
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline).to_contain_text("new data mix")
    button(timeline, "Edit the annotation").click()
    dialog.get_by_label("Text").fill("old data mix")
    dialog.get_by_label("At step").fill("77")
    button(dialog, "Save").click()
    expect(timeline).to_contain_text(re.compile("step 77.*old data mix"))
    button(timeline, "Delete the annotation").click()
    button(dialog, "Delete").click()
    expect(timeline).not_to_contain_text("data mix")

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
    expect(dialog).to_contain_text("Deleting does not stop the job")
    button(dialog, "Cancel").click()
    assert server.get(f"/runs/{run_id}")["archived"]
    open_menu_item(page, "Delete")
    button(dialog, "Delete run").click()
    expect(page).to_have_url(f"{server.url}/")
    assert server.api.get(f"/runs/{run_id}").status_code == 404


def test_the_kind_of_run_is_shown_and_choosing_another_judges_it_afresh(page, server):
    rows = [(step, {"loss": 1 + 0.01 * (step % 3) + 8 * (step > 60)}) for step in range(90)]
    run_id = add_run(server, rows)
    page.goto(f"{server.url}/runs/{run_id}?tab=watching")
    rule, kind = page.get_by_role("row").filter(has_text="divergence"), page.get_by_label("Judged as")
    expect(kind).to_have_value("supervised")
    expect(rule).to_contain_text("Firing")

    kind.select_option("on_policy")
    expect(rule).to_contain_text("Watching")
    button(page, "Reset the kind of run").click()
    expect(kind).to_have_value("supervised")
    expect(rule).to_contain_text("Firing")


def test_giving_a_metric_a_role_brings_its_rules_and_its_chart(page, server):
    run_id = add_run(server, [(step, {"zzz": 1.0}) for step in range(5)])
    page.goto(f"{server.url}/runs/{run_id}?tab=watching")
    rule = page.get_by_role("row").filter(has_text="gradient_explosion")
    expect(rule).to_contain_text("Lacks inputs")
    expect(rule).to_contain_text("Log grad_norm, from before clipping.")

    page.get_by_label("Role of zzz", exact=True).select_option("grad_norm")
    expect(rule).to_contain_text(re.compile("Watching.*zzz"))
    button(page, "Charts").click()
    Chart(page, "Gradient norm").wait_for_step("zzz", 4)

    button(page, "Rules and roles").click()
    button(page, "Reset the role of zzz").click()
    wait_for(lambda: server.get(f"/runs/{run_id}")["role_overrides"] == {})


def test_two_role_changes_made_before_either_is_answered_both_hold(page, server):
    run_id = add_run(server, [(0, {"yyy": 1.0, "zzz": 1.0})])
    page.goto(f"{server.url}/runs/{run_id}?tab=watching")
    held = []
    page.route(f"**/runs/{run_id}", lambda r: held.append(r) if r.request.method == "PATCH" else r.fallback())
    roles = {"yyy": "entropy", "zzz": "grad_norm"}
    for metric, role in roles.items():
        page.get_by_label(f"Role of {metric}", exact=True).select_option(role)
    wait_for(lambda: page.evaluate("true") and len(held) == 2, "both changes to be sent")
    for route in held:
        route.fallback()
    wait_for(lambda: page.evaluate("true") and server.get(f"/runs/{run_id}")["role_overrides"] == roles)


@pytest.mark.long
def test_a_traceback_keeps_its_lines_and_fits_a_phone_as_does_the_timeline(new_page, server):
    lines = ["Traceback (most recent call last):", f'  File "/{"deep/" * 30}train.py", line 9', "    step()"]
    run_id = add_run(server, healthy_rows(range(3)))
    event = {"kind": "checkpoint", "text": "/checkpoints/" * 12}
    server.api.post(f"/runs/{run_id}/events", json=event).raise_for_status()
    ending = {"status": "failed", "status_reason": "\n".join(["ValueError: no", "", *lines])}
    server.api.put(f"/runs/{run_id}", json=ending).raise_for_status()
    page = new_page(viewport={"width": 375, "height": 800})
    page.goto(f"{server.url}/runs/{run_id}?tab=details")

    reason = page.locator(".status-reason")
    reason.get_by_text("ValueError: no").click()
    assert reason.locator("pre").inner_text().splitlines() == lines
    detail = page.get_by_role("region", name="Timeline").get_by_text(event["text"])
    for part in (reason, detail):
        box = part.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 375
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_link_to_a_run_that_has_not_started_waits_for_it(page, server, problems):
    problems.allow("404")
    run_id = new_id()
    page.goto(f"{server.url}/#/experiments/0/runs/{run_id}")  # as MLflow's client prints it
    expect(page.get_by_text("No such run")).to_be_visible()
    server.log(run_id, healthy_rows(range(5)))
    Chart(page, "Reward").wait_for_step("reward", 4)
