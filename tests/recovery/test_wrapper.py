"""`stepwatch run --recover` around real processes."""

import json
import math
import os
import signal
import sys

import psutil
import pytest

from tests.recovery.jobs import toy
from tests.support.client import ask, attempts, cli, events, points
from tests.support.server import free_port, new_id
from tests.support.waiting import wait_for

HEALTHY = [pytest.approx(0.99 ** (2 * step)) for step in range(1, 61)]


def test_a_failure_that_returns_goes_further_back_past_a_rotated_checkpoint(start, slack, tmp_path):
    job = start(toy("nan", "nan_unheard", rotate="0-30.json"), "--recover", 2).wait()
    assert job.launches() == [(0, None, None), (1, "0-20.json", 35), (2, "0-10.json", 35)]
    assert job.values("loss") == HEALTHY
    assert math.isfinite(json.loads((tmp_path / "node-0/final.json").read_text()))
    job.recovered(slack)
    [story] = job.stories()
    assert [(one["state"], one["request"]) for one in story["recoveries"]] == [
        ("relapsed", "done"),
        ("worked", "done"),
    ]
    assert story["steps_lost"] == (50 - 20) + (60 - 10)
    assert (
        "rolled back to step 10 on try 2, and has got past the failure. Lost: 80 steps and " in slack.texts[0]
    )


def test_a_job_that_always_fails_pages_once_and_exits_non_zero(start, slack, project, tmp_path):
    job = start(toy("crash", "nan"), "--recover", 1).wait(expect=1)
    assert job.launches() == [(0, None, None), (1, "0-30.json", 34)]
    assert (job.run["status"], job.states()) == ("failed", ["relapsed", "gave_up"])
    assert not (tmp_path / "node-0/final.json").exists()
    wait_for(lambda: not any(one["owed"] for one in project.listed("incidents")))
    [text] = slack.texts
    assert "Critical: " in text
    assert "Recovery gave up after 1 roll-back: no tries are left." in text


def test_a_hung_job_that_ignores_signals_is_ended_with_its_workers(start, slack, project, tmp_path):
    project.rule("no_progress", when={"seconds": 0.5, "critical_seconds": 2, "factor": 1.1})
    job = start(toy("hang"), "--recover", 3, "--grace", 0.3).wait()
    assert job.launches()[1] == (1, "0-30.json", 34)
    assert job.values("loss") == HEALTHY
    assert job.recovered(slack)["title"] == "No progress"
    worker = int((tmp_path / "node-0/worker.pid").read_text())
    assert not psutil.pid_exists(worker) or psutil.Process(worker).status() == psutil.STATUS_ZOMBIE


def test_two_nodes_resume_from_one_checkpoint_when_one_crashes(start, slack, project):
    run_id = new_id()
    shared = {"run_id": run_id, "STEPWATCH_LAUNCH": "both"}
    waiting = start(toy("wait"), "--recover", 1, RANK="0", **shared)
    waiting.wait_for_step(50)
    crashing = start(toy("crash"), "--recover", 1, RANK="1", **shared)
    crashing.wait(), waiting.wait()
    first, second = waiting.launches()[2:]
    assert first == second
    assert first[0] == 1
    waiting.recovered(slack)
    assert [attempt["ranks"] for attempt in attempts(project.server, run_id)] == [[0, 1]] * 2


@pytest.mark.long
def test_a_program_with_no_client_is_launched_again_after_a_crash(start, slack):
    program = ["sh", "-c", 'test "$STEPWATCH_RECOVERY$STEPWATCH_RESUME_FROM" = 1 || exit 7']
    job = start(program, "--recover", 1, "--recover-on", "lots").wait()
    assert job.recovered(slack)["checkpoint"] is None
    assert job.log_path.read_text().count("there is no rule called lots") == 1


@pytest.mark.long
@pytest.mark.parametrize("how", ["signal", "request"])
def test_a_job_that_someone_stops_stays_stopped(start, project, how):
    job = start(toy("wait"), "--recover", 2)
    job.wait_for_step(50)
    if how == "signal":
        os.killpg(job.process.pid, signal.SIGTERM)
    else:
        ask(project.server, job.id, "stop")
    job.wait(expect=128 + signal.SIGTERM if how == "signal" else 0)
    assert (len(job.launches()), job.run["status"], job.stories()) == (1, "stopped", [])


@pytest.mark.long
def test_a_stop_by_a_rule_that_no_roll_back_answers_exits_non_zero(start, project):
    low = {"type": "threshold", "metric": "loss", "below": 0.5}
    project.rule(new_id(), when=low, severity="critical", action="stop")
    job = start(toy("wait"), "--recover", 2).wait(expect=1)
    assert (len(job.launches()), job.run["status"]) == (1, "stopped")
    assert [event["state"] for event in events(project.server, job.id, "stop_request")] == ["done"]


def test_with_the_server_down_nothing_is_stopped_or_rolled_back(start, tmp_path):
    job = start(toy("nan_unheard"), "--recover", 2, url=f"http://127.0.0.1:{free_port()}").wait()
    assert len(job.launches()) == 1
    assert (tmp_path / "node-0/0-60.json").exists()


@pytest.mark.long
def test_a_crash_while_the_server_is_down_is_rolled_back_once_it_is_up(start, start_server):
    server = start_server()
    job = start(toy("wait"), "--recover", 2, url=server.url)
    wait_for(
        lambda: len(points(server, job.id, "loss")) == 50 and len(events(server, job.id, "checkpoint")) == 5
    )
    server.stop()
    [trainer] = [one for one in psutil.Process(job.process.pid).children() if "run" not in one.cmdline()]
    trainer.kill()
    wait_for(lambda: "waiting up to 60 s for the server" in job.log_path.read_text())
    assert len(job.launches()) == 1
    server.start()
    assert job.wait().launches()[1] == (1, "0-50.json", 50)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--grace", 5], "need --recover"),
        (["--recover", -1], "not in the range"),
        (["--recover", 1, "--grace", "nan"], "not a number of seconds"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, words):
    assert words in cli("run", *options, "--", sys.executable, expect=2)
