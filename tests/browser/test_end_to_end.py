"""A real trainer streams to a real server, watched by a real browser. Only Slack is a stand-in."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.browser.charts import Chart
from tests.support.installs import borrowed_torch, install
from tests.support.server import STEPWATCH, clean_environment
from tests.support.slack import Slack
from tests.support.waiting import wait_for


@pytest.fixture(params=["checkout", *(pytest.param(how, marks=pytest.mark.long) for how in ("wheel", "git"))])
def command(request, tmp_path):
    return STEPWATCH if request.param == "checkout" else install(request.param, tmp_path)


def start_training(command, server, scenario):
    spool = server.folder / "spool"
    environment = clean_environment(STEPWATCH_URL=server.url, STEPWATCH_DIR=spool, **borrowed_torch())
    return subprocess.Popen(
        [*command, "train", scenario, "--run-id", scenario], env=environment, cwd=server.folder
    )


def test_an_overflow_moves_the_charts_turns_critical_and_pages_once(page, start_server, command):
    with Slack() as slack:
        server = start_server(command=command, STEPWATCH_SLACK_WEBHOOK=slack.url)
        with start_training(command, server, "grpo-healthy") as trainer:
            assert trainer.wait() == 0
        assert server.get("/runs/grpo-healthy")["health"] != "critical"

        server.api.put("/runs/grpo-k3-overflow", json={}).raise_for_status()
        loads = []
        page.on("load", loads.append)
        page.goto(f"{server.url}/runs/grpo-k3-overflow")
        expect(page.get_by_text("No metrics yet")).to_be_visible()

        reward = Chart(page, "Reward shaping")
        lengths = set()
        with start_training(command, server, "grpo-k3-overflow") as trainer:

            def trainer_has_ended():
                lengths.add(len(reward.steps("reward_before_mean")))
                return trainer.poll() is not None

            wait_for(trainer_has_ended, "the trainer to end", timeout=240)
            assert trainer.returncode == 0
        reward.wait_for_step("reward_before_mean", server.get("/runs/grpo-k3-overflow")["step"])
        assert len(lengths) > 1

        incident = page.get_by_role("region", name="Incident")
        expect(incident).to_contain_text(re.compile("Critical.*kl_overflow"))
        assert Chart(page, "Gradient norm").steps("NaN")
        assert len(loads) == 1

        slack.wait_for(1)
        wait_for(lambda: server.get("/channels")["channels"][0]["waiting"] == 0, "the outbox to empty")
        [message] = slack.messages
        link = re.search(
            r"/runs/grpo-k3-overflow\?from=(\d+)&(?:amp;)?to=(\d+)&(?:amp;)?alert=\d+", json.dumps(message)
        )
        page.goto(server.url + link[0].replace("&amp;", "&"))
        Chart(page, "Gradient norm").wait_for_range(int(link[1]), int(link[2]))
