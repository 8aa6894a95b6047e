"""Judges a run against its siblings: the other seeds of the same setting."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch_server.detect.condition import Diagnosis, Figure, Verdict

LEAST_SIBLINGS = 2  # of two runs that differ, nobody can say which is the odd one

_MOST_SIBLINGS = 12
_RECENT = 1 / 3  # of the steps so far: a seed that merely takes off later catches up within it
_LEAST_RECENT_POINTS = 4
_OPENING = 0.02  # of the steps so far, for the level that the seeds set out from
_TOO_EARLY = 0.1  # of the total steps
_LEAST_PROGRESS = 0.25  # of the opening level: a smooth curve has no noise to show that less is nothing
_SETTLED = 0.6  # of their progress, which the siblings had before the last half: they are not just taking off
_STANDARD_ERRORS = 6
_CAUGHT_UP = 0.6  # of the siblings' progress

_BEHIND = Diagnosis(
    "Far behind the other seeds",
    "{metric} is about {level}, beside {others} on other seeds of the same setting, over steps {onset} to "
    "{until}. It was about {opening} at the start.",
    (
        "This seed may be stuck: a poor initialisation, exploration that never found the reward, or an "
        "early collapse.",
        "Something outside its config may differ, such as its node, its data shard or its code.",
    ),
    ("Compare it with its siblings. If it is stuck, stop it, and count it among the setting's results.",),
)


class SeedCurve(NamedTuple):
    """A metric's finite values, or their bucket means, in step order."""

    steps: NDArray[np.float64]
    values: NDArray[np.float64]

    def between(self, first: float, last: float) -> NDArray[np.float64]:
        return self.values[np.searchsorted(self.steps, first) : np.searchsorted(self.steps, last, "right")]


def judge(
    own: SeedCurve,
    siblings: Sequence[SeedCurve],
    *,
    share: float,
    rises: bool,
    total_steps: int | None = None,
) -> tuple[Verdict, int] | Literal["lagging"] | None:
    """A verdict and its step, if the run has lately made under `share` of most siblings' progress.

    "lagging" is too little for an alert to begin, but enough for one to go on. `rises` is false for a loss.
    """
    furthest = sorted((one for one in siblings if len(one.steps)), key=lambda one: -one.steps[-1])
    if len(furthest) < LEAST_SIBLINGS or not len(own.steps):
        return None
    begin, end = own.steps[0], min(own.steps[-1], furthest[LEAST_SIBLINGS - 1].steps[-1])
    start = end - _RECENT * (end - begin)
    others = [one for one in furthest[:_MOST_SIBLINGS] if one.steps[-1] >= end and one.steps[0] < start]
    recent, *theirs = (one.between(start, end) for one in (own, *others))
    theirs = [values for values in theirs if len(values) >= _LEAST_RECENT_POINTS]
    if len(recent) < _LEAST_RECENT_POINTS or len(theirs) < LEAST_SIBLINGS:
        return None

    sign = 1 if rises else -1
    openings = [
        one.between(one.steps[0], one.steps[0] + _OPENING * (end - begin)).mean() for one in (own, *others)
    ]
    # The run's own counts if it is worse: the others may have done most of their learning before they logged.
    opening = float((min if rises else max)(np.median(openings), openings[0]))
    theirs.sort(key=lambda values: sign * values.mean())
    typical = theirs[(len(theirs) - 1) // 2]  # of two, the one that is less far ahead
    # Each half is judged alone, so that neither a dip nor a late start decides.
    own_halves, typical_halves = (
        np.array([sign * (half.mean() - opening) for half in np.array_split(values, 2)])
        for values in (recent, typical)
    )
    if own_halves[-1] >= _CAUGHT_UP * typical_halves[-1] or typical_halves[-1] <= 0:
        return None
    noise = np.hypot(_standard_error(recent), _standard_error(typical))
    if (
        (own_halves >= share * typical_halves).any()
        or (typical_halves <= _LEAST_PROGRESS * abs(opening)).any()
        or typical_halves[0] < _SETTLED * typical_halves[-1]
        or (typical_halves - own_halves).mean() <= _STANDARD_ERRORS * noise
        or end < _TOO_EARLY * (total_steps or 0)
    ):
        return "lagging"
    levels = [f"{Figure(values.mean())}" for values in theirs]
    words = {"others": f"{', '.join(levels[:-1])} and {levels[-1]}", "until": f"{int(end)}"}
    evidence = {"level": recent.mean(), "siblings": typical.mean(), "opening": opening}
    return Verdict("warning", _BEHIND, int(start), evidence, words), int(end)


def _standard_error(values: NDArray[np.float64]) -> float:
    """Of their mean. It comes from the changes between blocks, which neither smoothing nor a trend hides."""
    means = [block.mean() for block in np.array_split(values, min(len(values), 8))]
    return float(np.diff(means).std(ddof=1) / np.sqrt(2 * len(means)))
