"""Real training that breaks for real, and ends well with no person involved."""

import json
import math
import shlex
import statistics
import sys
from pathlib import Path

import pytest
import torch

from tests.recovery.jobs import TRAINERS, Job, toy
from tests.support.client import attempts, cli
from tests.support.server import STEPWATCH, free_port

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
ON_LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def is_finite(weights):
    return all(weight.isfinite().all() for weight in weights.values())


def test_the_k3_overflow_is_rolled_back_and_cured(start, slack, tmp_path):
    program = [*STEPWATCH, "train", "grpo-k3-overflow"]
    job = start(program, "--recover", 2, TMPDIR=str(tmp_path)).wait()
    recovery = job.recovered(slack)
    assert job.log_path.read_text().count("Stop requested by rule kl_overflow") == 1
    resumed_from = Path(recovery["checkpoint"]["path"])
    assert recovery["checkpoint"]["step"] < recovery["onset_step"]
    assert recovery["notes"] == ["Recovery 1: bounded_k3 is now True, kl_dtype is now float32"]
    assert is_finite(torch.load(resumed_from))
    assert is_finite(torch.load(resumed_from.with_name("recovery-1-step-300.pt")))
    assert all(map(math.isfinite, job.values("grad_norm")))

    cli("train", "grpo-healthy", "--output", tmp_path / "healthy.jsonl")
    rows = map(json.loads, (tmp_path / "healthy.jsonl").read_text().splitlines())
    healthy = [row["metrics"]["reward"] for row in rows if "metrics" in row]
    rewards = job.values("reward")
    assert len(rewards) == 300
    assert statistics.mean(rewards[-20:]) == pytest.approx(statistics.mean(healthy[-20:]), abs=0.05)


@pytest.mark.long
def test_both_ranks_of_a_torchrun_job_resume_from_one_checkpoint(start, slack, project, tmp_path):
    program = [*TORCHRUN, *ON_LOOPBACK, TRAINERS / "regression.py"]
    job = start(program, "--recover", 2, GLOO_SOCKET_IFNAME="lo").wait()
    assert job.recovered(slack)["checkpoint"] == {"step": 20, "path": str(tmp_path / "0-20.pt")}
    assert [(tmp_path / f"resumed-1-{rank}").read_text() for rank in (0, 1)] == [
        str(tmp_path / "0-20.pt")
    ] * 2
    assert [attempt["ranks"] for attempt in attempts(project.server, job.id)] == [[0, 1]] * 2
    assert not is_finite(torch.load(tmp_path / "0-30.pt")["weights"])
    final = torch.load(tmp_path / "1-120.pt")["weights"]
    assert final["weight"][0].tolist() == pytest.approx([1] * 4, abs=0.01)


@pytest.mark.long
def test_a_transformers_job_keeps_every_checkpoint_and_never_saves_broken_weights(start, slack, tmp_path):
    from safetensors.torch import load_file

    job = start([sys.executable, TRAINERS / "language_model.py"], "--recover", 2).wait()
    assert job.recovered(slack)["checkpoint"]["path"] == str(tmp_path / "out/checkpoint-20")
    assert not is_finite(load_file(tmp_path / "out/_abandoned-1/checkpoint-30/model.safetensors"))
    assert not (tmp_path / "final-0").exists()
    assert is_finite(load_file(tmp_path / "final-1/model.safetensors"))
    losses = job.values("loss")
    assert (len(losses), losses[-1] < 0.1) == (150, True)


@pytest.mark.long
def test_a_lightning_job_keeps_every_checkpoint_and_never_saves_broken_weights(start, slack, tmp_path):
    job = start([sys.executable, TRAINERS / "lightning_regression.py"], "--recover", 2).wait()
    assert job.recovered(slack)["checkpoint"]["path"] == str(tmp_path / "out/step=20.ckpt")
    assert not is_finite(torch.load(tmp_path / "out/step=30.ckpt")["state_dict"])
    assert is_finite(torch.load(tmp_path / "out/step=30-v1.ckpt")["state_dict"])
    assert not (tmp_path / "final-0.ckpt").exists()
    final = torch.load(tmp_path / "final-1.ckpt")["state_dict"]
    assert final["layer.weight"][0].tolist() == pytest.approx([1] * 4, abs=0.05)


@pytest.mark.long
def test_a_stable_baselines_job_goes_on_from_its_saved_policy(start, slack, tmp_path):
    from stable_baselines3 import PPO

    job = start([sys.executable, TRAINERS / "cartpole.py"], "--recover", 2).wait()
    saved = job.recovered(slack)["checkpoint"]
    step, weights = json.loads((tmp_path / "start-1.json").read_text())
    assert (saved["step"], step, job.run["step"]) == (128, 129, 512)
    assert weights == PPO.load(saved["path"]).policy.action_net.weight.tolist()
    assert weights != json.loads((tmp_path / "start-0.json").read_text())[1]
    assert (tmp_path / "out/_abandoned-1/rl_model_999_steps.zip").exists()


@pytest.mark.long
@pytest.mark.parametrize("layout", ["around srun", "under srun"])
def test_a_slurm_job_recovers_within_its_allocation(slurm, project, slack, tmp_path, layout):
    job = Job(project, tmp_path)
    program = [sys.executable, TRAINERS / "regression.py"]
    # As on a real cluster, each task takes its rank from Slurm.
    task = ["sh", "-c", f"RANK=$SLURM_PROCID exec {shlex.join(map(str, program))}"]
    if layout == "around srun":
        command = job.command(["srun", *task], "--recover", 2)
    else:
        command = ["srun", *job.command(task, "--recover", 2)]
    group = {
        "WORLD_SIZE": 2,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    number = slurm.submit(command, "--ntasks=2", folder=tmp_path, STEPWATCH_URL=project.server.url, **group)
    slurm.wait_for_state(number, "COMPLETED", "FAILED")
    assert slurm.state(number) == "COMPLETED", (tmp_path / f"slurm-{number}.out").read_text()
    job.recovered(slack)
    assert [(tmp_path / f"resumed-1-{rank}").read_text() for rank in (0, 1)] == [
        str(tmp_path / "0-20.pt")
    ] * 2
    assert is_finite(torch.load(tmp_path / "1-120.pt")["weights"])


@pytest.mark.long
def test_a_slurm_job_that_cannot_be_saved_starts_no_job_that_depends_on_it(slurm, project, slack, tmp_path):
    job = Job(project, tmp_path)
    command = job.command(toy("nan", "nan"), "--recover", 1)
    number = slurm.submit(command, folder=tmp_path, STEPWATCH_URL=project.server.url)
    after = slurm.submit(
        "true", f"--dependency=afterok:{number}", "--kill-on-invalid-dep=yes", folder=tmp_path
    )
    slurm.wait_for_state(after, "CANCELLED", "COMPLETED")
    assert (slurm.state(number), slurm.state(after)) == ("FAILED", "CANCELLED")
    assert "Recovery gave up" in slack.wait_for(1)[0]["text"]
