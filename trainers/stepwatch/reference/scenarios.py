"""Named settings of the reference trainers. Each fault is a setting or real arithmetic: no metric is edited.

This module loads without torch, so that the base install can list the scenarios.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepwatch.reference.harness import Settings, Tracker

__all__ = ["SCENARIOS", "Scenario"]


@dataclass(frozen=True)
class Scenario:
    name: str
    shows: str
    settings: Mapping[str, Any] = field(default_factory=dict)  # where it differs from the trainer's defaults
    cure: Mapping[str, Any] = field(default_factory=dict)  # what it changes once it has been rolled back

    @property
    def trainer(self) -> str:
        return self.name.partition("-")[0]

    def config(self, **overrides: Any) -> "Settings":
        config: Settings = import_module(f"{__package__}.{self.trainer}").Config(
            **{**self.settings, **overrides}
        )
        return config

    def train(self, config: "Settings", run: "Tracker | None" = None) -> Any:
        """Train, and return the model."""
        return import_module(f"{__package__}.{self.trainer}").train(config, run)


# Explored tokens are pushed ever further down, since past its cap the KL penalty no longer pulls them back.
_K3_OVERFLOW = {"exploration": 0.03, "learning_rate": 6e-3, "kl_dtype": "float16", "bounded_k3": False}
_RESCALED = {"rescale_step": 100, "reward_scale": 27.0}

SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario("grpo-healthy", "Reward improves; nothing critical"),
        Scenario(
            "grpo-k3-overflow",
            "An early warning, then NaN gradients and critical kl_overflow",
            _K3_OVERFLOW,
            cure={"bounded_k3": True, "kl_dtype": "float32"},
        ),
        Scenario(
            "grpo-k3-guarded",
            "The same fault under the guard: weights stay finite",
            {**_K3_OVERFLOW, "guard": True},
        ),
        Scenario(
            "grpo-reward-hack",
            'A grader pays for "because", and the model says nothing else: critical reward_hacking',
            {"words": 11, "learning_rate": 3e-3, "reasoning_weight": 4.0},
            cure={"reasoning_weight": 0.0},
        ),
        Scenario("dqn-healthy", "Reward improves; nothing critical"),
        Scenario(
            "dqn-q-explosion",
            "An MSE term outlives its warm-up: critical divergence on Q",
            {"mse_weight_after_warmup": 0.1},
            cure={"mse_weight_after_warmup": 0.0},
        ),
        Scenario(
            "dqn-gradient-collapse",
            "Rescaled rewards push the loss past its cap: gradient collapse",
            {"loss_cap": 1.0, "rescale_step": 150, "position_fraction": 0.02},
        ),
        Scenario("c51-healthy", "Reward improves; nothing critical"),
        Scenario(
            "c51-bounds-mismatch",
            "Rewards grow 27-fold on a fixed support: critical bounds_mismatch",
            _RESCALED,
        ),
        Scenario(
            "c51-adaptive-bounds",
            "The same, then the suggested bounds are applied and the alert resolves",
            {**_RESCALED, "adapt_step": 180},
        ),
        Scenario("ppo-healthy", "Reward improves; nothing critical"),
        Scenario(
            "ppo-clamp-binding",
            "Noise decays until the log-probability clamp binds: a warning",
            {"final_noise": 0.01},
        ),
    )
}
