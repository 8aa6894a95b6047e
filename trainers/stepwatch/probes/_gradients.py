"""Gradient norms, and the parameters that get no usable gradient."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stepwatch.probes._tensors import Metrics, constant


class GradientFaults(NamedTuple):
    """Names of trainable parameters, by what is wrong with their gradient."""

    missing: list[str]
    zero: list[str]
    nonfinite: list[str]


@torch.no_grad()
def gradients(model: nn.Module, *, depth: int = 1) -> Metrics:
    """The global norm, the norm of each module `depth` levels down, and counts of faulty parameters.

    Call it after `backward` and any unscaling, and before clipping. Frozen parameters are left out.
    """
    if depth < 0:
        raise ValueError(f"depth must be at least 0, not {depth}")
    parameters = _trainable(model)
    present = {name: parameter.grad for name, parameter in parameters.items() if parameter.grad is not None}
    if present:
        norms, peaks = norms_of(present.values()), norms_of(present.values(), math.inf)
    else:
        norms = peaks = torch.zeros(0, device=next(iter(parameters.values())).device)
    metrics = {
        "grad_norm": total_norm(norms),
        "grad/missing_params": constant(len(parameters) - len(present), norms),
        # By the largest element, because squares underflow and overflow where the gradient does not.
        "grad/zero_params": (peaks == 0).sum(),
        "grad/nonfinite_params": (~peaks.isfinite()).sum(),
    }
    if depth:
        modules: dict[str, list[Tensor]] = defaultdict(list)
        for name, norm in zip(present, norms.unbind(), strict=True):
            path = name.split(".")
            modules[".".join(path[:-1][:depth]) or name].append(norm)
        for module, parts in modules.items():
            metrics[f"grad/{module}/norm"] = total_norm(torch.stack(parts))
    return metrics


@torch.no_grad()
def gradient_faults(model: nn.Module) -> GradientFaults:
    """Name the parameters that `gradients` counts. This waits for the GPU, so call it now and then."""
    parameters = _trainable(model)
    present = {name: parameter.grad for name, parameter in parameters.items() if parameter.grad is not None}
    largest = norms_of(present.values(), math.inf).tolist() if present else []
    peaks = dict(zip(present, largest, strict=True))
    return GradientFaults(
        missing=[name for name in parameters if name not in present],
        zero=[name for name, peak in peaks.items() if peak == 0],
        nonfinite=[name for name, peak in peaks.items() if not math.isfinite(peak)],
    )


def norms_of(grads: Iterable[Tensor], order: float = 2) -> Tensor:
    """Each gradient's norm, as one vector on the first gradient's device, in at least float32."""
    dense = [_elements(grad) for grad in grads]
    dtype = torch.float64 if any(grad.dtype == torch.float64 for grad in dense) else torch.float32
    # One fused kernel where a loop would launch one for each parameter.
    norms = torch._foreach_norm(dense, order, dtype=dtype)
    return torch.stack([_whole(norm).to(dense[0].device) for norm in norms])


def total_norm(norms: Tensor) -> Tensor:
    total: Tensor = torch.linalg.vector_norm(norms)
    return total


def _elements(grad: Tensor) -> Tensor:
    elements = grad.coalesce().values() if grad.is_sparse else grad
    if elements.is_complex():
        elements = elements.abs()
    return elements if elements.numel() else elements.new_zeros(1)  # nothing has no largest element


def _whole(norm: Tensor) -> Tensor:
    """The norm over all shards, if the gradient is a DTensor (FSDP2, tensor parallelism)."""
    whole: Tensor = norm.full_tensor() if hasattr(norm, "full_tensor") else norm
    return whole


def _trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    # DDP and torch.compile would otherwise put every parameter in one module, named for the wrapper.
    while True:
        if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
            model = model.module
        elif hasattr(model, "_orig_mod"):
            model = model.get_submodule("_orig_mod")
        else:
            break
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    if not parameters:
        raise ValueError(f"{type(model).__name__} has no trainable parameters")
    return parameters
