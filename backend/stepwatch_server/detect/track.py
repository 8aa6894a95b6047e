"""What the engine remembers of one series: its latest samples, and its whole past in outline.

The outline is a bounded list of blocks. When it fills, neighbours merge and later blocks take twice as many
samples, so a trend is judged at the scale of the run, whether that has 40 samples or 40 million.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from math import inf, isfinite

import msgspec

RECENT = 64  # raw samples that are always at hand
MAX_BLOCKS = 256
_RESTLESS_STRIDE = 8
_LARGEST = 1e150  # beyond this, sums and squares of samples would overflow


def median(values: Sequence[float]) -> float:
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def quantile(values: Sequence[float], share: float) -> float:
    return sorted(values)[round(share * (len(values) - 1))]


def jitter(values: Sequence[float]) -> float:
    """The deviation of the noise, taken from successive differences so that a trend does not count."""
    changes = [abs(after - before) for before, after in pairwise(values)]
    return median(changes) * 1.05 if changes else 0.0


class Outline(msgspec.Struct, dict=True):
    """A series in blocks of `block_size` samples."""

    steps: list[int] = []  # where each block began
    medians: list[float] = []
    means: list[float] = []
    block_size: int = 1

    def __len__(self) -> int:
        return len(self.steps)

    def append(self, step: int, block_median: float, block_mean: float) -> None:
        self.steps.append(step)
        self.medians.append(block_median)
        self.means.append(block_mean)
        if len(self.steps) == MAX_BLOCKS:
            self._merge_pairs()
        self.__dict__.clear()

    def _merge_pairs(self) -> None:
        # A pair's median borrows a neighbour, so that a lone spike drops out instead of spreading.
        medians, means = self.medians, self.means
        triples = zip(medians[::2], medians[1::2], [*medians[2::2], medians[-3]], strict=True)
        self.medians = [sorted(triple)[1] for triple in triples]
        self.means = [(first + second) / 2 for first, second in zip(means[::2], means[1::2], strict=True)]
        self.steps = self.steps[::2]
        self.block_size *= 2

    def index_of(self, step: int) -> int:
        """The first block that began at or after `step`."""
        return bisect_left(self.steps, step)

    @cached_property
    def derived(self) -> dict[object, object]:
        """Room for what conditions compute from the blocks. Emptied whenever those change."""
        return {}


class Track(msgspec.Struct):
    """One metric on one rank."""

    metric: str
    rank: int
    role: str | None = None
    step: int = -(2**63)  # of the latest sample, finite or not
    count: int = 0  # finite samples
    values: list[float] = []  # the latest finite samples: at least RECENT once there are that many
    steps: list[int] = []
    outline: Outline = msgspec.field(default_factory=Outline)

    was_finite: bool = False  # before tracking began
    nonfinite_count: int = 0
    nonfinite_streak: int = 0  # how many of the latest samples are non-finite
    nonfinite_since: int = 0  # where the latest such streak began
    nonfinite_value: float = 0.0
    nonfinite_places: list[int] = []  # of the latest non-finite samples, counted in `samples`

    # Between routine looks, a sample inside this band needs no look from any rule.
    calm_low: float = inf
    calm_high: float = -inf
    stirs: int = 0  # samples outside the band, in the open part
    is_restless: bool = False  # the last part had many: look only now and then, until it calms down

    # The open block is folded in parts of at most RECENT samples.
    next_fold: int = 1
    parts: int = 0
    block_step: int = 0
    median_sum: float = 0.0
    mean_sum: float = 0.0

    @property
    def samples(self) -> int:
        return self.count + self.nonfinite_count

    @property
    def last(self) -> float:
        """The latest finite sample."""
        return self.values[-1]

    def add(self, step: int, value: float) -> bool:
        """Take a sample, and say whether the rules should look at it."""
        self.step = step
        if not -_LARGEST <= value <= _LARGEST:
            if not isfinite(value):
                self._add_nonfinite(step, value)
                return True
            value = _LARGEST if value > 0 else -_LARGEST
        self.values.append(value)
        self.steps.append(step)
        self.count += 1
        if self.nonfinite_streak:
            self.nonfinite_streak = 0
            self.wake()
        if self.count == self.next_fold and self._fold():
            return True
        if self.calm_low <= value <= self.calm_high:
            return False
        self.stirs += 1
        return not self.is_restless or self.count % _RESTLESS_STRIDE == 0

    def wake(self) -> None:
        """Have the next sample looked at, wherever it falls."""
        self.calm_low, self.is_restless = inf, False

    def _add_nonfinite(self, step: int, value: float) -> None:
        if not self.nonfinite_streak:
            self.nonfinite_since = step
        self.nonfinite_streak += 1
        self.nonfinite_count += 1
        self.nonfinite_value = value
        self.nonfinite_places.append(self.samples)
        del self.nonfinite_places[:-RECENT]

    def _fold(self) -> bool:
        """Fold the latest part into the open block, and say whether the rules are due a routine look."""
        size = min(self.outline.block_size, RECENT)
        part = self.values[-size:]
        if not self.parts:
            self.block_step = self.steps[-size]
        self.parts += 1
        part_mean = sum(part) / size
        self.mean_sum += part_mean
        self.median_sum += median(part) if size > 2 else part_mean
        del self.values[:-RECENT], self.steps[:-RECENT]
        self.is_restless = size >= _RESTLESS_STRIDE // 2 and self.stirs > max(size // 8, 2)
        self.stirs = 0
        closed = self.parts * size == self.outline.block_size
        if closed:
            self.outline.append(self.block_step, self.median_sum / self.parts, self.mean_sum / self.parts)
            self.parts, self.median_sum, self.mean_sum = 0, 0.0, 0.0
        self.next_fold = self.count + min(self.outline.block_size, RECENT)
        return closed and _is_routine(len(self.outline.steps))

    def level(self, samples: int = 5) -> float:
        """The median of the latest samples."""
        return median(self.values[-samples:])

    def nonfinite_among(self, samples: int) -> int:
        """How many of the latest `samples` (at most RECENT) are non-finite."""
        return len(self.nonfinite_places) - bisect_left(self.nonfinite_places, self.samples - samples + 1)

    def streak(self, holds: Callable[[float], bool]) -> int:
        """For how many of the latest finite samples in a row this holds, counting to RECENT."""
        return trailing(self.values[-RECENT:], holds)

    def since(self, holds: Callable[[float], bool]) -> int:
        """The step from which this has held without a break; to the block, where that is long ago."""
        samples = self.streak(holds)
        if not samples:
            return self.step
        step = self.steps[-samples]
        if samples == RECENT and (blocks := trailing(self.outline.medians, holds)):
            step = min(step, self.outline.steps[-blocks])
        return step


def _is_routine(blocks: int) -> bool:
    """Baselines move slowly: a calm series gets a look each time it has grown by about a tenth."""
    return blocks < 16 or blocks % (1 << (blocks.bit_length() - 4)) == 0


def trailing(values: Sequence[float], holds: Callable[[float], bool]) -> int:
    """The length of the unbroken run at the end of `values` for which this holds."""
    for length, value in enumerate(reversed(values)):
        if not holds(value):
            return length
    return len(values)
