"""What a script with no wrapper can say and ask."""

import math

import pytest

import stepwatch
from tests.alerts.project import Project
from tests.support.client import ask, events, run_script, snippet
from tests.support.commands import make_token
from tests.support.server import free_port, new_id
from tests.support.waiting import wait_for

PRELUDE = """
import math, pathlib, time
total_steps, weights = 10_000, []
def train_step():
    weights.append(1.0 if len(weights) < 35 else math.nan)
    time.sleep(0.01 * (len(weights) > 50))
    return {"loss": weights[-1]}
def save(step="final"):
    pathlib.Path(f"saved-{step}").touch()
    return f"saved-{step}"
def load(path):
    print(path)
    if path:
        raise SystemExit
    return 0
"""


@pytest.fixture
def run(project):
    with stepwatch.init(project=project.name, url=project.server.url, gpu_metrics=False) as opened:
        yield opened


def test_the_documented_script_skips_its_last_save_and_finds_its_way_back(start_server, tmp_path):
    server = start_server(STEPWATCH_TOKEN="the-admins")
    Project(server).call("PUT", "/rules/nonfinite", {"action": "stop"})
    variables = {"STEPWATCH_URL": server.url, "STEPWATCH_TOKEN": make_token(server.db, "node", "ingest")}
    script = PRELUDE + snippet("recovery.md", "Without the wrapper").replace("100", "10")
    assert run_script(tmp_path, script, expect=1, **variables)[0] == "None\n"
    assert not (tmp_path / "saved-final").exists()
    assert (tmp_path / "saved-40").exists()
    (tmp_path / "saved-30").unlink()
    assert run_script(tmp_path, script, **variables)[0] == "saved-20\n"


def test_a_persons_stop_is_not_a_rules(project, run):
    wait_for(lambda: project.listed("runs"))
    ask(project.server, run.id, "stop")
    wait_for(lambda: run.should_stop)
    assert not run.stopped_by_rule


def test_with_the_server_down_no_checkpoint_is_called_good(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("stepwatch.client.run._ANSWER_SECONDS", 0.2)
    run = stepwatch.init(url=f"http://127.0.0.1:{free_port()}", gpu_metrics=False)
    run.checkpoint(tmp_path)
    assert run.last_good_checkpoint() is None
    assert "cannot tell which checkpoint is good" in caplog.text
    run.finish(timeout=0)


def curriculum(run, announce):
    """A reward that is learnt, and then starts again from nothing on a harder stage."""
    for step in range(600):
        if step == 300 and announce:
            run.expect_change("stage 2")
        reward = min(step / 150, 1) if step < 300 else 0.02
        run.log({"reward": reward + step % 7 / 500}, step=step)
    run.last_good_checkpoint()  # which sends all that was logged


def test_a_planned_change_pages_only_if_it_is_not_announced(project, run):
    with stepwatch.init(
        id=new_id(), project=project.name, url=project.server.url, gpu_metrics=False
    ) as silent:
        curriculum(silent, announce=False)
    curriculum(run, announce=True)
    assert {(one["run"], one["rule"]) for one in project.listed("alerts")} == {(silent.id, "reward_collapse")}
    assert [(one["step"], one["text"]) for one in events(project.server, run.id, "expected_change")] == [
        (299, "stage 2")
    ]
    project.call("PUT", f"/runs/{run.id}", {"config": {"calls for": "a replay"}})
    assert project.listed("alerts", run=run.id) == []

    project.call("POST", f"/runs/{silent.id}/events", {"kind": "expected_change", "step": 299})
    assert project.listed("alerts", state="firing") == []


def test_after_a_planned_change_a_nan_and_a_later_collapse_still_page(project, run):
    run.log({"loss": 1.0, "reward": 0.9}, step=0)
    run.expect_change()
    for step in range(1, 20):
        run.log({"loss": math.nan}, step=step)
    for step in range(20, 620):
        run.log({"reward": (min(step / 150, 1) if step < 320 else 0.02) + step % 7 / 500}, step=step)
    run.finish()
    assert {one["rule"] for one in project.listed("alerts", severity="critical")} == {
        "nonfinite",
        "reward_collapse",
    }


def test_a_trainer_raises_its_own_alert(project, run, slack, caplog):
    run.log({"loss": 1.0}, step=7)
    run.alert("Grader is timing out", severity="critical")
    run.alert("Disk is filling", severity="grave")
    assert "Grader is timing out" in slack.wait_for(1)[0]["text"]
    run.finish()
    assert [(one["severity"], one["step"]) for one in project.listed("alerts")] == [
        ("warning", 7),
        ("critical", 7),
    ]
    assert "not 'grave'" in caplog.text
