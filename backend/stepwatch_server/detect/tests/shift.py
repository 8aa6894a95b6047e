"""The test of whether a level has shifted and stayed."""

from collections.abc import Sequence
from itertools import accumulate, chain, count, repeat, takewhile
from math import exp, inf, log, sqrt
from operator import mul, neg, sub, truediv
from typing import Literal, NamedTuple

from stepwatch_server.detect.tests.reading import UP, Reading
from stepwatch_server.detect.tracks.track import RECENT, Track, mean, trailing
from stepwatch_server.detect.tracks.view import RunView

_LEAST_WIDTH = 3  # blocks that make a level
_STILL = 16  # blocks that can show a series to have stopped wandering
_STRETCHES = 12  # a level is the mean over this part of the run


class Shift(NamedTuple):
    """The series is worse than in its best stretch, by more than its noise and its usual setbacks.

    The size is the share lost of the run's "gain", which neither a reward's offset nor its scale changes; the
    share lost of the best "level"; or for a magnitude the "factor", if that `undoes` enough of the gain.
    """

    bad: int  # the direction
    unit: Literal["gain", "level", "factor"]
    undoes: float = 0.0
    label: str = "best level"

    @property
    def is_magnitude(self) -> bool:
        return self.unit == "factor"

    def read(self, track: Track, run: RunView, size: float, strength: float = 0.0) -> Reading | None:
        blocks = track.blocks
        source = blocks.medians if self.is_magnitude else blocks.means
        if len(source) <= _LEAST_WIDTH or (self.is_magnitude and not self._may_reach(track, size)):
            return None
        past = self._badness(source)
        if len(past) <= _LEAST_WIDTH:
            return None
        width = max(_LEAST_WIDTH, len(past) // _STRETCHES)
        levels = _rolling(past[1:], width)  # the first sample is often of a short window
        best = min(levels)
        after_best = levels.index(best) + width + 1
        # It may fail before it has a level. A low first sample counts only as the start of a steep climb.
        opening = past[0] if min(_moves(past[:3])) > log(3) else max(past[:2])
        if self.is_magnitude and opening < best:
            best, after_best = opening, 2

        fall = _fall(past[after_best:], best, blocks.size, blocks.steps)
        if blocks.size > 1:
            recent = _fall(self._badness(track.values[-RECENT:]), best, 1, track.steps)
            if recent is None or fall is None or recent.weight > fall.weight:
                fall = recent
            elif 0 < fall.samples - recent.samples < blocks.size:
                fall = fall._replace(samples=recent.samples, onset=recent.onset)  # it began inside a block
        if fall is None:
            return None

        start = mean(past[: max(2, len(past) // (2 * _STRETCHES))])
        lost = fall.depth / (start - best) if start > best else inf
        of_level = fall.depth / abs(best) if best else inf
        reached = (
            exp(min(fall.depth, 600)) if self.is_magnitude else lost if self.unit == "gain" else of_level
        )
        if reached < size or lost < self.undoes:
            return None
        # The way down is the shift itself, and no noise.
        before = past[1 : max(2, len(past) - fall.samples // blocks.size)]
        before = before[: max(1, len(before) - trailing(before, (best + fall.depth / 4).__lt__))]
        after = past[len(past) - fall.samples // (2 * blocks.size) :]
        scatter = _scatter(before, after, fall.samples / blocks.size, width)
        if scatter and fall.depth / scatter < strength:
            return None
        way_down = list(takewhile((best + fall.depth * 3 / 4).__gt__, past[1 + len(before) :]))
        noise = max(scatter, _drift(before, after, fall.samples / blocks.size, len(way_down) + 1))
        halfway = best + fall.depth / 2
        jitter = sqrt(_mean_square(_moves(self._badness(track.values[-RECENT:]))) / 2)
        return Reading(
            value=self._natural(best + fall.depth),
            baseline=self._natural(best),
            size=reached,
            strength=fall.depth / noise if noise else inf,
            samples=fall.samples,
            onset=fall.onset,
            recovery=self._natural(halfway),
            settled=blocks.size * sum(level < halfway for level in before),
            earned=(max(start, past[0]) - best) / noise if noise else inf,
            contrast=fall.depth / jitter if jitter else inf,
        )

    def _may_reach(self, track: Track, size: float) -> bool:
        """A quick look, which also passes over a series that has been negative and so is no magnitude."""
        medians = track.blocks.medians
        if min(medians) < 0:
            return False
        if self.bad == UP:
            return track.last >= sqrt(size) * min(filter(None, medians), default=inf)
        return track.last * sqrt(size) <= max(medians)

    def _badness(self, values: Sequence[float]) -> list[float]:
        """On the natural scale, with larger being worse. A magnitude of 0 stands in for a missing one."""
        if self.is_magnitude:
            return [self.bad * log(value) for value in values if value > 0]
        return list(values if self.bad == UP else map(neg, values))

    def _natural(self, badness: float) -> float:
        return exp(self.bad * badness) if self.is_magnitude else self.bad * badness


class _Fall(NamedTuple):
    depth: float
    samples: int
    onset: int
    weight: float


def _fall(badness: Sequence[float], best: float, samples_each: int, steps: Sequence[int]) -> _Fall | None:
    """The latest stretch that is least likely to be at the best level, if the series is still down there."""
    if not badness or badness[-1] <= best:
        return None
    totals = accumulate(map(sub, reversed(badness), repeat(best)))
    weight, length = max(zip(map(truediv, totals, map(sqrt, count(1))), count(1)))
    latter_half = badness[-max(min(length, _LEAST_WIDTH), length // 2) :]
    depth = mean(latter_half) - best
    if depth <= 0 or badness[-1] - best < depth / 2:
        return None
    return _Fall(depth, length * samples_each, steps[-length], weight * sqrt(samples_each))


def _scatter(before: list[float], after: list[float], blocks: float, width: int) -> float:
    """How far apart the best stretch and one of `blocks` may lie through noise that averages out."""
    return sqrt(_mean_square(_moves(before), _moves(after)) / 2 * (1 / blocks + 1 / width))


def _drift(before: list[float], after: list[float], blocks: float, way_down: int) -> float:
    """The same through what does not: setbacks, and the random walk of a rolling mean or an idle policy."""
    # What only wanders goes on doing so, and what has failed lies still.
    walk = way_down * min(_walk(before, after), _walk(after) if len(after) >= _STILL else inf)
    # Only moves the wrong way count, so that learning is not taken for noise.
    lag = max(1, min(int(blocks), 2 * len(before) // _STRETCHES))
    setbacks = 2 * mean([max(move, 0.0) ** 2 for move in _moves(_rolling(before, lag), lag)] or [0.0])
    return sqrt(max(walk, setbacks))


def _walk(*parts: list[float]) -> float:
    """The variance that a series gains with each block. Pure scatter bends more sharply, and gains none."""
    moves = [_moves(part) for part in parts]
    move, bend = _mean_square(*moves), _mean_square(*map(_moves, moves))
    return min(5 * move - 2 * bend, bend / 2) if bend < inf else 0.0


def _moves(levels: list[float], lag: int = 1) -> list[float]:
    return list(map(sub, levels[lag:], levels))


def _mean_square(*parts: list[float]) -> float:
    values = [*chain(*parts)]
    return sum(map(mul, values, values)) / len(values) if values else inf


def _rolling(values: Sequence[float], width: int) -> list[float]:
    totals = list(accumulate(values, initial=0.0))
    return list(map(truediv, map(sub, totals[width:], totals), repeat(width)))
