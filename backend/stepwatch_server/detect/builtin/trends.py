"""Summaries of a series' past that several detectors share."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import ceil, sqrt
from operator import sub
from typing import NamedTuple

from stepwatch_server.detect.condition import RunView, per_block
from stepwatch_server.detect.track import RECENT, Outline, Track, mean, quantile

REWARD_ROLES = ("reward", "reward_before_shaping", "reward_after_shaping", "eval_reward")
LOSS_ROLES = ("loss", "policy_loss", "critic_loss")


@per_block
def early_size(outline: Outline, share: float) -> float:
    """The magnitude that the series rarely passed in the first `share` of the run so far."""
    early = outline.medians[: max(1, int(len(outline) * share))]
    return quantile(list(map(abs, early)), 0.9)


class Summit(NamedTuple):
    """A series' best stretch, and how it came there."""

    level: float
    end: int  # the block after it
    width: int  # in blocks
    foot: float  # where the series began
    noise: float  # the deviation of a block around it

    @property
    def gain(self) -> float:
        return self.level - self.foot


@per_block
def summit(outline: Outline) -> Summit:
    means = outline.means
    width = min(len(means), max(3, len(means) // 20))
    totals = list(accumulate(means, initial=0.0))
    sums = list(map(sub, totals[width:], totals))
    start = sums.index(max(sums))
    end = start + width
    around = means[max(0, end - max(2 * width, 12)) : end]
    return Summit(sums[start] / width, end, width, sums[0] / width, roughness(around))


def roughness(values: Sequence[float]) -> float:
    """Like `jitter`, but rare large moves count, as they must for a reward that is mostly 0 or 1."""
    squares = [(after - before) ** 2 for before, after in pairwise(values)]
    return sqrt(mean(squares) / 2) if squares else 0.0


def recent_mean(track: Track) -> float:
    """The mean over the last twentieth of the run, and at least five blocks."""
    return mean(track.outline.means[-max(5, len(track.outline) // 20) :])


def reward_has_grown(run: RunView) -> bool:
    """Whether reward is clearly above its level in the run's first half, which explains larger values."""
    reward = run.first(*REWARD_ROLES)
    return reward is not None and _has_grown(reward.outline)


@per_block
def _has_grown(outline: Outline) -> bool:
    if len(outline) < 4:
        return False
    early = outline.means[: len(outline) // 2]
    late = outline.means[-max(2, len(outline) // 8) :]
    return mean(late) > max(quantile(early, 0.75), mean(early) + 0.1 * abs(mean(early)))


def reward_is_at_its_best(run: RunView) -> bool:
    """Whether the task looks solved: reward is near its peak, and that peak is an achievement."""
    reward = run.first(*REWARD_ROLES)
    if reward is None:
        return False
    peak = summit(reward.outline)
    if peak.level <= 0 and peak.gain <= 3 * peak.noise:
        return False
    return recent_mean(reward) >= peak.level - 0.25 * max(peak.gain, peak.level)


def patience(track: Track, least: int, share: float) -> int:
    """How many samples make "lasting": more in a long run, where a passing spell spans more of them."""
    return min(RECENT, max(least, ceil(track.count * share)))


def step_where_it_left(track: Track, limit: float) -> int:
    """The step since which the series' magnitude has stayed above `limit`."""
    return track.since(lambda value: abs(value) > limit)
