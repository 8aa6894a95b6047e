"""A Stable-Baselines3 job that crashes at step 300 of its first launch."""

import json
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback

import stepwatch
from stepwatch.integrations.sb3 import StepwatchCallback

launch = stepwatch.recovery()


class Fault(BaseCallback):
    def _on_step(self):
        if self.n_calls == 1:
            weights = self.model.policy.action_net.weight.tolist()
            Path(f"start-{launch.number}.json").write_text(json.dumps([self.num_timesteps, weights]))
        if self.num_timesteps == 300 and not launch.number:
            Path("out/rl_model_256_steps.zip").rename("out/rl_model_999_steps.zip")
            raise ConnectionError("the simulator has gone")
        return True


model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=0)
model.learn(512, [CheckpointCallback(128, "out"), StepwatchCallback(resume=True, gpu_metrics=False), Fault()])
