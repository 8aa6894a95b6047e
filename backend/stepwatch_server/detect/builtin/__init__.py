"""The built-in rules. Each is named after its condition's type; docs/rules.md describes them."""

from stepwatch_server.detect.builtin.bounds import BoundsMismatch
from stepwatch_server.detect.builtin.changes import GpuErrors, Overfitting, ScaleChange, ThroughputDrop
from stepwatch_server.detect.builtin.divergence import Divergence
from stepwatch_server.detect.builtin.gradients import GradientCollapse, GradientExplosion
from stepwatch_server.detect.builtin.kl import KlOverflow
from stepwatch_server.detect.builtin.nonfinite import NonFinite
from stepwatch_server.detect.builtin.policy import (
    ClampBinding,
    ClipSaturation,
    EntropyCollapse,
    EntropyExplosion,
    Truncation,
    ZeroAdvantage,
)
from stepwatch_server.detect.builtin.reward import RewardCollapse, RewardHacking
from stepwatch_server.detect.liveness_rules import LIVENESS_RULES, LivenessCondition

BuiltinCondition = (
    Divergence
    | KlOverflow
    | BoundsMismatch
    | NonFinite
    | GradientExplosion
    | GradientCollapse
    | RewardCollapse
    | RewardHacking
    | EntropyCollapse
    | EntropyExplosion
    | ZeroAdvantage
    | Truncation
    | ClampBinding
    | ClipSaturation
    | ScaleChange
    | Overfitting
    | ThroughputDrop
    | GpuErrors
    | LivenessCondition
)

_DESCRIBED: list[tuple[BuiltinCondition, str]] = [
    (Divergence(), "Loss, critic loss or Q is running away"),
    (KlOverflow(), "KL overflows into the gradients, is huge or stays high"),
    (BoundsMismatch(), "A C51 support is too narrow or too wide for its values"),
    (NonFinite(), "NaN or infinity that lasts, or that hides as a loss of 0"),
    (GradientExplosion(), "The gradient norm is far above its earlier range"),
    (GradientCollapse(), "The gradient has vanished, and the task is not solved"),
    (RewardCollapse(), "Reward has fallen from its peak and stays down"),
    (RewardHacking(), "Shaped reward rises while raw reward falls"),
    (EntropyCollapse(), "Entropy is near zero, with no gain in reward"),
    (EntropyExplosion(), "Entropy is far above its earlier range"),
    (ZeroAdvantage(), "Nearly every group's completions get the same reward"),
    (Truncation(), "Most completions hit the length limit"),
    (ClampBinding(), "The log-probability clamp binds and blocks the gradient"),
    (ClipSaturation(), "Most samples are outside PPO's clip range"),
    (ScaleChange(), "Inputs or Q changed scale suddenly"),
    (Overfitting(), "Held-out loss has risen well above its best"),
    (ThroughputDrop(), "Logged throughput has dropped and stays down"),
    (GpuErrors(), "A GPU's error count has risen"),
    *LIVENESS_RULES,
]

# Name, condition and description.
BUILTIN_RULES = tuple((str(when.__struct_config__.tag), when, text) for when, text in _DESCRIBED)
