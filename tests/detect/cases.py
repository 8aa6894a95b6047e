"""For each built-in rule on metrics: runs that must fire it, and near misses that must not."""

import math
import random
from fractions import Fraction
from typing import NamedTuple

from tests.detect.runs import INF, NAN, at_steps, rows, settle, switch


class Case(NamedTuple):
    rule: str
    worst: str | None  # the rule's highest severity; None is a near miss
    story: str
    curves: dict
    config: dict | None = None
    steps: int = 200

    def rows(self, seed=0):
        return rows(self.steps, self.curves, seed)


def runaway(level, sign=1):
    return switch(100, sign * level, lambda step: sign * level * 1.1 ** (step - 100))


def coin(chance):
    return lambda step: int(random.Random(step).random() < chance)


LOSS = settle(3.0, 1.0)
LEARNING = settle(0.1, 0.9)
GRPO = {"loss": 0.01, "kl": 0.02, "reward": LEARNING, "grad_norm": 0.5}
STUCK = {**GRPO, "reward": 0.3}
BOUNDS = {"v_min": -2, "v_max": 2}
CARTPOLE = {"v_min": -100, "v_max": 100, "n_atoms": 101}
DISCOUNT = {"gamma": 0.9, "max_abs_reward": 1}
C, W = "critical", "warning"

# fmt: off
CASES = [
    Case("divergence", C, "loss jumps and stays", {"loss": switch(120, LOSS, 8.0)}),
    Case("divergence", C, "loss creeps up", {"loss": switch(80, LOSS, lambda s: 1.02 ** (s - 80))}),
    Case("divergence", C, "loss blows up at once", {"loss": switch(3, lambda s: 1.4 * s, 20.0)}, steps=12),
    Case("divergence", C, "loss climbs from its first sample, and sinks back part of the way",
         {"loss": switch(4, lambda s: 0.35 * 4**s, 9.0)}, steps=20),
    Case("divergence", C, "a language model's loss nearly doubles for good",
         {"loss": switch(120, settle(11.0, 3.7, 15), 7.0)}),
    Case("divergence", W, "loss rises by two thirds", {"loss": switch(120, LOSS, 1.72)}),
    Case("divergence", C, "the log ends as the loss takes off",
         {"loss": switch(198, LOSS, lambda s: 1e3 ** (s - 197))}),
    Case("divergence", W, "a huge loss spike heals", {"loss": at_steps({120}, 1e10, 1.0)}),
    Case("divergence", None, "a loss spike heals", {"loss": switch(120, LOSS, 20.0, until=124)}),
    Case("divergence", None, "a first window is short", {"loss": switch(2, 0.03, LOSS)}),
    Case("divergence", None, "zeros stand in until learning starts",
         {"loss": switch(1100, 0, 40.0)}, steps=1200),
    Case("divergence", None, "a tiny loss wobbles", {"loss": switch(150, settle(2.0, 1e-4, 5), 1e-3)}),
    Case("divergence", None, "GRPO's loss rises with KL", {**GRPO, "loss": lambda s: 1e-6 * s * s}),
    Case("divergence", C, "the only loss has its own name", {"mel_loss": switch(120, LOSS, 80.0)}),
    Case("divergence", None, "a generator's loss drifts up",
         {"g_loss": settle(0.7, 5.0, 80), "d_loss": LOSS}),
    Case("divergence", None, "a generator's loss changes sign", {"loss_G": switch(100, -0.2, 6.0)}),
    Case("divergence", None, "Q idles until rewards are found",
         {"q_mean": switch(60, 0.05, lambda s: settle(0.05, 100.0)(s - 60))}),
    Case("divergence", C, "Q idles, and then runs away", {"q_mean": runaway(0.05)}),
    Case("divergence", C, "Q runs away", {"q_mean": runaway(2.0)}),
    Case("divergence", C, "Q runs away downwards", {"q_mean": runaway(2.0, -1)}),
    Case("divergence", C, "Q goes from 2 to 50", {"q_mean": switch(72, 2.03, lambda s: 0.375 * s - 25)}),
    Case("divergence", None, "Q grows 100-fold and levels off", {"q_mean": settle(5.0, 900.0, 60)}),
    Case("divergence", None, "Q passes through 0",
         {"q_mean": switch(8, -0.8, lambda s: min(90.0, 1.3 * s - 9))}),
    Case("divergence", C, "Q passes the reward bound", {"q_mean": settle(0.0, 15.0)}, DISCOUNT),
    Case("divergence", None, "Q reaches the reward bound", {"q_mean": settle(0.0, 10.0)}, DISCOUNT),
    Case("divergence", C, "Q is far beyond the returns", {"q_mean": 5e3, "episode_return": -50.0}),
    Case("divergence", C, "critic loss runs away", {"critic_loss": runaway(0.5), "episode_return": 20.0}),
    Case("divergence", None, "critic loss grows with reward",
         {"critic_loss": lambda s: 1.06**s, "episode_return": lambda s: 1.03**s}),

    Case("kl_overflow", C, "NaN gradients beside a finite KL", {**GRPO, "grad_norm": switch(150, 0.5, NAN)}),
    Case("kl_overflow", C, "one NaN gradient that the log-ratio explains",
         {**GRPO, "grad_norm": switch(200, 0.5, NAN), "kl/max_log_ratio": lambda s: s // 2}),
    Case("kl_overflow", W, "the guard skips the overflow",
         {**GRPO, "grad_norm": switch(150, 0.5, NAN, until=155),
          "guard/skipped": switch(150, 0, 1, until=155)}),
    Case("kl_overflow", None, "a scaler skips now and then",
         {**GRPO, "grad_norm": at_steps({1, 2, 3, 60, 130}, INF, 0.5)}),
    Case("kl_overflow", None, "a logged scaler skips twice in a row",
         {**GRPO, "grad_norm": at_steps({60, 61}, NAN, 0.5), "loss_scale": 65536}),
    Case("kl_overflow", W, "a run that has survived a NaN gradient skips twice in a row",
         {**GRPO, "grad_norm": at_steps({2, 60, 61}, NAN, 0.5)}),
    Case("kl_overflow", None, "everything turns NaN at once",
         {name: switch(150, 0.5, NAN) for name in ("grad_norm", "kl", "loss")}),
    Case("kl_overflow", W, "the log-ratio nears fp16's limit",
         {"kl/max_log_ratio": 7.0, "kl/log_ratio_limit": 11}),
    Case("kl_overflow", None, "the same log-ratio in bf16",
         {"kl/max_log_ratio": 7.0, "kl/log_ratio_limit": 88}),
    Case("kl_overflow", C, "KL is huge from the start", {"kl": 1.5e6, "loss": 1.77}, steps=2),
    Case("kl_overflow", C, "KL stays at its cap", {**GRPO, "kl": switch(150, 0.02, 10)}),
    Case("kl_overflow", W, "one KL spike", {**GRPO, "kl": at_steps({100}, 5e8, 0.02)}),
    Case("kl_overflow", C, "KL spikes repeat", {**GRPO, "kl": at_steps({100, 115, 130, 145}, 5e4, 0.02)}),
    Case("kl_overflow", C, "update KL jumps", {"approx_kl": switch(150, 0.007, 0.8)}),
    Case("kl_overflow", W, "rollouts drift from the trainer", {"rollout_corr/kl": lambda s: s / 1000}),
    Case("kl_overflow", W, "KL is negative", {"objective/kl": switch(50, 1.0, -230.0)}),
    Case("kl_overflow", W, "a large KL with no sign of RL", {"kl": 80.0, "loss": LOSS}),
    Case("kl_overflow", None, "KL summed over a sequence", {"objective/kl": settle(0.0, 25.0)}),
    Case("kl_overflow", None, "KL rises from 0 with small spikes",
         {**GRPO, "kl": lambda s: 0.11 if s % 30 == 0 else 2e-5 * (s - 1)}),

    Case("bounds_mismatch", C, "Q is outside the support", {"q_min": -375, "q_max": 375}, BOUNDS, steps=1),
    Case("bounds_mismatch", C, "targets press on a crowded edge",
         {"q_mean": 1.99, "c51/target_max": 2.3, "c51/edge_mass": 0.8}, BOUNDS),
    Case("bounds_mismatch", C, "Q is pinned below the reward bound", {"q_mean": 2}, BOUNDS | DISCOUNT),
    Case("bounds_mismatch", W, "Q is pinned, and no more is known", {"q_mean": 2}, BOUNDS),
    Case("bounds_mismatch", W, "Q spans two atoms",
         {"q_min": -375.0, "q_max": 375.0}, {"v_min": -1e4, "v_max": 1e4}),
    Case("bounds_mismatch", None, "good CartPole", {"q_mean": lambda s: min(s, 99)}, CARTPOLE),
    Case("bounds_mismatch", None, "good CartPole's mass on the top atom",
         {"q_mean": 99, "c51/edge_mass": 0.7}, CARTPOLE | {"gamma": 0.99, "max_abs_reward": 1}),
    Case("bounds_mismatch", None, "Q is still growing from 0", {"q_mean": lambda s: s / 50}, CARTPOLE),
    Case("bounds_mismatch", None, "RLlib's unused bounds", {"q_mean": 50.0}, BOUNDS | {"num_atoms": 1}),
    Case("bounds_mismatch", None, "IQL's statistics of V",
         {"q_mean": 50.0, "value/v_min": 1.0, "value/v_max": 2.0, "value/v_mean": 1.5}),

    Case("nonfinite", C, "loss stays NaN", {"loss": switch(150, LOSS, NAN)}),
    Case("nonfinite", C, "loss is NaN from the start", {"loss": NAN}, steps=3),
    Case("nonfinite", C, "every other loss is NaN", {"loss": lambda s: NAN if s > 100 and s % 2 else 1.0}),
    Case("nonfinite", W, "one NaN loss", {"loss": at_steps({100}, NAN, 1.0)}),
    Case("nonfinite", C, "NaN hides as loss 0",
         {"loss": switch(150, LOSS, 0), "grad_norm": switch(150, 1.0, 2)}),
    Case("nonfinite", C, "the scaler runs out",
         {"loss": 2.0, "grad_norm": switch(100, 1.0, INF),
          "loss_scale": lambda s: 2 ** max(0, min(6, 106 - s))}),
    Case("nonfinite", W, "the guard skips two updates in five",
         {"grad_norm": lambda s: NAN if s > 99 and s % 5 < 2 else 1.0,
          "guard/skipped": lambda s: int(s > 99 and s % 5 < 2)}),
    Case("nonfinite", W, "a reward is NaN four times in five", {"reward": lambda s: NAN if s % 5 else 1.0}),
    Case("nonfinite", W, "the only metric is always NaN", {"x": NAN}, steps=50),
    Case("nonfinite", W, "a batch's reward is always NaN", {"reward": NAN}, steps=50),
    Case("nonfinite", None, "episodes end rarely", {"episode_return": lambda s: NAN if s % 5 else 1.0}),
    Case("nonfinite", None, "an unused statistic is always NaN", {"loss": LOSS, "explained_variance": NAN}),
    Case("nonfinite", W, "an unknown metric stays NaN", {"objective": switch(150, 1.0, NAN)}),
    Case("nonfinite", None, "a scaler settles, then skips now and then",
         {"loss": LOSS, "grad_norm": at_steps({1, 2, 3, 4, 5, 80, 160}, INF, 1.0)}),
    Case("nonfinite", None, "no episode has ended yet", {"episode_reward_mean": switch(40, NAN, LEARNING)}),
    Case("nonfinite", None, "GRPO's loss is 0", {**GRPO, "loss": switch(50, 0.02, 0), "reward_std": 0.3}),
    Case("nonfinite", None, "a loss is rounded down to 0",
         {"loss": lambda s: round(2 * math.exp(-s / 10), 4)}),

    Case("gradient_explosion", C, "the norm stays 1000 times up", {"grad_norm": switch(150, 0.5, 500.0)}),
    Case("gradient_explosion", W, "a huge spike heals", {"grad_norm": at_steps({150}, 1e10, 0.5)}),
    Case("gradient_explosion", None, "huge warm-up gradients", {"grad_norm": settle(5e3, 0.5, 3)}),
    Case("gradient_explosion", None, "small spikes", {"grad_norm": at_steps({90, 150}, 25.0, 0.5)}),

    Case("gradient_collapse", C, "the norm vanishes", {"grad_norm": switch(100, 0.44, 1e-5), "q_mean": 2.0}),
    Case("gradient_collapse", C, "a frozen critic keeps its reward",
         {"grad_norm": switch(100, 0.1, 0), "td_loss": switch(100, 0.07, 1.0), "episode_return": LEARNING}),
    Case("gradient_collapse", C, "dead from the start",
         {"grad_norm": 0, "reward": 0, "loss": 0, "kl": 0}, steps=20),
    Case("gradient_collapse", None, "the task is solved", {**GRPO, "grad_norm": switch(150, 0.5, 0)}),
    Case("gradient_collapse", None, "the data is memorised",
         {"loss": settle(2.0, 1e-4, 10), "grad_norm": settle(2.0, 1e-4, 10)}),

    Case("reward_collapse", C, "what was learned is lost",
         {"episode_return": switch(150, settle(20.0, 500.0), 25.0)}),
    Case("reward_collapse", C, "a cost returns",
         {"episode_return": switch(150, settle(-110.0, -10.0), -105.0)}),
    Case("reward_collapse", C, "a pretrained policy breaks", {"reward": switch(6, 0.9, 0)}, steps=14),
    Case("reward_collapse", C, "a pretrained policy with a critic breaks",
         {"critic/score/mean": switch(100, 0.6, 0), "critic/vf_loss": 0.1, "response_length/mean": 300.0}),
    Case("reward_collapse", None, "a few hard batches follow easy ones",
         {"reward": switch(12, 1.2, 0.26, until=19), "kl": 0.01}),
    Case("reward_collapse", C, "a language model's reward slides down from its start",
         {"reward": settle(1.2, 0.1, 30), "kl": 0.01}),
    Case("reward_collapse", W, "DQN forgets for a while",
         {"episode_return": switch(150, settle(20.0, 500.0), 25.0, until=162), "td_loss": 1.0}),
    Case("reward_collapse", C, "DQN forgets for good",
         {"episode_return": switch(150, settle(20.0, 500.0), 25.0), "td_loss": 1.0}),
    Case("reward_collapse", W, "a dip is little longer than one that healed",
         {"reward": switch(150, switch(90, LEARNING, 0.05, until=96), 0.05, until=162)}),
    Case("reward_collapse", C, "the gain is lost, from a start above 0",
         {"reward": switch(150, settle(0.4, 0.8), 0.42)}),
    Case("reward_collapse", None, "a dip heals", {"reward": switch(150, LEARNING, 0.05, until=155)}),
    Case("reward_collapse", None, "rewards of 0 or 1", {"reward": coin(0.5)}, steps=2000),
    Case("reward_collapse", None, "a few sparse successes pass through a rolling mean",
         {"rollout/ep_rew_mean": lambda s: Fraction(sum(s - 100 < at <= s for at in (35, 42, 60, 71)), 100)}),
    Case("reward_collapse", None, "an opening dip", {"episode_return": switch(20, -120.0, -170.0, until=60)}),

    Case("reward_hacking", W, "shaped up, raw down",
         {"reward_after_mean": lambda s: 0.5 + s / 400, "reward_before_mean": lambda s: 0.6 - s / 400}),
    Case("reward_hacking", W, "total up, accuracy down",
         {"reward": lambda s: 0.7 + s / 800, "rewards/accuracy_reward": settle(0.16, 0.01, 80)}),
    Case("reward_hacking", None, "a steady gap by design",
         {"reward_after_mean": lambda s: LEARNING(s) - 0.24, "reward_before_mean": LEARNING}),

    Case("reward_hacking", C, "the total rises as accuracy goes",
         {"reward": settle(0.8, 5.0, 60), "rewards/correctness/mean": switch(40, 0.5, settle(4.0, 0.0, 19))}),
    Case("reward_hacking", None, "accuracy falls, and the total with it",
         {"reward": switch(100, 1.0, 0.5), "rewards/accuracy/mean": switch(100, 0.5, 0.02)}),

    Case("length_collapse", C, "completions shrink to nothing",
         {**STUCK, "completions/mean_length": switch(100, 400.0, 3.0)}),
    Case("length_collapse", C, "they shrink as the reward slides",
         {"reward": switch(100, 0.5, 0.4), "completions/mean_length": switch(100, 400.0, 120.0)}),
    Case("length_collapse", W, "they shrink to a third",
         {**STUCK, "completions/mean_length": switch(100, 400.0, 130.0)}),
    Case("length_collapse", None, "the task is solved in fewer words",
         {**GRPO, "completions/mean_length": settle(400.0, 20.0)}),
    Case("length_collapse", None, "a format is learned while the accuracy term is switched off",
         {**GRPO, "rewards/accuracy/mean": 0, "completions/mean_length": settle(400.0, 20.0)}),
    Case("length_collapse", None, "episodes get shorter",
         {"episode_return": -1.0, "episode_length": switch(100, 400.0, 3.0)}),
    Case("length_runaway", C, "completions grow into the limit",
         {**STUCK, "completions/mean_length": switch(100, 400.0, 1000.0),
          "completions/clipped_ratio": switch(100, 0.02, 0.7)}),
    Case("length_runaway", None, "longer reasoning pays",
         {**GRPO, "completions/mean_length": settle(400.0, 4000.0)}),

    Case("degenerate_text", C, "one word takes over", {"samples/t/repetition": switch(120, 0.05, 0.9)}),
    Case("degenerate_text", None, "a few more repeats", {"samples/t/repetition": settle(0.05, 0.3)}),
    Case("entropy_collapse", W, "no gain to show for it",
         {"entropy": settle(1.0, 0.001, 10), "reward": -1.0}),
    Case("entropy_collapse", W, "SB3's negated entropy",
         {"train/entropy_loss": settle(-1.0, -0.001, 10), "rollout/ep_rew_mean": -1.0}),
    Case("entropy_collapse", None, "the task is solved",
         {"entropy": settle(1.0, 0.001, 10), "reward": LEARNING}),
    Case("entropy_collapse", None, "a continuous policy", {"entropy": settle(1.4, -1.92), "reward": -1.0}),
    Case("entropy_explosion", W, "entropy shoots up", {"entropy": switch(100, 0.4, 6.0)}),
    Case("entropy_explosion", None, "it triples from nearly nothing", {"entropy": switch(100, 0.02, 0.1)}),

    Case("zero_advantage", W, "all groups fail alike",
         {"frac_reward_zero_std": switch(100, 0.4, 1), "reward": 0}),
    Case("zero_advantage", W, "older TRL logs only the deviation", {"reward_std": 0, "reward": 0}),
    Case("zero_advantage", None, "all groups succeed",
         {"frac_reward_zero_std": switch(100, 0.4, 1), "reward": LEARNING}),
    Case("zero_advantage", None, "some groups still differ", {"frac_reward_zero_std": 0.8, "reward": 0}),
    Case("truncation", W, "always cut off", {"completions/clipped_ratio": 1}),
    Case("truncation", None, "long prompts",
         {"prompt_length/clip_ratio": 1, "completions/clipped_ratio": 0.3}),
    Case("clamp_binding", W, "half is clamped", {"clamp/fraction": 0.507}),
    Case("clamp_binding", None, "a little is clamped", {"clamp/fraction": 0.05}),
    Case("clip_saturation", W, "most is clipped", {"train/clip_fraction": switch(100, 0.1, 0.7)}),
    Case("clip_saturation", None, "usual clipping", {"train/clip_fraction": 0.3, "train/clip_range": 0.6}),

    Case("scale_change", W, "Q shrinks 27-fold", {"q_max": switch(100, 1e4, 375.0)}),
    Case("scale_change", W, "inputs grow 10-fold", {"input/scale": switch(100, 0.1, 1.0)}),
    Case("scale_change", None, "a gradual change", {"q_max": settle(1e4, 375.0, 50)}),
    Case("scale_change", None, "one odd batch", {"input/scale": at_steps({100}, 30.0, 1.0)}),
    Case("overfitting", W, "held-out loss doubles",
         {"loss": LOSS, "eval_loss": lambda s: 1 + abs(s - 60) / 100}),
    Case("overfitting", None, "held-out loss levels off", {"loss": LOSS, "eval_loss": settle(3.0, 1.5)}),
    Case("throughput_drop", W, "a third of the speed", {"tokens_per_second": switch(150, 9e3, 3e3)}),
    Case("throughput_drop", None, "a short slow spell",
         {"tokens_per_second": switch(150, 9e3, 3e3, until=155)}),
    Case("throughput_drop", None, "learning starts", {"charts/SPS": switch(10, 9e3, 900.0)}),
    Case("gpu_errors", W, "the count rises", {"gpu/3/errors": switch(100, 0, 2)}),
    Case("gpu_errors", None, "no errors", {"gpu/3/errors": 0}),
]
# fmt: on
