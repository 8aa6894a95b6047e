import math
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict

import pytest

from stepwatch import wire
from stepwatch.demo.record import record
from stepwatch.demo.recording import SECONDS, Recording
from stepwatch.reference.scenarios import SCENARIOS
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.engine import Engine
from stepwatch_server.detect.rules import RuleSet
from tests.support.server import clean_environment
from tests.support.waiting import wait_for

NAMED_ALERTS = {"divergence", "kl_overflow", "bounds_mismatch", "reward_hacking"}
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules.update(torch=None, numpy=None, gymnasium=None);"
    "runpy.run_module('stepwatch.demo', run_name='__main__')"
)
DEMO = [sys.executable, "-c", WITHOUT_TORCH]


@contextmanager
def running(command, server, **variables):
    environment = clean_environment(
        STEPWATCH_URL=server.url, STEPWATCH_DIR=server.folder / "spool", **variables
    )
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def demo_runs(server):
    return server.get("/runs", project="demo")["runs"]


def wait_until_all_stream(server):
    def streaming():
        return sum(run["status"] == "running" and bool(run["step"]) for run in demo_runs(server))

    wait_for(lambda: streaming() == len(SECONDS), "every demo run to stream")


@pytest.mark.parametrize("name", SECONDS)
def test_a_recording_has_its_scenarios_present_settings_and_metrics(name):
    """If this fails, run `python -m stepwatch.demo.record`."""
    recording = Recording.load(name)
    assert recording.config == asdict(SCENARIOS[name].config(checkpoint_dir="checkpoints"))
    assert recording.steps[0].metrics.keys() == record(name, steps=1).steps[0].metrics.keys()


def test_a_recording_survives_its_file(tmp_path):
    recording = record("dqn-healthy", steps=10, mse_warmup_steps=2)
    recording.steps[0].metrics["loss"] = -math.inf
    recording.save(tmp_path)
    assert Recording.load("dqn-healthy", tmp_path) == recording
    assert (len(recording.steps[2].annotations), recording.steps[2].checkpoints) == (
        1,
        ["checkpoints/step-3.pt"],
    )


def test_the_named_alerts_are_due_within_the_first_45_seconds():
    critical = set()
    for name, seconds in SECONDS.items():
        recording = Recording.load(name)
        played = recording.steps[: len(recording.steps) * 45 // seconds]
        engine = Engine(RuleSet.builtin(), RunContext(config=recording.config))
        engine.feed(wire.frames_of(wire.Row(step.number, step.metrics) for step in played))
        critical |= {finding.rule for finding in engine.findings() if finding.severity == "critical"}
    assert critical >= NAMED_ALERTS


def test_the_demo_plays_without_torch_and_replaces_its_earlier_runs(start_server):
    server = start_server(STEPWATCH_TOKEN="a-long-enough-admin-token")
    for _ in range(2):
        with running([*DEMO, "--speed", "200"], server, STEPWATCH_TOKEN="a-long-enough-admin-token") as demo:
            assert (demo.communicate(timeout=120)[1], demo.returncode) == ("", 0)

    runs = demo_runs(server)
    assert sorted(run["name"] for run in runs) == sorted(f"{name} (recording)" for name in SECONDS)
    assert {(run["status"], run["source"], run["step"] == run["total_steps"]) for run in runs} == {
        ("finished", "demo", True)
    }
    assert all(run["health"] == "ok" for run in runs if "healthy" in run["name"])
    alerts = server.get("/alerts", project="demo", severity="critical")["alerts"]
    assert {alert["rule"] for alert in alerts} >= NAMED_ALERTS
    assert len(server.get("/runs/demo-grpo-healthy/timeline")["attempts"]) == 1
    assert server.series("demo-grpo-k3-overflow", "grad_norm")["values"][-1] == "NaN"
    assert server.get("/runs/demo-grpo-reward-hack/samples")["rows"][0]["completion"].count("because") == 6
    assert server.get("/runs/demo-grpo-healthy/histograms")["count"] == 300


def test_the_demo_leaves_alone_a_users_run_that_has_one_of_its_ids(start_server):
    server = start_server()
    server.log("demo-grpo-healthy", [(1, {"kl": 7.0})])
    with running([*DEMO, "--speed", "1000"], server) as demo:
        assert demo.wait(120) == 0
    assert server.series("demo-grpo-healthy", "kl")["values"] == [7]


@pytest.mark.parametrize("ending", ["sigterm", "parent killed"])
def test_an_interrupted_demo_exits_and_leaves_no_run_to_be_lost(start_server, ending):
    server = start_server()
    parent = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    with running(DEMO if ending == "sigterm" else [*parent, *DEMO], server) as process:
        wait_until_all_stream(server)
        process.terminate() if ending == "sigterm" else process.kill()
        # The pipe closes only when the demo itself has gone.
        assert process.communicate(timeout=60)[1] == ""
    assert {run["status"] for run in demo_runs(server)} == {"stopped"}
