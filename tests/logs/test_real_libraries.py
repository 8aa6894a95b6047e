"""Files that the libraries themselves write, and the commands that docs/logs.md shows for them."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium
import lightning
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, configure
from stable_baselines3.common.monitor import Monitor
from torch.utils.tensorboard import SummaryWriter
from transformers import Trainer, TrainingArguments

from tests.logs.support import environment, read_all, read_one, runs_from, stored, write
from tests.support.manual import snippets
from tests.support.waiting import wait_for

WATCH, IMPORT, CHECK = snippets("logs.md", "sh")


def series(run, metric):
    return [(step, metrics[metric]) for step, metrics in run.rows if metric in metrics]


def near(points, tolerance):
    return [(step, pytest.approx(value, rel=tolerance, abs=1e-9)) for step, value in points]


def tiny_ppo(env="CartPole-v1", **options):
    return PPO("MlpPolicy", env, n_steps=64, batch_size=64, n_epochs=1, seed=0, device="cpu", **options)


class Witness(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, key_values, key_excluded, step=0):
        self.rows.append((step, dict(key_values)))

    def close(self):
        pass


@pytest.fixture(scope="module")
def ppo(tmp_path_factory):
    """A folder with runs/ppo in every format, and what was logged to them."""
    root = tmp_path_factory.mktemp("sb3")
    logger = configure(str(root / "runs/ppo"), ["csv", "json", "log", "tensorboard"])
    logger.output_formats.append(witness := Witness())
    env = Monitor(gymnasium.make("CartPole-v1"), str(root / "0"))
    model = tiny_ppo(env)
    model.set_logger(logger)
    model.learn(256)
    logger.close()
    env.close()
    return root, witness, env


@pytest.mark.parametrize(
    ("pattern", "tolerance"),
    [("progress.csv", 1e-7), ("progress.json", 0), ("events.*", 1e-6), ("log.txt", 5e-3)],
)
def test_stable_baselines3(ppo, pattern, tolerance):
    root, witness, _ = ppo
    run = read_one(*(root / "runs/ppo").glob(pattern))
    for metric in ("rollout/ep_rew_mean", "train/approx_kl", "train/value_loss"):
        assert series(run, metric) == near(series(witness, metric), tolerance) != []
    assert (run.name, run.notes) == ("ppo", "")


def test_stable_baselines3_monitor(ppo):
    root, _, env = ppo
    run = read_one(root / "0.monitor.csv")
    assert series(run, "r") == list(enumerate(env.get_episode_rewards()))
    assert (run.config, run.notes) == ({"env_id": "CartPole-v1"}, "")
    assert run.items[0].time == pytest.approx(env.t_start + env.get_episode_times()[0], abs=1e-3)


def test_the_documented_commands(ppo, server, monkeypatch, capsys):
    root, witness, _ = ppo
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = ["sh", "-ec", IMPORT + CHECK]
    done = subprocess.run(shell, cwd=root, env=environment(server, PATH=path), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    runs = runs_from(server, root)
    assert sorted(run["name"] for run in runs) == ["PPO, from its CSV", "ppo", "stdin"]
    for run in runs:
        assert stored(server, run["id"], "train/loss") == near(series(witness, "train/loss"), 5e-3)

    monkeypatch.chdir(root)
    exec(snippets("logs.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("ppo 256 {")


def test_a_run_followed_through_its_event_files_appears_live(server, tmp_path):
    (tmp_path / "runs").mkdir()
    _, *arguments = shlex.split(WATCH)
    command = [sys.executable, "-m", "stepwatch_server", *arguments]
    seen = []

    def steps():
        runs = runs_from(server, tmp_path)
        return [step for run in runs for step, _ in stored(server, run["id"], "rollout/ep_rew_mean")]

    class WaitToBeSeen(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_start(self):
            if self.num_timesteps:
                wait_for(lambda: self.num_timesteps in steps(), "the last rollout to arrive")
                seen.append(steps())

    with subprocess.Popen(command, cwd=tmp_path, env=environment(server)) as watcher:
        try:
            tiny_ppo(tensorboard_log=str(tmp_path / "runs")).learn(256, WaitToBeSeen())
        finally:
            watcher.terminate()
    assert seen == [[64], [64, 128], [64, 128, 192]]
    (run,) = runs_from(server, tmp_path)
    assert (run["name"], run["project"], run["source"]) == ("PPO_1", "cartpole", "watch")


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, x, labels):
        return {"loss": ((self.weight * x - labels) ** 2).mean()}


@pytest.mark.parametrize("disable_tqdm", [False, True])
def test_transformers(tmp_path, capfd, disable_tqdm):
    data = [{"x": 1.0, "labels": 3.0}] * 8
    schedule = {
        "max_steps": 6,
        "logging_steps": 1,
        "save_steps": 2,
        "eval_strategy": "steps",
        "eval_steps": 3,
    }
    output = {"output_dir": str(tmp_path / "sft"), "report_to": "tensorboard", "disable_tqdm": disable_tqdm}
    args = TrainingArguments(**schedule, **output, learning_rate=0.1, use_cpu=True)
    trainer = Trainer(Line(), args, train_dataset=data, eval_dataset=data)
    trainer.train()
    console = capfd.readouterr()

    state, events = read_all(tmp_path / "sft")
    printed = read_one(write(tmp_path / "train.log", console.err + console.out))
    for metric, tag in (("loss", "train/loss"), ("eval_loss", "eval/loss")):
        logged = [(row["step"], row[metric]) for row in trainer.state.log_history if metric in row]
        assert series(state, metric) == logged != []
        assert series(events, tag) == near(logged, 1e-6)
        assert series(printed, metric) == near(logged, 1e-3)
    assert (state.total_steps, events.config["learning_rate"]) == (6, 0.1)


def test_lightning(tmp_path):
    class Module(lightning.LightningModule):
        def __init__(self, rate=0.5):
            super().__init__()
            self.save_hyperparameters()
            self.line = Line()

        def training_step(self, batch):
            self.log("train_loss", float(self.global_step))
            return self.line(*batch)["loss"]

        def validation_step(self, batch):
            self.log("val_loss", float(self.current_epoch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    loggers = [CSVLogger(tmp_path, "csv", flush_logs_every_n_steps=1), TensorBoardLogger(tmp_path, "events")]
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=2, log_every_n_steps=1, logger=loggers, accelerator="cpu", **quiet)
    loader = torch.utils.data.DataLoader([(1.0, 2.0)] * 3)
    trainer.fit(Module(), loader, loader)
    runs = read_all(tmp_path)
    assert [run.name for run in runs] == ["csv/version_0", "events/version_0"]
    for run in runs:
        assert series(run, "train_loss") == [(step, step) for step in range(6)]
        assert (series(run, "val_loss"), run.config) == ([(2, 0), (5, 1)], {"rate": 0.5})


def test_pytorchs_writer_as_cleanrl_uses_it(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n|v_min|-100|\n|gamma|0.99|\n|env_id|Pong|")
        writer.add_histogram("weights", torch.arange(9.0), 1)
        writer.add_scalar("old", float("nan"), 1)
        writer.add_scalar("new", 0.1, 2, new_style=True, double_precision=True)
    with SummaryWriter(tmp_path, purge_step=2, filename_suffix=".resumed") as writer:
        writer.add_scalar("new", 0.5, 2, new_style=True)
    run = read_one(tmp_path)
    assert run.rows == [(1, {"old": "nan"}), (2, {"new": 0.1}), "restart", (2, {"new": 0.5})]
    assert run.config == {"v_min": -100, "gamma": 0.99, "env_id": "Pong"}
