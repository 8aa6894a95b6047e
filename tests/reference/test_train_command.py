import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from stepwatch.reference import ppo
from stepwatch.reference.scenarios import SCENARIOS
from stepwatch_server.cli import main
from tests.support.server import STEPWATCH, clean_environment, new_id
from tests.support.waiting import wait_for


def train(*arguments):
    return CliRunner().invoke(main, ["train", *map(str, arguments)])


def test_the_list_shows_all_twelve_scenarios_without_torch():
    program = "import sys; sys.modules['torch'] = None; from stepwatch_server.cli import main; main()"
    listed = subprocess.check_output([sys.executable, "-c", program, "train", "--list"], text=True)
    assert [line.split()[0] for line in listed.splitlines()] == list(SCENARIOS)
    assert len(SCENARIOS) == 12


@pytest.mark.parametrize("name", ["grpo-healthy", "dqn-healthy", "c51-healthy", "ppo-healthy"])
def test_the_seed_decides_the_log(name, tmp_path):
    def log_of(seed):
        assert train(name, "--steps", 3, "--seed", seed, "--output", tmp_path / "log.jsonl").exit_code == 0
        return (tmp_path / "log.jsonl").read_text()

    assert log_of(1) == log_of(1) != log_of(2)


def test_check_reads_the_log_that_train_writes(tmp_path):
    train("ppo-healthy", "--steps", 4, "--output", tmp_path / "log.jsonl")
    report = json.loads(CliRunner().invoke(main, ["check", "--json", str(tmp_path / "log.jsonl")]).stdout)
    assert report["metrics"]["episode_return"]["count"] == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["grpo-typo"], "'grpo-typo' is not one of"),
        (["ppo-healthy", "--device", "gpu"], "torch cannot use 'gpu'"),
        (["ppo-healthy", "--device", "cuda:99"], "torch cannot use 'cuda:99'"),
        (["ppo-healthy", "--run-id", "a/b"], "'a/b' does not match"),
        (["ppo-healthy", "--run-id", "a", "--output", "log.jsonl"], "cannot go with --output"),
        (["ppo-healthy", "--output", "absent/log.jsonl"], "No such file or directory"),
    ],
)
def test_bad_arguments_are_named(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = train(*arguments)
    assert result.exit_code != 0
    assert cause in result.stderr


def test_a_run_arrives_with_its_config_annotations_and_checkpoints(server, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWATCH_URL", server.url)
    run_id = new_id()
    assert (
        train("dqn-healthy", "--steps", 30, "--run-id", run_id, "--checkpoint-dir", tmp_path).exit_code == 0
    )

    run = server.get(f"/runs/{run_id}")
    assert (run["status"], run["project"], run["total_steps"], run["config"]["gamma"]) == (
        "finished",
        "dqn",
        30,
        0.97,
    )
    assert server.series(run_id, "q_mean")["steps"] == list(range(1, 31))
    events = server.get(f"/runs/{run_id}/timeline")["events"]
    assert [event["step"] for event in events if event["kind"] == "annotation"] == [21]
    checkpoints = [event["text"] for event in events if event["kind"] == "checkpoint"]
    assert len(checkpoints) == 10
    assert "iqn_head.weight" in torch.load(checkpoints[-1])


def test_train_with_only_a_config_opens_and_finishes_a_run_of_its_own(server, monkeypatch):
    monkeypatch.setenv("STEPWATCH_URL", server.url)
    ppo.train(ppo.Config(steps=2, seed=4321))
    runs = server.get("/runs", project="ppo")["runs"]
    assert [(run["status"], run["step"]) for run in runs if run["config"].get("seed") == 4321] == [
        ("finished", 2)
    ]


def test_a_trainer_saves_and_stops_when_asked(server, tmp_path):
    run_id = new_id()
    command = [*STEPWATCH, "train", "ppo-healthy", "--steps", "100000", "--run-id", run_id]
    environment = clean_environment(STEPWATCH_URL=server.url, STEPWATCH_DIR=tmp_path, TMPDIR=tmp_path)

    def ask(action):
        server.api.post(
            f"/runs/{run_id}/requests", json={"action": action, "reason": "a test"}
        ).raise_for_status()

    def checkpoints():
        return [
            e["text"] for e in server.get(f"/runs/{run_id}/timeline")["events"] if e["kind"] == "checkpoint"
        ]

    with subprocess.Popen(command, env=environment) as trainer:
        try:
            wait_for(lambda: server.api.get(f"/runs/{run_id}").is_success, "the run", timeout=120)
            ask("checkpoint")
            wait_for(checkpoints, "a checkpoint")
            ask("stop")
            assert trainer.wait(60) == 0
        finally:
            trainer.kill()

    assert [Path(path).is_file() for path in checkpoints()] == [True]
    run = server.get(f"/runs/{run_id}")
    assert run["status"] == "stopped"
    assert "a test" in run["status_reason"]
