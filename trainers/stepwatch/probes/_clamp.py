"""How often a clamp on log-probabilities binds. A clamped element has no gradient and a ratio of 1."""

import math

import torch
from torch import Tensor

from stepwatch.probes._tensors import Metrics, masked_mean, require_values, selection


@torch.no_grad()
def log_prob_clamp(
    log_probs: Tensor,
    low: float = -math.inf,
    high: float = math.inf,
    mask: Tensor | None = None,
    *,
    step_dim: int | None = None,
) -> Metrics:
    """The fraction of elements at or past each bound. An infinite bound never binds.

    `log_probs` are per element, from before or after the clamp. With `step_dim`, the axis of a diffusion
    policy's denoising steps, the fraction is also given for each step.
    """
    require_values(log_probs=log_probs)
    if not low < high:
        raise ValueError(f"low must be below high, but they are {low} and {high}")
    selected = selection(mask, log_probs)
    never = torch.zeros_like(selected)
    # Compared in the input's dtype, which rounds the bounds just as the clamp does.
    at_low = log_probs <= low if math.isfinite(low) else never
    at_high = log_probs >= high if math.isfinite(high) else never
    bound = at_low | at_high
    metrics = {
        "clamp/fraction": masked_mean(bound, selected),
        "clamp/low_fraction": masked_mean(at_low, selected),
        "clamp/high_fraction": masked_mean(at_high, selected),
    }
    if step_dim is not None:
        steps = log_probs.size(step_dim)
        hits = (bound & selected).movedim(step_dim, 0).reshape(steps, -1).sum(1)
        counts = selected.movedim(step_dim, 0).reshape(steps, -1).sum(1)
        for step, fraction in enumerate((hits / counts.clamp(min=1)).unbind()):
            metrics[f"clamp/fraction_step_{step}"] = fraction
    return metrics
