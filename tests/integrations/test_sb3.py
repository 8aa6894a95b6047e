import csv
from pathlib import Path

import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback, ConvertCallback
from stable_baselines3.common.logger import configure

from stepwatch.integrations.sb3 import StepwatchCallback
from tests.support.client import attempts, events, points, run_script, snippet
from tests.support.server import new_id

SMALL = {"policy_kwargs": {"net_arch": [8]}, "seed": 0, "device": "cpu"}


def tiny_ppo():
    return PPO("MlpPolicy", "CartPole-v1", n_steps=64, batch_size=64, n_epochs=1, **SMALL)


def test_the_documented_line_sends_what_the_logger_writes_and_the_last_update(live):
    model = tiny_ppo()
    model.set_logger(configure("logs", ["csv"]))
    exec(snippet("integrations.md", "Stable-Baselines3"), {"model": model})

    stored = live.get(f"/runs/{model._stepwatch_run_id}")
    assert (stored["project"], stored["status"], stored["step"], stored["total_steps"]) == (
        "ppo",
        "finished",
        256,
        256,
    )
    assert (stored["config"]["algorithm"], stored["config"]["gamma"]) == ("PPO", 0.99)
    rows = list(csv.DictReader(Path("logs/progress.csv").read_text().splitlines()))
    written = [(int(row["time/total_timesteps"]), float(row["rollout/ep_rew_mean"])) for row in rows]
    assert points(live, stored["id"], "rollout/ep_rew_mean") == written != []
    assert len(points(live, stored["id"], "train/approx_kl")) == 4
    assert len(model.logger.output_formats) == 1


@pytest.mark.parametrize("order", [1, -1], ids=["before the saver", "after the saver"])
def test_checkpoints_are_reported_and_a_loaded_model_continues_the_run(live, order):
    first, resumed, fresh = (StepwatchCallback() for _ in range(3))
    model = tiny_ppo().learn(128, [first, CheckpointCallback(64, "saved")][::order])
    saved = events(live, first.run.id, "checkpoint")
    assert [event["step"] for event in saved] == [64, 128]

    PPO.load(saved[0]["text"], model.env, device="cpu").learn(128, resumed, reset_num_timesteps=False)
    model.learn(64, fresh)
    assert first.run.id == resumed.run.id != fresh.run.id
    assert len(attempts(live, first.run.id)) == 2
    assert [step for step, _ in points(live, first.run.id, "time/fps")] == [64, 128, 192]


def test_requests_save_and_stop_an_off_policy_model(live, request_of):
    model = DQN("MlpPolicy", "CartPole-v1", learning_starts=10, buffer_size=100, **SMALL)
    callback = StepwatchCallback(checkpoint_dir="asked")

    def asking(*_):
        if action := {20: "checkpoint", 40: "stop"}.get(model.num_timesteps):
            request_of(callback.run, action)
        return True

    model.learn(5000, [ConvertCallback(asking), callback])
    assert model.num_timesteps == 40
    (saved,) = events(live, callback.run.id, "checkpoint")
    assert DQN.load(saved["text"], device="cpu").num_timesteps == saved["step"] == 20
    assert live.get(f"/runs/{callback.run.id}")["status"] == "stopped"


def test_a_crash_that_ends_the_process_fails_the_run(live, tmp_path):
    run_id = new_id()
    source = f"""
        from stable_baselines3 import A2C
        from stable_baselines3.common.callbacks import ConvertCallback
        from stepwatch.integrations.sb3 import StepwatchCallback
        crash = ConvertCallback(lambda *_: 1 / 0)
        A2C("MlpPolicy", "CartPole-v1").learn(100, [StepwatchCallback(id="{run_id}"), crash])
    """
    run_script(tmp_path, source, expect=1)
    assert live.get(f"/runs/{run_id}")["status_reason"].startswith("ZeroDivisionError")
