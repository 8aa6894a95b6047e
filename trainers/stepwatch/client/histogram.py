"""Counting values into bins where they lie: on the GPU without waiting for it, or else on the host."""

import math
import struct
import sys
from array import array
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

from stepwatch import limits
from stepwatch.client.in_flight import InFlight
from stepwatch.media import Bins

_CHUNK = 1 << 23  # values at a time, which bounds the memory that a layer's weights take as float64


class Histogram:
    """A distribution, to log as a metric's value: `run.log({"advantages": Histogram(values)})`.

    `values` are numbers, or a NumPy array or torch tensor of any shape. They are counted at once, into `bins`
    equal bins from the least finite one to the greatest. If they cannot be, `log` warns and skips it.
    """

    __slots__ = ("_error", "_tally")

    def __init__(self, values: Any, bins: int = 64) -> None:
        self._error: Exception | None = None
        # The least and the greatest finite value, each bin's count, and the count of the rest.
        self._tally: Any = None
        try:
            self._tally = _tally_of(values, min(max(int(bins), 1), limits.MAX_BINS))
        except Exception as error:
            self._error = error.with_traceback(None)

    @classmethod
    def _of_tally(cls, tally: list[float]) -> "Histogram":
        histogram = cls(())
        histogram._tally = tally
        return histogram

    def _pack(self) -> bytes | InFlight:
        """What `bins_of` takes. Raises if the values could not be counted."""
        if self._error:
            raise TypeError(f"its values cannot be counted ({self._error})")
        if isinstance(self._tally, list):
            return struct.pack(f"{len(self._tally)}d", *self._tally)
        from stepwatch.client import cuda

        return InFlight(b"", [cuda.snapshot_vector(self._tally)])


def bins_of(name: str, step: int, time: float, packed: bytes) -> Bins:
    low, high, *counts, non_finite = array("d", packed)
    if low > high:
        return Bins(name, step, [], [], time, int(non_finite))
    if low == high:
        counts = [sum(counts)]
    shares = (index / len(counts) for index in range(len(counts) + 1))
    edges = accumulate((min(low * (1 - share) + high * share, high) for share in shares), max)
    return Bins(name, step, list(edges), counts, time, int(non_finite))


def _tally_of(values: Any, bins: int) -> Any:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if isinstance(values, str | bytes | Mapping):
        raise TypeError(f"they are a {type(values).__name__}")
    if not hasattr(values, "shape"):
        values = list(values)
        if torch and values and isinstance(values[0], torch.Tensor):
            values = torch.cat([tensor.detach().flatten() for tensor in values])
    if torch and isinstance(values, torch.Tensor):
        values = values.to_local() if hasattr(values, "placements") else values  # gathering is a collective
        if values.is_cuda:
            return _tally_of_tensor(values, bins)
        return _tally_of_tensor(values.cpu(), bins).tolist()
    return _tally_of_array(values, bins) if numpy else _tally_of_numbers(values, bins)


# All three work in halves, since the span of two finite floats may not be finite.


def _tally_of_tensor(values: Any, bins: int) -> Any:
    """No value is read and no shape depends on one, which rules out `histc` and `bincount`."""
    import torch

    chunks = values.detach().flatten().split(_CHUNK) if values.numel() else ()
    low = torch.full((), math.inf, dtype=torch.float64, device=values.device)
    high = -low
    for chunk in chunks:
        exact = chunk.double()
        low = low.minimum(exact.nan_to_num(math.inf, math.inf, math.inf).min())
        high = high.maximum(exact.nan_to_num(-math.inf, -math.inf, -math.inf).max())
    counts = torch.zeros(bins + 1, dtype=torch.int64, device=values.device)
    for chunk in chunks:
        shares = (chunk.double() / 2).sub_(low / 2).div_(high / 2 - low / 2).nan_to_num_(0.0)
        places = shares.mul_(bins).clamp_(0, bins - 1).long().masked_fill_(~chunk.isfinite(), bins)
        counts.scatter_add_(0, places, counts.new_ones(()).expand_as(places))
    return torch.cat([low[None], high[None], counts.double()])


def _tally_of_array(values: Any, bins: int) -> list[float]:
    import numpy as np

    exact = np.asarray(values, np.float64).ravel()
    finite = exact[np.isfinite(exact)]
    low, high = float(finite.min(initial=math.inf)), float(finite.max(initial=-math.inf))
    with np.errstate(all="ignore"):  # a trainer may have set NumPy to raise on underflow
        places = (finite / 2 - low / 2) / (high / 2 - low / 2 or 1) * bins
    counts = np.bincount(places.clip(0, bins - 1).astype(np.intp), minlength=bins)
    return [low, high, *counts.tolist(), len(exact) - len(finite)]


def _tally_of_numbers(values: Iterable[float], bins: int) -> list[float]:
    exact = array("d", values)
    finite = list(filter(math.isfinite, exact))
    low, high = min(finite, default=math.inf), max(finite, default=-math.inf)
    span = high / 2 - low / 2 or 1
    counts = [0] * bins
    for value in finite:
        counts[min(int((value / 2 - low / 2) / span * bins), bins - 1)] += 1
    return [low, high, *counts, len(exact) - len(finite)]
