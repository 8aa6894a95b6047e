"""The tests of whether a series stays beyond a line: one drawn from its own past, or a given one."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import copysign, inf, log, sqrt
from typing import NamedTuple

from stepwatch_server.detect.tests.reading import DOWN, UP, Reading
from stepwatch_server.detect.tracks.track import RECENT, Track, median, quantile
from stepwatch_server.detect.tracks.view import RunView

_LEAST_PAST = 4  # blocks that make an earlier range
_MOSTLY = 0.75  # a series stays beyond a line while this share of its samples are


def earlier_range(track: Track, percentile: float = 0.9) -> float | None:
    """The magnitude that the series rarely passed in the first half of its run. Zeros do not count."""
    blocks = track.blocks
    early = list(filter(None, map(abs, blocks.medians[: len(blocks.medians) // 2])))
    return quantile(early, percentile) if len(early) >= _LEAST_PAST else None


class Runaway(NamedTuple):
    """The magnitude is many times above, or below, the range that it kept in the first half of the run.

    A quantity that only accumulates about doubles when the run's length does, so steady growth stays small.
    """

    bad: int = UP
    floor: Callable[[Track], float] = lambda track: 0.0  # a size that any untrained network may reach
    label: str = "earlier range"

    def read(self, track: Track, run: RunView, size: float, strength: float = 0.0) -> Reading | None:
        usual = earlier_range(track, 0.9 if self.bad == UP else 0.5)
        if usual is None:
            return None
        baseline = copysign(max(usual, self.floor(track)), track.last or 1)
        return _beyond(track, baseline, size, self.bad, 1.5, _MOSTLY)


class Bound(NamedTuple):
    """The value is past a limit that does not come from its own past, so a run may be wrong from its start.

    The size is the factor beyond the limit, away from 0.
    """

    limit: float | Callable[[Track, RunView], float | None]
    label: str
    bad: int = UP
    density: float = _MOSTLY

    def limit_for(self, track: Track, run: RunView) -> float | None:
        return self.limit(track, run) if callable(self.limit) else self.limit

    def read(self, track: Track, run: RunView, size: float, strength: float = 0.0) -> Reading | None:
        limit = self.limit_for(track, run)
        return _beyond(track, limit, size, self.bad, 1, self.density) if limit else None


ZERO = Bound(1e-300, "", DOWN, density=1)


def _past(baseline: float, factor: float, bad: int) -> Callable[[float], bool]:
    if bad == UP:
        return lambda value: value / baseline > factor
    return lambda value: abs(value / baseline) < 1 / factor


def _beyond(
    track: Track, baseline: float, size: float, bad: int, leaves_at: float, density: float
) -> Reading | None:
    is_out = _past(baseline, size, bad)
    if not is_out(track.values[-1]):
        return None
    samples, _ = _spell(track, is_out, density)
    latest = list(filter(is_out, track.values[-RECENT:]))[-samples:]
    value = median(latest[-max(3, len(latest) // 2) :])
    ratio = abs(value / baseline)
    reached = ratio if bad == UP else 1 / ratio if ratio else inf
    return Reading(
        value=value,
        baseline=baseline,
        size=reached,
        strength=_surprise(track, is_out, samples),
        samples=samples,
        onset=_spell(track, _past(baseline, min(size, leaves_at), bad), density)[1],
        recovery=baseline * (0.8 * size if size <= leaves_at else sqrt(size)) ** bad,
        settled=track.count - samples,
    )


def _spell(track: Track, is_out: Callable[[float], bool], density: float) -> tuple[int, int]:
    """For how many samples, and since which step, the series has mostly been out."""
    hits, length = _mostly(track.values[-RECENT:], is_out, density)
    samples, onset, blocks = hits, track.steps[-length], track.blocks
    if length > _MOSTLY * RECENT:
        hits, length = _mostly(blocks.medians, is_out, density)
        if hits * blocks.size > samples:
            return hits * blocks.size, min(onset, blocks.steps[-length])
    return samples, onset


def _mostly(values: Sequence[float], is_out: Callable[[float], bool], density: float) -> tuple[int, int]:
    """How many values are out in the latest stretch where most are, and that stretch's length."""
    outs = list(map(is_out, reversed(values)))
    scores = list(accumulate(out - density for out in outs))
    length = len(scores) - scores[::-1].index(max(scores))
    return sum(outs[:length]), length


def _surprise(track: Track, is_out: Callable[[float], bool], samples: int) -> float:
    """How unlikely so long a spell is, in deviations, given how often the series was out before it."""
    blocks = track.blocks
    pasts = (track.values[:-samples], blocks.medians[: len(blocks) - samples // blocks.size][-RECENT:])
    chance = max(((sum(map(is_out, past)) + 1) / (len(past) + 2) for past in pasts if past), default=0.5)
    return sqrt(-2 * samples * log(chance))
