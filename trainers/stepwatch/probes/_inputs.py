"""A batch of inputs against the statistics with which it is normalised."""

from typing import NamedTuple

import torch
from torch import Tensor

from stepwatch.probes._tensors import Metrics, require_same_shape, require_values, widen


class InputFaults(NamedTuple):
    """Feature indices, by what is wrong with them. A pair is `(original, copy)`."""

    drifted: list[int]
    constant: list[int]
    duplicated: list[tuple[int, int]]
    same_statistics: list[tuple[int, int]]  # likely duplicates in the data that the statistics came from


class _Findings(NamedTuple):
    normalised: Tensor  # [sample, feature]
    drifted: Tensor  # [feature]
    constant: Tensor  # [feature]
    duplicated: Tensor  # [feature]
    original: Tensor  # [feature]: the first feature with the same values


@torch.no_grad()
def inputs(batch: Tensor, mean: Tensor, std: Tensor, *, tolerance: float = 3.0) -> Metrics:
    """The size of the normalised inputs (about 1 while the statistics fit), and counts of faulty features.

    `batch` is raw, with the features on its last axis. A feature has drifted if its mean is more than
    `tolerance` stored deviations away, or its deviation is off by more than that factor.
    """
    found = _examine(batch, mean, std, tolerance)
    return {
        "input/scale": found.normalised.square().mean().sqrt(),
        "input/drifted_features": found.drifted.sum(),
        "input/constant_features": found.constant.sum(),
        "input/duplicated_features": found.duplicated.sum(),
    }


@torch.no_grad()
def input_faults(batch: Tensor, mean: Tensor, std: Tensor, *, tolerance: float = 3.0) -> InputFaults:
    """Name the features that `inputs` counts. This waits for the GPU, so call it now and then."""
    found = _examine(batch, mean, std, tolerance)
    originals = found.original.tolist()
    twins = _first_equal_column(torch.stack([mean, std])).tolist()
    measured = (std > 0) & ((mean != 0) | (std != 1))  # 0 and 1 only say that a feature is left as it is
    return InputFaults(
        drifted=_indices(found.drifted),
        constant=_indices(found.constant),
        duplicated=[(originals[copy], copy) for copy in _indices(found.duplicated)],
        same_statistics=[(twins[copy], copy) for copy in _indices(measured) if twins[copy] != copy],
    )


def _examine(batch: Tensor, mean: Tensor, std: Tensor, tolerance: float) -> _Findings:
    require_values(batch=batch)
    require_same_shape(mean=mean, std=std)
    if mean.dim() != 1 or batch.shape[-1:] != mean.shape:
        raise ValueError(
            f"the last axis of a batch of shape {tuple(batch.shape)} does not fit statistics of shape "
            f"{tuple(mean.shape)}"
        )
    if not tolerance > 1:
        raise ValueError(f"tolerance must be above 1, not {tolerance}")
    samples = widen(batch).reshape(-1, len(mean))
    if len(samples) < 2:
        raise ValueError("batch needs two or more samples to show a deviation")

    varies = std > 0
    normalised = (samples - mean) / torch.where(varies, std, 1)
    spread, shift = torch.std_mean(normalised, dim=0, correction=0)
    low, high = torch.aminmax(samples, dim=0)
    constant = low == high
    # Written as what fits, so that a NaN counts as drift.
    spread_fits = constant | (varies & (spread <= tolerance) & (spread >= 1 / tolerance))
    drifted = ~((shift.abs() <= tolerance) & spread_fits)
    original = _first_equal_column(samples)
    duplicated = (original < torch.arange(len(mean), device=batch.device)) & ~constant
    return _Findings(normalised, drifted, constant, duplicated, original)


def _first_equal_column(samples: Tensor) -> Tensor:
    """For each column, the first that is equal to it: by hash, as all pairs would not fit in memory."""
    bits = (samples.double() + 0.0).view(torch.int64)  # the sum turns -0.0 into 0.0
    mixed = bits + torch.arange(len(samples), device=samples.device)[:, None] * 0x2545F4914F6CDD1D
    for multiplier in (0x5851F42D4C957F2D, 0x14057B7EF767814F):
        mixed = (mixed ^ (mixed >> 32)) * multiplier
    hashes = (mixed ^ (mixed >> 32)).sum(0)
    ordered, columns = hashes.sort(stable=True)
    return columns.gather(0, torch.searchsorted(ordered, hashes))


def _indices(flags: Tensor) -> list[int]:
    return [index for index, flag in enumerate(flags.tolist()) if flag]
