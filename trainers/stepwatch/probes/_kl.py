"""The divergence of a policy from its reference, estimated from sampled tokens or actions."""

import math

import torch
from torch import Tensor

from stepwatch.probes._tensors import (
    Metrics,
    constant,
    masked_max,
    masked_mean,
    require_same_shape,
    require_values,
    selection,
    widen,
)

_LARGEST_CAP = 1e30  # keeps the bounded exponential, and sums of it, inside float32


def k3(
    log_probs: Tensor, reference_log_probs: Tensor, mask: Tensor | None = None, *, cap: float = 10.0
) -> Tensor:
    """Per element, `min(exp(x) - 1 - x, cap)` with `x = reference_log_probs - log_probs`: a loss term.

    The usual form overflows before it is capped, so its value reads `cap` while its gradient is NaN.
    This one has the same values and the same gradients wherever those are finite. It is 0 where `mask`
    is 0, and in at least float32.
    """
    return _capped_k3(_log_ratio(log_probs, reference_log_probs, mask), cap)


@torch.no_grad()
def kl(
    log_probs: Tensor, reference_log_probs: Tensor, mask: Tensor | None = None, *, cap: float = 10.0
) -> Metrics:
    """The k1, k2 and k3 estimates, and how near `exp` of the log-ratio is to overflowing.

    Pass the log-probabilities in the dtype that the loss uses: the limit is that dtype's.
    """
    require_values(log_probs=log_probs)
    log_ratio = _log_ratio(log_probs, reference_log_probs, mask)
    selected = selection(mask, log_ratio)
    capped = _capped_k3(log_ratio, cap)
    estimate = masked_mean(capped, selected)
    dtype = torch.promote_types(log_probs.dtype, reference_log_probs.dtype)
    return {
        "kl": estimate,
        "kl/k1": masked_mean(-log_ratio, selected),
        "kl/k2": masked_mean(log_ratio.square() / 2, selected),
        "kl/k3": estimate,
        "kl/max_log_ratio": masked_max(log_ratio, selected),
        "kl/log_ratio_limit": constant(math.log(torch.finfo(dtype).max), log_ratio),
        "kl/capped_fraction": masked_mean(capped >= cap, selected),
    }


def _log_ratio(log_probs: Tensor, reference_log_probs: Tensor, mask: Tensor | None) -> Tensor:
    require_same_shape(log_probs=log_probs, reference_log_probs=reference_log_probs)
    log_ratio = widen(reference_log_probs) - widen(log_probs)
    # Mask first: padding may hold anything, and 0 * inf is NaN.
    return log_ratio if mask is None else torch.where(selection(mask, log_ratio), log_ratio, 0)


def _capped_k3(log_ratio: Tensor, cap: float) -> Tensor:
    if not 0 < cap <= _LARGEST_CAP:
        raise ValueError(f"cap must be above 0 and at most {_LARGEST_CAP:g}, not {cap}")
    # Past this bound k3 is over the cap already, so bounding changes no value and no finite gradient.
    bounded = log_ratio.clamp(max=math.log1p(cap) + 1)
    return (bounded.expm1() - bounded).clamp(max=cap)
