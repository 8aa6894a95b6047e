"""Folders of event files, as PyTorch's real writer leaves them."""

import math

from torch.utils.tensorboard import SummaryWriter

from stepwatch.logs import Restart
from tests.logs.support import read_all, read_one, stored


def log_lines(writer, steps):
    for step in steps:
        writer.add_scalars("reward/mean", {"before": 1, "after": 2}, step)
        writer.add_scalar("loss", 0.5, step)
        writer.flush()


def test_add_scalars_makes_one_run_beside_other_runs_below_it(tmp_path):
    with SummaryWriter(tmp_path / "ppo") as writer, SummaryWriter(tmp_path / "ppo/loss_ablation") as other:
        log_lines(writer, [1, 2])
        other.add_scalar("loss", 1, 1)
        other.add_scalar("kl", 1, 1)
    run, ablation = read_all(tmp_path)
    assert (run.name, ablation.name) == ("ppo", "loss_ablation")
    values = {"reward/mean/before": 1, "reward/mean/after": 2, "loss": 0.5}
    assert sorted(run.rows, key=str) == sorted(((s, {n: values[n]}) for s in (1, 2) for n in values), key=str)


def test_add_scalars_is_followed_from_its_empty_files_on(scene):
    with SummaryWriter(scene.folder / "ppo") as writer, SummaryWriter(scene.folder / "ppo/kl_x") as line:
        for step in (1, 2):
            log_lines(writer, [step])
            scene.look()
            line.add_scalar("kl", 1, step)
            line.flush()
    scene.restart()
    assert (scene.steps("reward/mean/after"), scene.steps("kl/x"), scene.attempts) == ([1, 2], [1, 2], 1)


def log_ranks(folder, steps, start, after_step=lambda: None):
    writers = [SummaryWriter(folder, filename_suffix=f".{rank}") for rank in range(4)]
    for step in steps:
        for rank, writer in enumerate(writers):
            loss = math.nan if rank == 2 and step > 5 else rank
            writer.add_scalar("loss", loss, step, walltime=1.7e9 + start + step + rank / 100)
            writer.flush()
        after_step()
    for writer in writers:
        writer.close()


def test_ranks_in_one_folder_are_kept_apart(tmp_path):
    log_ranks(tmp_path / "job", range(1, 8), start=0)
    runs = {run.name: [metrics["loss"] for _, metrics in run.rows] for run in read_all(tmp_path)}
    assert sorted(runs) == ["job", "job (rank 1)", "job (rank 2)", "job (rank 3)"]
    assert sorted(runs.values(), key=str) == [[0] * 7, [1] * 7, [2] * 5 + ["nan"] * 2, [3] * 7]


def test_followed_ranks_restart_as_one_attempt_and_one_ranks_nan_is_critical(scene):
    log_ranks(scene.folder, range(1, 6), start=0, after_step=scene.look)
    log_ranks(scene.folder, range(3, 16), start=100, after_step=scene.look)
    scene.restart()
    scene.look()
    run_id = scene.run["id"]
    assert scene.attempts == 2
    for rank in range(4):
        assert [step for step, _ in stored(scene.server, run_id, rank=rank)] == list(range(1, 16))
    assert "critical" in [alert["severity"] for alert in scene.server.alerts(run_id)]


def log_and_purge(folder, between=lambda: None):
    with SummaryWriter(folder) as writer:
        for step in range(20, 161, 20):
            writer.add_scalar("loss", 1, step)
        writer.add_scalar("eval", 1, 60)
        writer.add_scalar("eval", 1, 140)
    between()
    with SummaryWriter(folder, purge_step=100) as writer:
        writer.add_scalar("loss", 2, 120)


def test_a_purge_is_a_restart_from_its_step(tmp_path):
    log_and_purge(tmp_path)
    assert read_one(tmp_path).items[-2] == Restart(100)


def test_a_purge_supersedes_an_evaluation_that_was_already_sent(scene):
    log_and_purge(scene.folder, between=scene.look)
    assert (scene.steps("eval"), scene.steps()) == ([60], [20, 40, 60, 80, 120])
