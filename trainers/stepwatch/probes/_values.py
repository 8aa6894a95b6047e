"""Q-values, and how well a categorical (C51) support fits them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from stepwatch.probes._tensors import Metrics, require_values, summary, widen

# Half the width that is suggested for values that are all equal, as a share of their size (or of 1).
_NARROWEST = 1e-3


@torch.no_grad()
def q_values(q: Tensor | Mapping[str, Tensor]) -> Metrics:
    """Mean, extremes and deviation of Q. Given heads by name: of each head, and of all together."""
    if isinstance(q, Tensor):
        require_values(q=q)
        return summary("q_", q)
    if not q:
        raise ValueError("q has no heads")
    require_values(**{f"head {name!r}": values for name, values in q.items()})
    metrics = summary("q_", torch.cat([widen(values).flatten() for values in q.values()]))
    for name, values in q.items():
        metrics.update(summary(f"q/{name}/", values))
    return metrics


@torch.no_grad()
def c51(
    probabilities: Tensor, support: Tensor, targets: Tensor, *, margin: float = 0.3, cap: float = 10_000.0
) -> Metrics:
    """How the support fits the values that it has to represent.

    `probabilities` has the atoms on its last axis, and `support` holds their values in rising order.
    `targets` are returns or expected Bellman targets, `reward + gamma * Q(next)`, from before any clamp.
    Do not pass the shifted atoms: the outer ones pass the bounds however well those fit.
    """
    require_values(probabilities=probabilities, targets=targets)
    if support.dim() != 1 or len(support) < 2 or probabilities.shape[-1:] != support.shape:
        raise ValueError(
            "support must list two or more atoms, as many as the last axis of probabilities, but their "
            f"shapes are {tuple(support.shape)} and {tuple(probabilities.shape)}"
        )
    v_min, v_max = torch.aminmax(widen(support))
    low, high = torch.aminmax(widen(targets))
    overlap = (torch.minimum(high, v_max) - torch.maximum(low, v_min)).clamp(min=0)
    inside = (v_min <= low) & (high <= v_max)
    suggested_min, suggested_max = suggest_bounds(targets, margin=margin, cap=cap)
    return {
        "v_min": v_min,
        "v_max": v_max,
        "c51/edge_mass": (widen(probabilities[..., 0]) + widen(probabilities[..., -1])).mean(),
        "c51/target_min": low,
        "c51/target_max": high,
        "c51/coverage": torch.where(high == low, inside.to(overlap.dtype), overlap / (high - low)),
        "c51/suggested_v_min": suggested_min,
        "c51/suggested_v_max": suggested_max,
    }


@torch.no_grad()
def suggest_bounds(values: Tensor, *, margin: float = 0.3, cap: float = 10_000.0) -> tuple[Tensor, Tensor]:
    """The range of the values, widened on each side by `margin` of its width, and kept within `±cap`."""
    require_values(values=values)
    if not (margin >= 0 and cap > 0):
        raise ValueError(f"margin must be at least 0 and cap above 0, but they are {margin} and {cap}")
    low, high = torch.aminmax(widen(values))
    room = torch.where(high == low, _NARROWEST * high.abs().clamp(min=1), margin * (high - low))
    return (low - room).clamp(-cap, cap), (high + room).clamp(-cap, cap)
