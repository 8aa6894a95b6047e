"""Bucket means, from which every average of a long series is computed.

The buckets are those of `downsample`, so the means of narrow buckets merge into those of wider ones.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch_server.store.points.columns import Points
from stepwatch_server.store.points.downsample import bucket_starts

# Also the stored format. `mean` is of the `count` finite values. With none, it is the sum of the others: an
# infinity if they all are that one, else NaN.
BUCKET = np.dtype(
    [
        ("first_step", "<i8"),
        ("last_step", "<i8"),
        ("first_millis", "<i8"),
        ("last_millis", "<i8"),
        ("count", "<i8"),
        ("mean", "<f8"),
    ]
)
Means = NDArray[np.void]
NO_MEANS: Means = np.empty(0, BUCKET)


def of(points: Points, width: int) -> Means:
    """A record for each bucket that holds a point."""
    counts = np.isfinite(points.values).astype(np.int64)
    columns = (points.steps, points.steps, points.millis, points.millis, counts, points.values)
    return _pooled(dict(zip(BUCKET.names or (), columns, strict=True)), width)


def merge(parts: Sequence[Means], width: int) -> Means:
    """The parts may overlap, and their buckets must be no wider than `width`."""
    joined = np.concatenate([NO_MEANS, *parts])
    return _pooled(joined[np.argsort(joined["first_step"], kind="stable")], width)


def decode(stored: Sequence[bytes]) -> Means:
    return np.frombuffer(b"".join(stored), BUCKET)


def as_points(means: Means) -> Points:
    """Each mean, midway between its first and last point."""

    def midway(name: str) -> NDArray[np.int64]:
        first = means[f"first_{name}"]
        middle: NDArray[np.int64] = first + (means[f"last_{name}"] - first) // 2
        return middle

    return Points(midway("step"), means["mean"], midway("millis"))


def _pooled(parts: Means | Mapping[str, NDArray[Any]], width: int) -> Means:
    values, counts = parts["mean"], parts["count"]
    if not len(values):
        return NO_MEANS
    starts = bucket_starts(parts["first_step"], width)
    pooled = np.empty(len(starts), BUCKET)
    for name in ("step", "millis"):
        pooled[f"first_{name}"] = np.minimum.reduceat(parts[f"first_{name}"], starts)
        pooled[f"last_{name}"] = np.maximum.reduceat(parts[f"last_{name}"], starts)
    pooled["count"] = totals = np.add.reduceat(counts, starts)

    finite = np.where(counts, values, np.nan)
    with np.errstate(all="ignore"):
        # Weighted before they are added, so that the sum cannot overflow.
        weights = counts / np.repeat(totals, np.diff(starts, append=len(values)))
        mean = np.add.reduceat(np.where(counts, values * weights, 0), starts)
        # Rounding must not move the mean of equal values.
        mean = mean.clip(np.fmin.reduceat(finite, starts), np.fmax.reduceat(finite, starts))
        pooled["mean"] = np.where(totals, mean, np.add.reduceat(values, starts))
    return pooled
