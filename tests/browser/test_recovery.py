"""Rolling back from the run's page, and the story that the page then tells."""

import re

import pytest
from playwright.sync_api import expect

from tests.alerts.project import Project, broken, healthy
from tests.browser.runs import button
from tests.recovery.nodes import Node
from tests.support.server import new_id


@pytest.fixture
def project(server):
    made = Project(server)
    yield made
    made.clean_up()


def test_a_person_rolls_a_job_back_and_the_page_follows_it(page, project):
    hot = {"type": "threshold", "metric": "loss", "above": 1.3}
    project.rule(new_id(), when=hot, severity="critical", description="Too hot")
    node = Node(project)
    node.log(healthy(1, 35) + [(step, {"loss": 1.4}) for step in range(35, 50)])
    page.goto(f"{project.server.url}/runs/{node.run}")
    button(page, "Roll back").click()
    expect(page.get_by_role("dialog")).to_contain_text("from its checkpoint of step 30")
    button(page.get_by_role("dialog"), "Roll back").click()
    story = page.get_by_role("region", name="Recovery")
    expect(story).to_contain_text(
        re.compile("Rolling back.*from step 35.*asked for the roll-back.*Request asked")
    )
    expect(page.get_by_text("The page is held back while the job recovers")).to_be_visible()
    node.log([(50, {"loss": 1.4})])
    expect(story).to_contain_text("Request seen")

    node.end()
    node.launch()
    node.log(healthy(31, 40) + broken(40, 55))
    node.end()
    node.launch()
    project.call(
        "POST", f"/runs/{node.run}/events", {"kind": "annotation", "step": 20, "text": "<b>new</b> seed"}
    )
    node.log(healthy(21, 45))
    expect(story).to_contain_text("It has recovered once it reaches step 73")
    node.log(healthy(45, 80))
    expect(story).to_contain_text(re.compile(r"^Recovered.*Lost 54 steps and \d+ s"))
    expect(story.get_by_role("listitem")).to_have_text(
        [
            re.compile("Attempt 1.*from step 35; stopped at step 50"),
            re.compile("Attempt 2.*Resumed from step 30. Non-finite values from step 40"),
            re.compile(r"Attempt 3.*Resumed from step 20 \(<b>new</b> seed\). It got past the failure"),
        ]
    )
    story.get_by_role("link", name="Show what broke").click()
    expect(page.get_by_text("These charts show attempt 1")).to_be_visible()


@pytest.mark.long
def test_a_job_with_no_wrapper_says_why_it_cannot_be_rolled_back_and_how_far_a_stop_has_got(page, project):
    run = project.failed_run()
    page.goto(f"{project.server.url}/runs/{run}")
    button(page, "Roll back").click()
    expect(page.get_by_text(re.compile("cannot be rolled back.*--recover"))).to_be_visible()
    button(page.get_by_role("region", name="Incident", exact=True), "Ask to stop").click()
    button(page.get_by_role("dialog"), "Ask to stop").click()
    expect(page.get_by_text("not seen by the job yet")).to_be_visible()
    project.server.log(run, broken(80, 81), launch="first")
    expect(page.get_by_text("seen by the job, and not done yet")).to_be_visible()
    project.call("PUT", f"/runs/{run}", {"status": "stopped"})
    button(page, "Details").click()
    expect(page.get_by_role("listitem").filter(has_text="Stop request")).to_contain_text("done")
    expect(page.get_by_text("not done yet")).to_have_count(0)
