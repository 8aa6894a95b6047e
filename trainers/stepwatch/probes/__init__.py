"""One-line measurements of what happens inside an update, under names that the built-in rules know.

A probe returns a dict of detached scalar tensors on its input's device, ready for `run.log`, and never
waits for the GPU. The two `*_faults` functions return names, so they do wait. Needs torch.
"""

from stepwatch.probes._clamp import log_prob_clamp
from stepwatch.probes._gradients import GradientFaults, gradient_faults, gradients
from stepwatch.probes._guard import Guard
from stepwatch.probes._inputs import InputFaults, input_faults, inputs
from stepwatch.probes._kl import k3, kl
from stepwatch.probes._rewards import reward_shaping
from stepwatch.probes._values import c51, q_values, suggest_bounds

__all__ = [
    "GradientFaults",
    "Guard",
    "InputFaults",
    "c51",
    "gradient_faults",
    "gradients",
    "input_faults",
    "inputs",
    "k3",
    "kl",
    "log_prob_clamp",
    "q_values",
    "reward_shaping",
    "suggest_bounds",
]
