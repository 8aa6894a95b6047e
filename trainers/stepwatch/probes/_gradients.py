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
        norms, sizes = norms_of(present.values()), norms_of(present.values(), order=1)
    else:
        norms = sizes = torch.zeros(0, device=next(iter(parameters.values())).device)
    metrics = {
        "grad_norm": total_norm(norms),
        "grad/missing_params": constant(len(parameters) - len(present), norms),
        # By the 1-norm: squares underflow and overflow early, and a maximum over shards can drop a NaN.
        "grad/zero_params": (sizes == 0).sum(),
        "grad/nonfinite_params": (~sizes.isfinite()).sum(),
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
    totals = norms_of(present.values(), order=1).tolist() if present else []
    sizes = dict(zip(present, totals, strict=True))
    return GradientFaults(
        missing=[name for name in parameters if name not in present],
        zero=[name for name, size in sizes.items() if size == 0],
        nonfinite=[name for name, size in sizes.items() if not math.isfinite(size)],
    )


def norms_of(grads: Iterable[Tensor], order: float = 2) -> Tensor:
    """Each gradient's norm, as one vector on the first gradient's device, in at least float32."""
    kinds = by_kind(grad.coalesce().values() if grad.is_sparse else grad for grad in grads)
    vectors = [_norms_of_kind(list(kind.values()), order) for kind in kinds]
    if len(vectors) == 1:
        return vectors[0]
    norms: dict[int, Tensor] = {}
    for kind, vector in zip(kinds, vectors, strict=True):
        norms.update(zip(kind, vector.to(vectors[0].device).unbind(), strict=True))
    return torch.stack([norms[index] for index in sorted(norms)])


def by_kind(grads: Iterable[Tensor]) -> list[dict[int, Tensor]]:
    """Sets of gradients, with their places, that one fused kernel and one collective can each serve."""
    kinds: dict[object, dict[int, Tensor]] = defaultdict(dict)
    for index, grad in enumerate(grads):
        sharding = getattr(grad, "device_mesh", None), getattr(grad, "placements", None)
        kinds[grad.device, grad.dtype, grad.layout, sharding][index] = grad
    return list(kinds.values())


def norm_of(parameters: Iterable[Tensor], device: torch.device) -> Tensor:
    """The norm of all their gradients together."""
    grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
    return total_norm(norms_of(grads)).to(device) if grads else torch.zeros((), device=device)


def total_norm(norms: Tensor) -> Tensor:
    total: Tensor = torch.linalg.vector_norm(norms)
    return total


def _norms_of_kind(grads: list[Tensor], order: float) -> Tensor:
    dtype = torch.promote_types(grads[0].dtype, torch.float32)
    norms = torch.stack(torch._foreach_norm(grads, order, dtype=dtype))
    # A DTensor (FSDP2, tensor parallelism) holds only this rank's part until it is asked for the whole.
    whole: Tensor = norms.full_tensor() if hasattr(norms, "full_tensor") else norms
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
