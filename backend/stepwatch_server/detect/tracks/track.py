"""What the engine remembers of one series: its latest samples, and its whole past in blocks."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import inf, isfinite, nan, sqrt

import msgspec

RECENT = 64  # samples that are always at hand
_MAX_BLOCKS = 128
_LATELY = 16  # blocks
_EAGER = 8  # samples that each get a look after a jump
_SPIKES = 3  # recent samples at each extreme that do not widen the calm range
_LARGEST = 1e150  # beyond this, sums and squares of samples would overflow


def median(values: Sequence[float]) -> float:
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def quantile(values: Sequence[float], share: float) -> float:
    return sorted(values)[round(share * (len(values) - 1))]


def trailing(values: Sequence[float], holds: Callable[[float], bool]) -> int:
    """The length of the unbroken run at the end of `values` for which this holds."""
    for length, value in enumerate(reversed(values)):
        if not holds(value):
            return length
    return len(values)


def _within_reach(level: float, levels: Sequence[float], share_of_a_block: float) -> bool:
    """Whether a mean is like these blocks' means. That of a part of a block scatters more."""
    ordered = sorted(levels)  # quicker than min() and max()
    low, high = ordered[0], ordered[-1]
    margin = (high - low) * (1.5 / sqrt(share_of_a_block) - 1) / 2
    return low - margin <= level <= high + margin


class Blocks(msgspec.Struct):
    """A series in blocks of `size` samples.

    When there are too many, neighbours merge and the size doubles. So a trend is judged at the scale of the
    run, whether that has 40 samples or 40 million. Magnitudes are read from the medians, which a spike does
    not move and which are the same on a logarithmic scale.
    """

    steps: list[int] = []  # where each began
    means: list[float] = []
    medians: list[float] = []
    size: int = 1

    # The open block is taken in parts of at most RECENT samples.
    open_step: int = 0
    open_means: list[float] = []
    open_medians: list[float] = []

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def part_size(self) -> int:
        return self.size if self.size < RECENT else RECENT

    def add_part(self, step: int, level: float, middle: float) -> bool:
        """Take a part's mean and median, and say whether that completes a block."""
        if not self.open_means:
            self.open_step = step
        if self.size > RECENT:
            self.open_means.append(level)
            self.open_medians.append(middle)
            if len(self.open_means) * RECENT < self.size:
                return False
            level, middle = mean(self.open_means), median(self.open_medians)
            self.open_means, self.open_medians = [], []
        self.steps.append(self.open_step)
        self.means.append(level)
        self.medians.append(middle)
        if len(self.steps) == _MAX_BLOCKS:
            self._merge_pairs()
        return True

    def _merge_pairs(self) -> None:
        # A pair's median borrows a neighbour, so that a lone spike drops out instead of spreading.
        medians, means = self.medians, self.means
        triples = zip(medians[::2], medians[1::2], [*medians[2::2], medians[-3]], strict=True)
        self.medians = [sorted(triple)[1] for triple in triples]
        self.means = [(first + second) / 2 for first, second in zip(means[::2], means[1::2], strict=True)]
        self.steps = self.steps[::2]
        self.size *= 2

    def index_of(self, step: int) -> int:
        """The first block that began at or after `step`."""
        return bisect_left(self.steps, step)


class Track(msgspec.Struct):
    """One metric on one rank."""

    metric: str
    rank: int
    role: str | None = None
    step: int = -(2**63)  # of the latest sample, finite or not
    logged: int = 0  # every sample, with repeats and non-finite ones
    count: int = 0  # finite samples, without repeats
    values: list[float] = []  # the latest of those: at least RECENT once there are that many
    steps: list[int] = []
    blocks: Blocks = msgspec.field(default_factory=Blocks)
    next_part: int = 1

    # A metric that is written more often than it is updated repeats each value, which adds no evidence.
    holds: list[int] = []  # how often the first two values came, and then the least for any
    repeats: int = 0
    may_repeat: bool = True

    # A rule with something in hand looks at each part of a block. All look while the series stands out: at
    # every sample after a jump, at every part after a change of level, and now and then as it grows.
    stands_out: bool = True
    watchful_until: int = 0
    calm_low: float = inf
    calm_high: float = -inf
    eager_until: int = 0

    was_finite: bool = False  # before tracking began
    nonfinite_count: int = 0
    nonfinite_streak: int = 0  # how many of the latest samples are non-finite
    nonfinite_since: int = 0  # where the latest such streak began
    nonfinite_value: float = nan
    nonfinite_places: list[int] = []  # of the latest non-finite samples, counted in `logged`

    @property
    def last(self) -> float:
        """The latest finite sample."""
        return self.values[-1]

    def add(self, step: int, value: float) -> bool:
        """Take a sample, and say whether the rules should look at it."""
        self.step = step
        self.logged += 1
        is_calm = self.calm_low <= value <= self.calm_high
        if not is_calm:
            if not isfinite(value):
                self._add_nonfinite(step, value)
                return True
            value = max(-_LARGEST, min(value, _LARGEST))
            self.nonfinite_streak = 0
        if self.may_repeat and self._is_repeat(value):
            self.steps[-1] = step
            return False
        self.values.append(value)
        self.steps.append(step)
        self.count += 1
        if not is_calm and self.calm_low <= self.calm_high:
            self.wake()
        self.stands_out = not is_calm
        part: list[float] = []
        if self.count == self.next_part:
            part = self._close_part()
        elif is_calm:
            return False
        if self.count >= self.eager_until and self.count > _LATELY and not (is_calm and self.count % _EAGER):
            ordered = part if len(part) == len(self.values) else sorted(self.values)
            low, high = ordered[_SPIKES], ordered[-_SPIKES - 1]
            self.calm_low, self.calm_high = 2 * low - high, 2 * high - low
        return True

    @property
    def room(self) -> int:
        """How many calm samples it can take before a rule is due to look."""
        return self.next_part - self.count - 1

    def is_calm(self, first_step: int, low: float, high: float) -> bool:
        """Whether finite values in this range, for which there is room, could all go to `add_calm`."""
        if self.may_repeat and (self.holds or not low == high == self.last):
            return False
        return first_step >= self.step and self.calm_low <= low and high <= self.calm_high

    def add_calm(self, steps: list[int], values: list[float]) -> None:
        """The same as `add` for each, but quicker."""
        self.values += values
        self.steps += steps
        self.step, self.stands_out = steps[-1], False
        self.logged += len(values)
        self.count += len(values)
        self.repeats += len(values) * self.may_repeat

    def anew(self) -> "Track":
        """The same series without its past levels. What is known of non-finite values is kept."""
        kept = {name: getattr(self, name) for name in self.__struct_fields__ if name.startswith("nonfinite")}
        was_finite = self.was_finite or bool(self.count)
        return Track(self.metric, self.rank, self.role, self.step, self.logged, was_finite=was_finite, **kept)

    def refill_from(self, step: int) -> int:
        """The step from which on `before` needs the samples. It is `step` if it needs none."""
        if self.step < step or not self.blocks:
            return step
        first = self.blocks.steps[0]
        reach = 2 * RECENT * (self.step - first) // max(self.count, self.logged // RECENT)
        # A power of two, so that series which are logged together are read together.
        return min(step, max(first, step - 2 ** reach.bit_length()))

    def before(self, step: int, steps: list[int], values: list[float]) -> "Track":
        """The series as it stood before a step, to within a block, given its last samples until then."""
        if self.step < step:
            return self
        blocks = self.blocks
        kept = max(blocks.index_of(step) - 1, 0)  # the last to begin before it may end after it
        count = kept * blocks.size
        track = Track(self.metric, self.rank, self.role, logged=max(count - len(values), 0))
        for sample in zip(steps, values, strict=True):
            track.add(*sample)
        if track.count < count and track.count >= RECENT // 2:
            track.blocks = Blocks(
                blocks.steps[:kept], blocks.means[:kept], blocks.medians[:kept], blocks.size
            )
            track.count, track.next_part = count, count + blocks.part_size
        return track

    def wake(self) -> None:
        """Have the next few samples looked at, wherever they fall."""
        self.calm_low, self.eager_until, self.stands_out = inf, self.count + _EAGER, True

    def _is_repeat(self, value: float) -> bool:
        holds = self.holds
        if not self.values or value == self.values[-1]:
            self.repeats += 1
            # One value that lasted long is a plateau. It takes two to show so slow a rhythm.
            has_rhythm = len(holds) == 2 or (bool(holds) and holds[0] <= _EAGER)
            return has_rhythm and (self.repeats - 1) % holds[0] > 0
        if len(holds) == 1 and self.repeats > 1:
            self._forget_repeats()
        self.holds = sorted([*holds, self.repeats])[:2]
        self.may_repeat, self.repeats = self.repeats > 1, 1
        return False

    def _forget_repeats(self) -> None:
        """Keep one sample of each of the two values so far."""
        self.values, self.steps = [self.blocks.means[0], self.last], [self.blocks.steps[0], self.steps[-1]]
        self.blocks = Blocks(list(self.steps), list(self.values), list(self.values))
        self.count, self.next_part = 2, 3
        self.calm_low, self.eager_until = inf, 0

    def _close_part(self) -> list[float]:
        """Gives its samples, sorted."""
        blocks, values, steps, count = self.blocks, self.values, self.steps, self.count
        size = blocks.part_size
        part, lately = values[-size:], blocks.means[-_LATELY:]
        level = middle = sum(part) / size
        if lately and not _within_reach(level, lately, size / blocks.size):
            self.watchful_until = count + _EAGER * blocks.size
        if size > 1:
            part.sort()
            middle = (part[size // 2 - 1] + part[size // 2]) / 2  # its size is even
        has_grown = blocks.add_part(steps[-size], level, middle)
        known = len(blocks.steps)
        if count <= self.watchful_until or (has_grown and known % (known // _LATELY + 1) == 0):
            self.stands_out = True
        del values[:-RECENT], steps[:-RECENT]
        self.next_part = count + blocks.part_size
        return part

    def _add_nonfinite(self, step: int, value: float) -> None:
        if not self.nonfinite_streak:
            self.nonfinite_since = step
        self.nonfinite_streak += 1
        self.nonfinite_count += 1
        self.nonfinite_value = value
        self.nonfinite_places.append(self.logged)
        del self.nonfinite_places[:-RECENT]
        self.wake()

    def level(self, samples: int = 5) -> float:
        """The median of the latest samples."""
        return median(self.values[-samples:])

    def nonfinite_among(self, samples: int) -> int:
        """How many of the latest `samples` (at most RECENT) are non-finite."""
        return len(self.nonfinite_places) - bisect_left(self.nonfinite_places, self.logged - samples + 1)

    def streak(self, holds: Callable[[float], bool]) -> int:
        """For how many of the latest finite samples in a row this holds, counting to RECENT."""
        return trailing(self.values[-RECENT:], holds)

    def since(self, holds: Callable[[float], bool]) -> int:
        """The step from which this has held without a break; to the block, where that is long ago."""
        samples = self.streak(holds)
        if not samples:
            return self.step
        step = self.steps[-samples]
        if samples == RECENT and (blocks := trailing(self.blocks.medians, holds)):
            step = min(step, self.blocks.steps[-blocks])
        return step

    def share_since(self, step: int) -> float:
        """The share of the series' steps that lie after `step`."""
        return (self.step - step) / max(self.step - self.blocks.steps[0], 1)
