"""Floors and limits that depend on the series."""

from collections.abc import Callable
from itertools import pairwise

from stepwatch_server.detect.roles import is_summed_over_sequence
from stepwatch_server.detect.tests.excess import earlier_range
from stepwatch_server.detect.tracks.track import RECENT, Track, median
from stepwatch_server.detect.tracks.view import RunView

_SEQUENCE_TOKENS = 100  # a KL summed over a completion is about this much larger
_STEADY_SAMPLES = 8
_STEADY_FACTOR = 1.5


def small_q(q: Track) -> float:
    """Q that idled near 0 has yet to find its scale, and multiplies fast on the way there."""
    return 1.0 if (earlier_range(q, percentile=0.25) or 0) >= 1 else 25.0


def small_loss(loss: Track) -> float:
    return 0.01 if loss.role == "critic_loss" else 1.0


def small_entropy(entropy: Track) -> float:
    return 0.25


def kl_limit(level: float) -> Callable[[Track, RunView], float]:
    return lambda kl, run: level * (_SEQUENCE_TOKENS if is_summed_over_sequence(kl.metric) else 1)


def steady_level(ago: int) -> Callable[[Track, RunView], float | None]:
    """The level that a series held some samples ago, if it held one and has jumped since."""
    ago = min(ago, RECENT - _STEADY_SAMPLES)

    def level(track: Track, run: RunView) -> float | None:
        since = list(map(abs, track.values[-ago - 1 :]))
        if not since or max(since) <= 2 * min(since):
            return None
        before = track.values[-ago - _STEADY_SAMPLES : -ago]
        if len(before) < _STEADY_SAMPLES or not (usual := median(before)):
            return None
        is_steady = all(1 / _STEADY_FACTOR < value / usual < _STEADY_FACTOR for value in before)
        # Q near 0 is still finding its level, and Q that changes sign is on its way through 0.
        has_scale = track.role == "input_scale" or (abs(usual) >= 1 and usual * track.last > 0)
        has_jumped = any(max(pair) > 2 * min(pair) for pair in pairwise(since))
        return usual if is_steady and has_scale and has_jumped else None

    return level
