"""A job under `stepwatch run --recover`, and what the server makes of it."""

import json
import sys
from pathlib import Path

from tests.support.client import points
from tests.support.server import STEPWATCH, new_id
from tests.support.waiting import wait_for

TRAINERS = Path(__file__).parent / "trainers"


def toy(*faults, **settings):
    """The command of a quick trainer that has the nth fault in its nth launch. See trainers/toy.py."""
    return [sys.executable, TRAINERS / "toy.py", json.dumps({"faults": faults, **settings})]


class Job:
    def __init__(self, project, folder, run_id=None):
        self.id = run_id or new_id()
        self.process = None
        self.log_path = folder / "output.log"
        self._project = project
        self._server = project.server
        self._folder = folder

    def command(self, program, *options):
        words = [
            *STEPWATCH,
            "run",
            "--id",
            self.id,
            "--project",
            self._project.name,
            *options,
            "--",
            *program,
        ]
        return list(map(str, words))

    def wait(self, expect=0):
        assert self.process.wait(280) == expect, self.log_path.read_text()
        return self

    @property
    def run(self):
        return self._server.get(f"/runs/{self.id}")

    def launches(self):
        """The toy's account of each: its recovery's number, its checkpoint's file name, and the onset."""
        path = self._folder / "launches.jsonl"
        return [tuple(json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []

    def values(self, metric):
        return [float(value) for _, value in points(self._server, self.id, metric)]

    def wait_for_step(self, step):
        wait_for(lambda: len(self.values("loss")) >= step, f"step {step}")

    def stories(self):
        return self._server.get(f"/runs/{self.id}/recoveries")["stories"]

    def states(self):
        return [one["state"] for story in self.stories() for one in story["recoveries"]]

    def recovered(self, slack):
        """Checks that all went well and that this is the only thing said. Gives the last recovery."""
        text = slack.wait_for(1)[0]["text"]
        assert "Recovered: " in text, text
        outcome = self.run["status"], self.run["health"], self.states()[-1]
        assert outcome == ("finished", "ok", "worked"), (outcome, self._project.listed("alerts"))
        assert not any(one["owed"] for one in self._project.listed("incidents"))
        assert len(slack.texts) == 1
        return self.stories()[-1]["recoveries"][-1]
