"""The points of one series, as parallel arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_STEP = -(2**63)
MAX_STEP = 2**63 - 1


class StepRange(NamedTuple):
    """Both ends are included."""

    first: int = MIN_STEP
    last: int = MAX_STEP

    def covers(self, first: int, last: int) -> bool:
        return self.first <= first and last <= self.last

    def up_to(self, last: int) -> "StepRange":
        return StepRange(self.first, min(self.last, last))


ALL_STEPS = StepRange()


class Points:
    """In step order. Points at the same step stay in the order in which they were logged."""

    __slots__ = ("millis", "steps", "values")

    def __init__(
        self, steps: NDArray[np.int64], values: NDArray[np.float64], millis: NDArray[np.int64]
    ) -> None:
        self.steps = steps
        self.values = values
        self.millis = millis  # Unix time in milliseconds

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: slice | NDArray[Any]) -> "Points":
        return Points(self.steps[index], self.values[index], self.millis[index])

    def within(self, span: StepRange) -> "Points":
        start = np.searchsorted(self.steps, span.first, side="left")
        return self[start : np.searchsorted(self.steps, span.last, side="right")]

    def in_step_order(self) -> "Points":
        if (self.steps[1:] >= self.steps[:-1]).all():
            return self
        return self[np.argsort(self.steps, kind="stable")]


NO_POINTS = Points(np.empty(0, np.int64), np.empty(0, np.float64), np.empty(0, np.int64))


def chain(parts: Sequence[Points]) -> Points:
    """The parts end to end, which need not be in step order."""
    if len(parts) < 2:
        return parts[0] if parts else NO_POINTS
    return Points(
        np.concatenate([part.steps for part in parts]),
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.millis for part in parts]),
    )


def merge(parts: Sequence[Points]) -> Points:
    """One series from parts that are given oldest first."""
    return chain(parts).in_step_order()


def to_millis(seconds: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.rint(seconds * 1000).astype(np.int64)
