"""What the engine and a rule's condition say to each other."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Annotated, ClassVar, Literal, NamedTuple

import msgspec

from stepwatch_server.detect.finding import Finding, Severity, Threshold
from stepwatch_server.detect.tracks.track import RECENT, Track
from stepwatch_server.detect.tracks.view import RunView

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e100)]
Factor = Annotated[float, msgspec.Meta(gt=1, le=1e100)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
Samples = Annotated[int, msgspec.Meta(ge=1, le=RECENT)]


class Diagnosis(NamedTuple):
    """The words for one way in which a condition can hold.

    Texts may name `{metric}`, `{onset}`, `{step}` and the evidence. They say when, so that they stay true.
    """

    title: str
    message: str
    causes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()


class Verdict(NamedTuple):
    """A condition holds. Turned into words only if it opens, escalates or refreshes an episode."""

    severity: Severity
    diagnosis: Diagnosis
    onset_step: int
    evidence: Mapping[str, float]
    names: Mapping[str, str] = {}  # further words for the diagnosis, such as another metric's name
    thresholds: tuple[Threshold, ...] = ()
    worse_with: str | None = None  # the evidence whose every new high rewrites an open episode's words
    is_shared: bool = False  # it may have come from another rank, so this one is not named


# "pending": it has not lasted yet. "waiting": look again after the next row of any metric.
# "notable": lasting will not make it fire, but it stands out of the noise, so keep looking.
Judgement = Verdict | Literal["pending", "waiting", "notable"] | None


class Condition(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="type"):
    """The `when` of a rule. Its fields are what users may set."""


class Detector(Condition, frozen=True, kw_only=True):
    """A built-in condition on metrics. It keeps no state: all that it needs is in the tracks.

    The first line of a subclass's docstring is the rule's description.
    """

    needs: ClassVar[str]  # what to log, for a run that lacks its input
    every_series: ClassVar[bool] = False  # also judges side tracks, and names the rank
    one_per_run: ClassVar[bool] = False  # its series are views of one thing, and share one episode

    def applies_to(self, role: str | None) -> bool:
        raise NotImplementedError

    def judge(self, track: Track, run: RunView) -> Judgement:
        raise NotImplementedError

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        """Asked once `judge` is satisfied. A stricter test here keeps an alert from flapping."""
        return True

    def is_withdrawn(self, track: Track, run: RunView) -> bool:
        """Whether what has come to light since shows that the open alert blamed the wrong thing."""
        return False

    def missing(self, run: RunView) -> tuple[str, ...]:
        """The roles or config keys for want of which this cannot fire."""
        return ()

    def family_of(self, role: str | None) -> str | None:
        """Of the series in one family, one has an alert at a time."""
        return None if self.one_per_run else role

    def thresholds(self, track: Track, run: RunView) -> Sequence[Threshold]:
        return ()


class Figure(float):
    """A number that reads well in a sentence unless a format is given."""

    def __format__(self, spec: str) -> str:
        if spec:
            return super().__format__(spec)
        if not isfinite(self):
            return "NaN" if self != self else "+inf" if self > 0 else "-inf"
        if 1000 <= abs(self) < 1e6:
            return super().__format__(",.0f")
        return format(self + 0.0, ".3g").replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
