"""The lower bounds in pyproject.toml are true: with each package at its bound, the main job works."""

import json
import subprocess
import sys
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement

from tests.logs.support import EVENTS_HEADER, scalar
from tests.support.manual import ROOT
from tests.support.server import clean_environment
from tests.support.slack import Slack

TRAINER = """
import math, stepwatch
with stepwatch.init(id="old", config={"lr": 0.1}) as run:
    for step in range(50):
        run.log({"loss": 1 / (step + 1) if step < 40 else math.nan}, step=step)
"""


def floors():
    for needed in map(Requirement, requires("stepwatch")):
        if needed.marker is None or any(needed.marker.evaluate({"extra": e}) for e in ("server", "postgres")):
            yield from (f"{needed.name}=={at.version}" for at in needed.specifier if at.operator == ">=")


@pytest.mark.long
def test_the_lowest_allowed_versions_work(tmp_path, start_server, database_url):
    programs = tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", "--quiet", f"{ROOT}[postgres]", *set(floors())], check=True)
    stepwatch, events = str(programs / "stepwatch"), tmp_path / "events.out.tfevents.1.host"
    events.write_bytes(EVENTS_HEADER + b"".join(scalar(step, "loss", 0.5) for step in range(3)))

    with Slack() as slack:
        server = start_server(command=[stepwatch], db=database_url, STEPWATCH_SLACK_WEBHOOK=slack.url)
        node = clean_environment(STEPWATCH_URL=server.url, STEPWATCH_DIR=tmp_path / "spool")

        def run(*command):
            return subprocess.run(command, env=node, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout

        run(stepwatch, "run", "--id", "old", "--", programs / "python", "-c", TRAINER)
        slack.wait_for(1)
    run(stepwatch, "import", events, "--run-id", "imported")
    assert server.series("imported", "loss")["values"] == [0.5] * 3
    assert len(server.series("old", "loss")["steps"]) == 50
    assert json.loads(run(stepwatch, "check", "--json", events))["metrics"]["loss"]["count"] == 3
    assert b"imported" in run(stepwatch, "runs")
    for path in ("/", "/metrics", "/openapi.json", "/api/v1/runs?sort=-metric:loss&limit=1"):
        assert server.api.get(server.url + path).is_success, path
