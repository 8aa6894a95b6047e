import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stepwatch_server.store.points.columns import Points
from stepwatch_server.store.points.downsample import thin, width_for

values = st.floats() | st.sampled_from([0.0, 1.0, math.nan, math.inf, -math.inf])
series = st.lists(st.tuples(st.integers(-200, 200), values), min_size=1, max_size=200)
widths = st.sampled_from([1, 2, 8, 64, 1024])


def points_of(pairs):
    steps, numbers = zip(*pairs, strict=True)
    return Points(np.array(steps), np.array(numbers), np.arange(len(pairs))).in_step_order()


def per_bucket(points, width):
    buckets = {}
    for step, value in zip(points.steps.tolist(), points.values.tolist(), strict=True):
        buckets.setdefault(step // width, []).append(value)
    return {
        bucket: (
            min(filter(math.isfinite, found), default=None),
            max(filter(math.isfinite, found), default=None),
            {str(value) for value in found if not math.isfinite(value)},
        )
        for bucket, found in buckets.items()
    }


@given(series, widths)
def test_thinning_keeps_the_ends_and_each_buckets_extremes_and_non_finite_values(pairs, width):
    points = points_of(pairs)
    kept = thin(points, width)
    assert per_bucket(kept, width) == per_bucket(points, width)
    assert kept.millis[[0, -1]].tolist() == points.millis[[0, -1]].tolist()
    assert len(kept) <= 5 * len(per_bucket(points, width)) + 2


@given(series, widths, widths)
def test_thinning_twice_is_thinning_once(pairs, one, other):
    points = points_of(pairs)
    narrow, wide = sorted([one, other])
    assert thin(thin(points, narrow), wide).millis.tolist() == thin(points, wide).millis.tolist()


@given(st.integers(0, 2**62), st.integers(0, 2**61), st.integers(2, 5000))
def test_the_width_is_the_narrowest_that_fits(first, length, buckets):
    def needed(width):
        return (first + length) // width - first // width + 1

    width = width_for(first, first + length, buckets)
    assert needed(width) <= buckets
    assert width == 1 or needed(width // 2) > buckets
