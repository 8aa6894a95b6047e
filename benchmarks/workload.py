"""What every tracker is given: a healthy GRPO run, 20 noisy float64 metrics a step under their real names."""

import math
import random
from collections.abc import Iterator

# Name -> (level, deviation).
METRICS = {
    "loss": (0.0, 0.02),
    "grad_norm": (0.5, 0.08),
    "kl": (0.02, 0.004),
    "entropy": (0.8, 0.05),
    "reward": (0.6, 0.06),
    "reward_std": (0.3, 0.03),
    "reward_before_mean": (0.8, 0.06),
    "reward_after_mean": (0.6, 0.06),
    "rewards/accuracy/mean": (0.4, 0.05),
    "rewards/format/mean": (0.2, 0.02),
    "frac_reward_zero_std": (0.2, 0.03),
    "clip_ratio/region_mean": (0.02, 0.003),
    "completions/mean_length": (400.0, 30.0),
    "completions/clipped_ratio": (0.05, 0.008),
    "learning_rate": (1e-6, 1e-8),
    "critic_loss": (1.0, 0.1),
    "q_mean": (2.0, 0.1),
    "q_min": (-1.0, 0.1),
    "q_max": (5.0, 0.2),
    "step_time": (0.1, 0.005),
}

CHARTED = "reward"
SPIKE = 1e6


def rows(count: int, seed: int = 0) -> Iterator[dict[str, float]]:
    gauss = random.Random(seed).gauss
    for _ in range(count):
        yield {name: gauss(level, deviation) for name, (level, deviation) in METRICS.items()}


def long_series(count: int) -> Iterator[float]:
    """Noise with one spike and one NaN, which a chart should keep."""
    gauss = random.Random(0).gauss
    special = {count // 3 + 1: SPIKE, count * 2 // 3 + 1: math.nan}
    return (special.get(step) or gauss(*METRICS[CHARTED]) for step in range(count))
