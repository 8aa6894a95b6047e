"""What the engine and a rule's condition say to each other."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from math import inf, isfinite
from typing import Annotated, Any, ClassVar, Final, Literal, NamedTuple, TypeVar, cast

import msgspec

from stepwatch_server.detect.finding import Finding, Severity, Threshold
from stepwatch_server.detect.track import RECENT, Outline, Track

Band = tuple[float, float]
ALWAYS_CALM: Final[Band] = (-inf, inf)
NEVER_CALM: Final[Band] = (inf, -inf)

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e100)]
Factor = Annotated[float, msgspec.Meta(gt=1, le=1e100)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
Samples = Annotated[int, msgspec.Meta(ge=1, le=RECENT)]


class Diagnosis(NamedTuple):
    """The words for one way in which a condition can hold. Texts may name `{metric}` and the evidence."""

    title: str
    message: str
    causes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()


class Verdict(NamedTuple):
    """A condition holds. Turned into words only if it opens or escalates an episode."""

    severity: Severity
    diagnosis: Diagnosis
    onset_step: int
    evidence: Mapping[str, float]
    names: Mapping[str, str] = {}  # further words for the diagnosis, such as another metric's name
    thresholds: tuple[Threshold, ...] = ()
    worse_with: str | None = None  # the evidence whose every new high rewrites an open episode's words
    is_shared: bool = False  # it may have come from another rank, so this one is not named


# "pending": nothing yet, but look at every sample. "waiting": look again after the next row of any metric.
Judgement = Verdict | Literal["pending", "waiting"] | None


class RunView:
    """The rest of the run, as a condition may see it."""

    def __init__(self) -> None:
        self.by_role: dict[str, list[Track]] = {}
        self.by_metric: dict[str, Track] = {}
        self.side: list[Track] = []  # series that only `every_series` detectors judge, such as other ranks'
        self.settings: dict[str, float] = {}

    def tracks(self, *roles: str) -> list[Track]:
        """The series in these roles that have had a sample, earlier roles first."""
        return [track for role in roles for track in self.by_role.get(role, ()) if track.samples]

    def first(self, *roles: str) -> Track | None:
        """The first series in these roles that has had a finite sample."""
        for role in roles:
            for track in self.by_role.get(role, ()):
                if track.count:
                    return track
        return None

    @property
    def return_bound(self) -> float:
        """The largest discounted return that the config allows; infinite if it does not say."""
        gamma, reward = self.settings.get("gamma"), self.settings.get("max_abs_reward")
        return abs(reward) / (1 - gamma) if reward and gamma is not None and 0 <= gamma < 1 else inf

    def setting(self, key: str, role: str | None = None) -> float | None:
        """A config value, unless the run logs it as a metric in `role`."""
        track = self.first(role) if role else None
        return track.last if track else self.settings.get(key)


class Condition(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="type"):
    """The `when` of a rule. Its fields are what users may set."""


class Detector(Condition, frozen=True, kw_only=True):
    """A condition that knows one kind of failure. It keeps no state: all that it needs is in the tracks.

    It judges each series in its `roles` routinely as the run grows, when a sample is non-finite or outside
    `calm_band`, and at every sample while it has something pending or firing.
    """

    roles: ClassVar[tuple[str, ...]]
    every_series: ClassVar[bool] = False  # also judges side tracks, and names the rank
    judges_nonfinite: ClassVar[bool] = False  # otherwise the latest sample is always finite
    one_per_run: ClassVar[bool] = False  # its series are views of one thing, and share one episode

    def applies_to(self, role: str | None) -> bool:
        return role in self.roles

    def family_of(self, role: str | None) -> str | None:
        """Of the series in one family, one has an alert at a time."""
        return None if self.one_per_run else role

    def judge(self, track: Track, run: RunView) -> Judgement:
        raise NotImplementedError

    def calm_band(self, track: Track, run: RunView) -> Band:
        return ALWAYS_CALM

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        """Asked once `judge` is satisfied. A stricter test here keeps an alert from flapping."""
        return True

    def missing(self, run: RunView) -> tuple[str, ...]:
        """The roles or config keys for want of which this cannot fire."""
        return () if run.tracks(*self.roles) else self.roles[:1]

    def thresholds(self, track: Track, run: RunView) -> Sequence[Threshold]:
        return ()


_Derive = TypeVar("_Derive", bound=Callable[..., Any])


def per_block(derive: _Derive) -> _Derive:
    """Compute a function of an outline (and further hashable arguments) once per closed block."""

    @wraps(derive)
    def cached(outline: Outline, *arguments: object) -> object:
        key = (derive, arguments)
        derived = outline.derived
        if key not in derived:
            derived[key] = derive(outline, *arguments)
        return derived[key]

    return cast(_Derive, cached)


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
