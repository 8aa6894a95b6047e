"""A page arrives when a trainer dies, however Slack behaves, and not because the server was away."""

import math
import subprocess
import sys
import time

import pytest

from tests.support.commands import stepwatch
from tests.support.server import clean_environment
from tests.support.waiting import wait_for

TRAINER = """
import itertools, time, stepwatch
run = stepwatch.init(id="overnight", gpu_metrics=False)
for step in itertools.count():
    run.log({"loss": 1.0}, step=step)
    time.sleep(0.01)
"""


@pytest.fixture
def start_trainer(tmp_path):
    started = []

    def start(server):
        environment = clean_environment(STEPWATCH_URL=server.url, STEPWATCH_DIR=tmp_path / "spool")
        started.append(subprocess.Popen([sys.executable, "-c", TRAINER], env=environment))
        wait_for(
            lambda: any((run["step"] or 0) > 50 for run in server.get("/runs")["runs"]), "the first steps"
        )
        return started[-1]

    yield start
    for trainer in started:
        trainer.kill()
        trainer.wait()


def test_a_killed_trainer_pages_once_slack_is_back_and_in_order(
    start_server, start_trainer, database_url, slack, tmp_path
):
    slack.stop()
    server = start_server("--lost-after", 5, db=database_url, STEPWATCH_SLACK_WEBHOOK=slack.url)
    trainer = start_trainer(server)
    server.log("diverged", [(step, {"loss": 1.0 if step < 30 else math.nan}) for step in range(60)])
    trainer.kill()
    wait_for(lambda: server.get("/runs/overnight")["status"] == "lost", "the run to turn lost")
    stepwatch("sync", tmp_path / "spool")
    assert "\nstepwatch_outbox_depth 2.0" in server.api.get(f"{server.url}/metrics").text

    slack.answer(429, "rate_limited", {"Retry-After": 1})
    slack.start()
    first, second = (message["text"] for message in slack.wait_for(2))
    assert ("diverged" in first, "overnight" in second) == (True, True)
    assert server.get("/runs/overnight")["status"] == "lost", "a dead trainer's spool does not revive it"
    steps = server.series("overnight", "loss", max_points=100_000)["steps"]
    assert steps == list(range(len(steps)))
    assert "\nstepwatch_delivery_failures_total 0.0" not in server.api.get(f"{server.url}/metrics").text


@pytest.mark.long
def test_a_server_that_was_away_pages_only_for_the_trainer_that_died(
    start_server, start_trainer, database_url, slack
):
    server = start_server("--lost-after", 15, db=database_url, STEPWATCH_SLACK_WEBHOOK=slack.url)
    start_trainer(server)
    server.api.post("/runs/died-meanwhile/heartbeat").raise_for_status()
    server.kill()
    time.sleep(16)  # the fault itself: an absence longer than --lost-after
    server.start()
    [page] = slack.wait_for(1)
    assert "died-meanwhile" in page["text"]
    assert (server.get("/runs/overnight")["status"], server.alerts("overnight")) == ("running", [])
