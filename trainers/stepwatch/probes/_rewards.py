"""What shaping does to rewards, and how many groups are left with nothing to learn from."""

import torch
from torch import Tensor

from stepwatch.probes._tensors import Metrics, require_same_shape, require_values, summary, widen


@torch.no_grad()
def reward_shaping(before: Tensor, after: Tensor, *, group_size: int | None = None) -> Metrics:
    """Statistics of the rewards before and after shaping, and of the change.

    Groups are runs of `group_size` rewards, or else the last axis of rewards that have several. With
    groups, it adds the fraction in which all shaped rewards are equal, so that every advantage is 0.
    """
    require_values(before=before)
    require_same_shape(before=before, after=after)
    before, after = widen(before), widen(after)
    metrics = {
        **summary("reward_before_", before),
        **summary("reward_after_", after),
        **summary("reward_change_", after - before),
    }
    if group_size is not None:
        if group_size < 1 or after.numel() % group_size:
            raise ValueError(f"{after.numel()} rewards do not split into groups of {group_size}")
        after = after.reshape(-1, group_size)
    if after.dim() > 1:
        low, high = torch.aminmax(after, dim=-1)
        metrics["frac_reward_zero_std"] = (low == high).float().mean()
    return metrics
