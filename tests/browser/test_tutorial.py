"""docs/tutorial.md, followed as it is printed. `make screenshot` keeps this test's pictures for it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.runs import button
from tests.support.manual import snippets
from tests.support.server import clean_environment
from tests.support.slack import Slack
from tests.support.waiting import wait_for

THREE_CHARTS_ARE_DRAWN = (
    """[...document.querySelectorAll(".plot")].filter((plot) => plot.data?.length).length >= 3"""
)


@pytest.mark.long
def test_the_tutorial(new_page, start_server, tmp_path):
    start, train, overflow, recover, clamped, tune = snippets("tutorial.md", "sh")
    pictures = Path(os.environ.get("TUTORIAL_PICTURES", tmp_path))
    page = new_page(viewport={"width": 1280, "height": 940})

    def type_in(commands):
        environment = clean_environment(
            STEPWATCH_URL=server.url,
            STEPWATCH_DIR=tmp_path / "spool",
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        )
        commands = commands.replace("localhost:8750", f"localhost:{server.port}")
        return subprocess.run(["sh", "-ec", commands], env=environment, cwd=tmp_path).returncode

    def visit(run):
        page.goto(f"{server.url}/runs/{run}")
        wait_for(lambda: page.evaluate(THREE_CHARTS_ARE_DRAWN), "the charts")

    with Slack() as slack:
        assert start == "stepwatch serve\n"
        server = start_server(STEPWATCH_SLACK_WEBHOOK=slack.url)
        assert type_in(train) == 0
        assert server.get("/runs/healthy")["health"] == "ok"

        assert type_in(overflow) == 0
        (paged,) = slack.wait_for(1)
        assert re.search("Critical.*KL overflow", paged["text"])
        visit("overflow")
        incident = page.get_by_role("region", name="Incident", exact=True)
        expect(incident).to_contain_text(
            re.compile("Critical.*kl_overflow.*max_log_ratio rose.*After the onset")
        )
        page.screenshot(path=pictures / "incident.png")
        button(incident, "Acknowledge").click()
        button(incident, "Real").click()
        expect(incident).to_contain_text("Marked as real")

        assert type_in(recover) == 0
        _, calm = slack.wait_for(2)
        assert "Recovered" in calm["text"]
        visit("recovered")
        expect(page.get_by_role("region", name="Recovery")).to_contain_text("Recovered")
        page.screenshot(path=pictures / "recovery.png")

        assert type_in(clamped) == 0
        assert server.get("/runs/clamped")["health"] == "warning"
        visit("clamped")
        button(page, "Expected").click()
        button(page, "Mark as expected").click()
        expect(page.get_by_role("region", name="clamp_binding")).to_contain_text("marked real")
        page.screenshot(path=pictures / "tuning.png")
        assert server.get("/runs/clamped")["health"] == "ok"

        type_in(tune)
        stopped = server.get("/runs/stopped")
        assert stopped["status"] == "stopped"
        assert stopped["step"] < server.get("/runs/overflow")["step"]
