"""What a rule has to say about a run."""

from typing import Literal

import msgspec

Severity = Literal["info", "warning", "critical"]
SEVERITY_ORDER: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


def outranks(severity: Severity, other: Severity) -> bool:
    return SEVERITY_ORDER[severity] > SEVERITY_ORDER[other]


class Threshold(msgspec.Struct, frozen=True):
    """A level worth drawing on a metric's chart."""

    metric: str
    value: float
    label: str


class Signal(msgspec.Struct, frozen=True):
    """A metric that left its usual range around the onset."""

    metric: str
    role: str | None
    step: int
    movement: Literal["rose", "fell", "non-finite"]


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One episode of one rule on one metric, from when it fires until it resolves.

    Its severity only ever rises.
    """

    rule: str
    metric: str | None
    severity: Severity
    onset_step: int  # where the trouble began
    fired_step: int  # where the episode first fired
    step: int  # where it reached `severity`
    resolved_step: int | None = None
    rank: int | None = None  # set when one rank is to blame
    title: str  # a few plain words, for lists
    message: str  # what happened, with numbers against the run's own baseline
    causes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    signals: tuple[Signal, ...] = ()  # in the order in which they moved
    thresholds: tuple[Threshold, ...] = ()
    evidence: dict[str, float] = {}  # the message's numbers, for programs
    action: Literal["stop", "checkpoint"] | None = None  # what the rule asks of the run, once critical

    @property
    def episode(self) -> tuple[str, str | None, int]:
        """What identifies the episode, in the engine and among stored alerts alike."""
        return self.rule, self.metric, self.fired_step


# Rules that name a mechanism; all the others; those that any failure may trip; a NaN, which ends many.
_CAUSE_TO_SYMPTOM = (
    ("bounds_mismatch", "reward_hacking"),
    (),
    ("reward_collapse", "gradient_collapse", "zero_advantage", "truncation"),
    ("nonfinite",),
)


def distance_from_cause(finding: Finding) -> tuple[int, ...]:
    """Sorts first the finding that says most about why. A crash or a silence says least."""
    if finding.metric is None:
        return len(_CAUSE_TO_SYMPTOM), 0
    is_placed = finding.rank is not None
    tier = next((tier for tier, rules in enumerate(_CAUSE_TO_SYMPTOM) if finding.rule in rules), 1)
    return tier, not is_placed
