"""What a rule has to say about a run."""

from typing import Literal

import msgspec

Severity = Literal["info", "warning", "critical"]
SEVERITY_ORDER: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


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

    `(rule, metric, fired_step)` identifies the episode. Its severity only ever rises.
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


def distance_from_cause(finding: Finding) -> tuple[int, ...]:
    """Sorts first the finding that says most about why. A NaN, or a silence, follows from many failures."""
    vagueness = 2 if finding.metric is None else 1 if finding.rule == "nonfinite" else 0
    return vagueness, finding.rank is None
