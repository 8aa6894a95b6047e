"""The checkpoint that an incident recommends, after restarts."""

import math

import pytest

from tests.support.server import new_id


class Job:
    def __init__(self, server):
        self.server, self.id, self.launches = server, new_id(), 0

    def launch(self, first, last, nan_from=math.inf, saves=(), path="{launch}/{step}", at_start=None):
        self.launches += 1
        sender = {"launch": f"launch-{self.launches}"}
        if at_start:
            self.server.log(self.id, [(0, at_start)], **sender)
        rows = [(step, {"loss": math.nan if step >= nan_from else 1.0}) for step in range(first, last)]
        for step in saves:
            text = path.format(launch=self.launches, step=step)
            event = {"kind": "checkpoint", "step": step, "text": text, **sender}
            self.server.api.post(f"/runs/{self.id}/events", json=event).raise_for_status()
        self.server.log(self.id, rows, **sender)

    def crash(self):
        ending = {"status": "failed", "launch": f"launch-{self.launches}"}
        self.server.api.put(f"/runs/{self.id}", json=ending).raise_for_status()

    def advice(self):
        newest = max(self.server.alerts(self.id), key=lambda alert: alert["id"])
        assert newest["attempt"] == self.launches
        return newest["checkpoint"] and newest["checkpoint"]["path"]


@pytest.fixture
def job(server):
    return Job(server)


def test_what_an_abandoned_attempt_saved_after_its_nan_is_passed_over(job):
    job.launch(0, 220, nan_from=150, saves=[100, 200])
    job.launch(101, 300, nan_from=250)
    assert job.advice() == "1/100"
    job.launch(101, 300, nan_from=280, saves=[180])
    assert job.advice() == "3/180"


@pytest.mark.parametrize("at_start", [None, {"parameters": 7e9}, {"gpu/0/power": 300}])
def test_a_sound_checkpoint_of_an_abandoned_branch_is_passed_over(job, at_start):
    job.launch(0, 220, saves=[100, 200])
    job.launch(101, 300, at_start=at_start)
    job.crash()
    assert job.advice() == "1/100"


def test_an_attempt_that_resumed_from_spoilt_weights_is_sent_further_back(job):
    job.launch(0, 201, nan_from=150, saves=[100, 200])
    job.launch(201, 230)
    job.crash()
    assert job.advice() == "1/100"


def test_a_fresh_start_inherits_nothing(job):
    job.launch(0, 220, saves=[100, 200])
    job.launch(0, 300, nan_from=250)
    assert job.advice() is None


def test_a_file_that_has_been_overwritten_since_is_not_recommended(job):
    job.launch(0, 220, nan_from=150, saves=[100, 200], path="last.pt")
    assert job.advice() is None
