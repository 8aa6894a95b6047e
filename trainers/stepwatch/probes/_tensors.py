"""Tensor arithmetic that the probes share.

Nothing here reads a value on the host, copies one from it, or makes a shape depend on data: each of those
waits for the GPU, and none can be captured in a CUDA graph.
"""

import math

import torch
from torch import Tensor

Metrics = dict[str, Tensor]


def widen(values: Tensor) -> Tensor:
    """In at least float32, since sums and squares overflow or lose their digits in half precision."""
    return values if values.dtype == torch.float64 else values.float()


def constant(value: float, like: Tensor) -> Tensor:
    """A scalar beside `like`. Unlike `torch.tensor`, a fill needs no copy from the host."""
    return torch.full((), value, dtype=torch.float32, device=like.device)


def selection(mask: Tensor | None, like: Tensor) -> Tensor:
    """Which elements of `like` count: where the mask is not zero, or all of them."""
    if mask is None:
        return torch.ones_like(like, dtype=torch.bool)
    # torch would line a per-sample mask up with the last axis, and silently so in a square batch.
    if mask.dim() != like.dim() or any(m not in (1, n) for m, n in zip(mask.shape, like.shape, strict=True)):
        raise ValueError(
            f"a mask of shape {tuple(mask.shape)} does not fit values of shape {tuple(like.shape)}"
        )
    return mask.bool().expand_as(like)


def masked_mean(values: Tensor, selected: Tensor) -> Tensor:
    """The mean of the selected elements, whatever the others hold; 0 if there are none."""
    return torch.where(selected, widen(values), 0).sum() / selected.sum().clamp(min=1)


def masked_max(values: Tensor, selected: Tensor) -> Tensor:
    """The largest selected element; 0 if there is none."""
    return torch.where(selected.any(), torch.where(selected, values, -math.inf).max(), 0)


def summary(prefix: str, values: Tensor) -> Metrics:
    """Mean, extremes and deviation. The deviation is the population's, so one value gives 0 and not NaN."""
    values = widen(values.detach())
    deviation, mean = torch.std_mean(values, correction=0)
    low, high = torch.aminmax(values)
    return {f"{prefix}mean": mean, f"{prefix}min": low, f"{prefix}max": high, f"{prefix}std": deviation}


def require_values(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.numel() == 0:
            raise ValueError(f"{name} is empty")


def require_same_shape(**tensors: Tensor) -> None:
    if len({tensor.shape for tensor in tensors.values()}) > 1:
        shapes = ", ".join(f"{name} is {tuple(tensor.shape)}" for name, tensor in tensors.items())
        raise ValueError(f"the shapes must be equal, but {shapes}")
