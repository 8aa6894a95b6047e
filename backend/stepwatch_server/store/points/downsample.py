"""Thinning a series for a chart without hiding anything.

Buckets are a power of two steps wide and aligned to step 0. So a chart does not shift as points arrive,
and thinning what was thinned with narrower buckets gives the same as thinning the raw points.
"""

import numpy as np
from numpy.typing import NDArray

from stepwatch_server.store.points.columns import Points

MAX_WIDTH = 2**62


def width_for(first_step: int, last_step: int, buckets: int) -> int:
    """The narrowest width that covers the steps with at most `buckets` buckets."""
    width = 1
    while last_step // width - first_step // width >= max(buckets, 1) and width < MAX_WIDTH:
        width *= 2
    return width


def bucket_starts(steps: NDArray[np.int64], width: int) -> NDArray[np.intp]:
    """The index of each bucket's first step."""
    buckets = steps >> (width.bit_length() - 1)
    return np.concatenate(([0], np.flatnonzero(buckets[1:] != buckets[:-1]) + 1))


def thin(points: Points, width: int) -> Points:
    """The first and last point and, of each bucket, its minimum, maximum and first NaN, inf and -inf."""
    if len(points) <= 2:
        return points
    values = points.values
    starts = bucket_starts(points.steps, width)
    sizes = np.diff(starts, append=len(values))

    finite = np.isfinite(values)
    if finite.all():
        comparable, wanted = values, []
    else:
        # fmin and fmax pass over NaN.
        comparable = np.where(finite, values, np.nan)
        wanted = [np.isnan(values), values == np.inf, values == -np.inf]
    for extreme in (np.fmin, np.fmax):
        wanted.append(comparable == np.repeat(extreme.reduceat(comparable, starts), sizes))

    keep = np.zeros(len(values), dtype=bool)
    keep[[0, -1]] = True
    for mask in wanted:
        found = np.flatnonzero(mask)
        if len(found):
            keep[found[bucket_starts(points.steps[found], width)]] = True
    return points[keep]


def most_telling(points: Points, limit: int) -> Points:
    """For a limit with no room for a bucket: the last point, the first, non-finite values, then outliers."""
    if len(points) <= limit:
        return points
    finite = np.isfinite(points.values)
    weight = np.full(len(points), np.inf)
    if finite.any():
        halves = points.values[finite] / 2  # whose differences cannot overflow
        weight[finite] = np.abs(halves - halves[-1])
    inner = 1 + np.argsort(-weight[1:-1], kind="stable")
    return points[np.sort(np.concatenate(([len(points) - 1, 0], inner))[:limit])]
