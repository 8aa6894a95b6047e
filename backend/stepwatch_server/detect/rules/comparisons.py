"""The conditions from which users build rules: six comparisons, and `all` and `any` to join them."""

import re
from functools import lru_cache
from math import sqrt
from typing import Annotated

import msgspec

from stepwatch_server.detect.condition import Condition, Figure
from stepwatch_server.detect.roles import ROLES
from stepwatch_server.detect.tracks.track import Track, mean, median
from stepwatch_server.detect.tracks.view import RunView

Count = Annotated[int, msgspec.Meta(ge=1, le=10**12)]
Window = Annotated[int, msgspec.Meta(ge=2, le=1000)]
Limit = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=512)]


class Progress(msgspec.Struct):
    """How long a condition has held on one series, and what it needs to remember of that series."""

    seen: int = 0  # the sample, or for a join the step, that was counted last
    streak: int = 0
    since: int = 0
    measure: float = 0.0
    reference: float = 0.0
    past: list[float] = []

    def count(self, holds: bool, step: int) -> None:
        if holds and not self.streak:
            self.since = step
        self.streak = self.streak + 1 if holds else 0


class Lasting(Condition, frozen=True, kw_only=True):
    duration: Count = msgspec.field(default=1, name="for")  # samples in a row


class OnMetric(Lasting, frozen=True, kw_only=True):
    metric: Name | None = None  # `*` stands for any text
    role: Name | None = None

    def __post_init__(self) -> None:
        if (self.metric is None) == (self.role is None):
            raise ValueError("give either `metric` or `role`")
        _require_role(self.role, "role")

    @property
    def subject(self) -> str:
        return self.metric or self.role or ""

    def selects(self, metric: str, role: str | None) -> bool:
        return role == self.role if self.metric is None else _matches(self.metric, metric)

    def reads(self, metric: str, role: str | None) -> bool:
        return self.selects(metric, role)


class Comparison(OnMetric, frozen=True, kw_only=True):
    """Holds while a measure of the latest sample is above `above` or below `below`."""

    above: Limit | None = None
    below: Limit | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.above is None and self.below is None:
            raise ValueError("give `above`, `below` or both")
        if self.above is not None and self.below is not None and self.below > self.above:
            raise ValueError("`below` is greater than `above`, so every value would match")

    def advance(self, progress: Progress, track: Track, run: RunView) -> None:
        """Count the track's latest sample. An infinity is beyond every limit; NaN changes nothing."""
        if not (track.count or track.nonfinite_streak):
            return
        value = track.nonfinite_value if track.nonfinite_streak else track.last
        if value != value:
            return
        measure = self._measure(value, progress, run)
        holds = measure is not None and self._limit_passed(measure) is not None
        progress.measure = measure or 0.0
        progress.count(holds, track.step)
        if not track.nonfinite_streak:
            self._remember(value, progress)

    def describe(self, metric: str, progress: Progress) -> str:
        lasted = f" for {progress.streak} samples" if progress.streak > 1 else ""
        return f"{self._phrase(metric, progress)}, {self._limit_passed(progress.measure)}{lasted}"

    def _limit_passed(self, measure: float) -> str | None:
        if self.above is not None and measure > self.above:
            return f"above {self.above:g}"
        if self.below is not None and measure < self.below:
            return f"below {self.below:g}"
        return None

    def _measure(self, value: float, progress: Progress, run: RunView) -> float | None:
        raise NotImplementedError

    def _remember(self, value: float, progress: Progress) -> None:
        """Keep what later samples are compared with."""

    def _phrase(self, metric: str, progress: Progress) -> str:
        raise NotImplementedError


class ValueComparison(Comparison, frozen=True, kw_only=True, tag="threshold"):
    def _measure(self, value: float, progress: Progress, run: RunView) -> float:
        return value

    def _phrase(self, metric: str, progress: Progress) -> str:
        return f"{metric} is {Figure(progress.measure)}"


class Difference(Comparison, frozen=True, kw_only=True, tag="change"):
    """The latest sample minus the one `over` samples earlier; as a share of that one if `relative`."""

    over: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1
    relative: bool = False

    def _measure(self, value: float, progress: Progress, run: RunView) -> float | None:
        if len(progress.past) < self.over:
            return None
        earlier = progress.reference = progress.past[0]
        if not self.relative:
            return value - earlier
        return (value - earlier) / abs(earlier) if earlier else None

    def _remember(self, value: float, progress: Progress) -> None:
        progress.past.append(value)
        del progress.past[: -self.over]

    def _phrase(self, metric: str, progress: Progress) -> str:
        share = " of its size" if self.relative else ""
        change = f"{Figure(progress.measure)}{share}"
        return f"{metric} changed by {change} from {Figure(progress.reference)} over {self.over} samples"


class AgainstBaseline(Comparison, frozen=True, kw_only=True):
    """The baseline is the last `window` samples for which the condition did not hold."""

    window: Window = 50

    def _remember(self, value: float, progress: Progress) -> None:
        if not progress.streak:
            progress.past.append(value)
            del progress.past[: -self.window]


class Ratio(AgainstBaseline, frozen=True, kw_only=True, tag="ratio"):
    def _measure(self, value: float, progress: Progress, run: RunView) -> float | None:
        if len(progress.past) < self.window:
            return None
        progress.reference = median(progress.past)
        return value / progress.reference if progress.reference else None

    def _phrase(self, metric: str, progress: Progress) -> str:
        return f"{metric} is {Figure(progress.measure)} times its baseline of {Figure(progress.reference)}"


class ZScore(AgainstBaseline, frozen=True, kw_only=True, tag="zscore"):
    def _measure(self, value: float, progress: Progress, run: RunView) -> float | None:
        if len(progress.past) < self.window or min(progress.past) == max(progress.past):
            return None
        centre = progress.reference = mean(progress.past)
        deviation = sqrt(sum((past - centre) ** 2 for past in progress.past) / (self.window - 1))
        return (value - centre) / deviation if deviation else None

    def _phrase(self, metric: str, progress: Progress) -> str:
        return (
            f"{metric} is {Figure(progress.measure)} deviations from its mean of {Figure(progress.reference)}"
        )


class Compare(Comparison, frozen=True, kw_only=True, tag="compare"):
    """The latest sample minus, or if `relative` divided by, the latest sample of another metric."""

    to_metric: Name | None = None
    to_role: Name | None = None
    relative: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.to_metric is None) == (self.to_role is None):
            raise ValueError("give either `to_metric` or `to_role`")
        _require_role(self.to_role, "to_role")

    def reads(self, metric: str, role: str | None) -> bool:
        return self.selects(metric, role) or metric == self.to_metric or (bool(role) and role == self.to_role)

    def other(self, run: RunView) -> Track | None:
        return run.first(self.to_role) if self.to_role else run.by_metric.get(self.to_metric or "")

    def _measure(self, value: float, progress: Progress, run: RunView) -> float | None:
        other = self.other(run)
        if other is None or not other.count:
            return None
        progress.reference = other.last
        if not self.relative:
            return value - other.last
        return value / other.last if other.last else None

    def _phrase(self, metric: str, progress: Progress) -> str:
        other = f"{self.to_metric or self.to_role} ({Figure(progress.reference)})"
        return f"{metric} {'divided by' if self.relative else 'minus'} {other} is {Figure(progress.measure)}"


class Absence(OnMetric, frozen=True, kw_only=True, tag="absence"):
    """Holds once the run has gone on for `steps` steps without the metric."""

    steps: Count


class Join(Lasting, frozen=True, kw_only=True):
    # Quoted whole, since Python 3.10 leaves a name inside tuple[...] unresolved.
    of: "Annotated[tuple[UserCondition, ...], msgspec.Meta(min_length=1, max_length=32)]"


class AllOf(Join, frozen=True, kw_only=True, tag="all"):
    pass


class AnyOf(Join, frozen=True, kw_only=True, tag="any"):
    pass


UserCondition = ValueComparison | Difference | Ratio | ZScore | Compare | Absence | AllOf | AnyOf


def leaves(condition: Lasting) -> list[OnMetric]:
    if isinstance(condition, Join):
        return [leaf for part in condition.of for leaf in leaves(part)]
    assert isinstance(condition, OnMetric)
    return [condition]


def _require_role(role: str | None, field: str) -> None:
    if role is not None and role not in ROLES:
        raise ValueError(f"`{field}`: there is no role called {role!r}")


@lru_cache(maxsize=1024)
def _pieces(pattern: str) -> list[str]:
    return re.split(r"\*+", pattern)


def _matches(pattern: str, name: str) -> bool:
    """Match with `*` as the only wildcard, since brackets and question marks occur in names."""
    first, *middle = _pieces(pattern)
    if not middle:
        return name == first
    last = middle.pop()
    if len(name) < len(first) + len(last) or not (name.startswith(first) and name.endswith(last)):
        return False
    rest = name[len(first) : len(name) - len(last)]
    for piece in middle:
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return True
