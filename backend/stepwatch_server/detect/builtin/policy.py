"""Signs that a policy-gradient run is losing its learning signal."""

from collections.abc import Sequence
from math import inf
from operator import not_
from typing import ClassVar

from stepwatch_server.detect.builtin.trends import (
    REWARD_ROLES,
    patience,
    reward_has_grown,
    reward_is_at_its_best,
)
from stepwatch_server.detect.condition import (
    ALWAYS_CALM,
    Band,
    Detector,
    Diagnosis,
    Factor,
    Judgement,
    RunView,
    Samples,
    Share,
    Verdict,
    per_block,
)
from stepwatch_server.detect.finding import Finding, Threshold
from stepwatch_server.detect.roles import is_per_episode
from stepwatch_server.detect.track import Outline, Track, mean, median, quantile

_ENTROPY_ROLES = ("entropy", "negated_entropy")

_ENTROPY_COLLAPSE = Diagnosis(
    "Entropy has collapsed",
    "Entropy ({metric}) has been around {value} since step {onset}, down from {baseline}, "
    "with no gain in reward.",
    ("The policy has likely become deterministic before solving the task, and no longer explores.",),
    (
        "Look for repeated outputs. Raise the entropy bonus or the upper clip range, or "
        "lower the learning rate.",
    ),
)
_ENTROPY_EXPLOSION = Diagnosis(
    "Entropy is exploding",
    "Entropy ({metric}) has been around {value} since step {onset}, up from {baseline}.",
    ("The policy is likely dissolving into noise, through too large an entropy bonus or unstable updates.",),
    ("Look for gibberish in the outputs. Lower the entropy bonus or the learning rate.",),
)


class EntropyCollapse(Detector, frozen=True, kw_only=True, tag="entropy_collapse"):
    roles: ClassVar = _ENTROPY_ROLES

    factor: Factor = 20.0  # a fall to a quarter early on is the norm
    samples: Samples = 10

    def judge(self, track: Track, run: RunView) -> Judgement:
        sign = _sign(track)
        if len(track.outline) < 3 or not run.first(*REWARD_ROLES):
            return None
        start = sign * median(track.outline.medians[:3])

        # A continuous policy's entropy passes through 0 and goes on, which is no collapse.
        def collapsed(value: float) -> bool:
            return 0 <= sign * value < start / self.factor

        if track.streak(collapsed) < patience(track, self.samples, 0.05):
            return None
        if reward_has_grown(run) or reward_is_at_its_best(run):
            return None
        evidence = {"value": sign * track.level(), "baseline": start}
        return Verdict("warning", _ENTROPY_COLLAPSE, track.since(collapsed), evidence)


class EntropyExplosion(Detector, frozen=True, kw_only=True, tag="entropy_explosion"):
    roles: ClassVar = _ENTROPY_ROLES

    factor: Factor = 3.0
    samples: Samples = 6

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        return _sign(track) * track.level() < finding.evidence["baseline"] * (1 + self.factor) / 2

    def judge(self, track: Track, run: RunView) -> Judgement:
        sign = _sign(track)
        baseline, limit = self._limit(track)
        if track.streak(lambda value: sign * value > limit) < patience(track, self.samples, 0.01):
            return None
        onset = track.since(lambda value: sign * value > 1.5 * baseline)
        return Verdict(
            "warning", _ENTROPY_EXPLOSION, onset, {"value": sign * track.level(), "baseline": baseline}
        )

    def calm_band(self, track: Track, run: RunView) -> Band:
        limit = self._limit(track)[1]
        return (-inf, limit) if _sign(track) > 0 else (-limit, inf)

    def _limit(self, track: Track) -> tuple[float, float]:
        """The earlier level, and the level that counts as exploded."""
        baseline = _early_entropy(track.outline, _sign(track)) if len(track.outline) >= 10 else 0.0
        # Tripling from next to nothing is no explosion: it must also gain half a nat.
        return baseline, max(self.factor * baseline, baseline + 0.5) if baseline > 0 else inf


def _sign(track: Track) -> int:
    return -1 if track.role == "negated_entropy" else 1


@per_block
def _early_entropy(outline: Outline, sign: int) -> float:
    return sign * quantile(outline.medians[: len(outline) // 2], 0.9 if sign > 0 else 0.1)


class HighFraction(Detector, frozen=True, kw_only=True):
    """A fraction whose mean stays above a level. The level is absolute: a run may be wrong from its start."""

    diagnosis: ClassVar[Diagnosis]

    fraction: Share
    samples: Samples

    def is_harmless(self, run: RunView) -> bool:
        return False

    def calm_band(self, track: Track, run: RunView) -> Band:
        return -inf, inf if self.is_harmless(run) else self.fraction

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        return mean(track.values[-self.samples :]) < 0.8 * self.fraction or self.is_harmless(run)

    def thresholds(self, track: Track, run: RunView) -> Sequence[Threshold]:
        return [Threshold(track.metric, self.fraction, "warns if it lasts")]

    def judge(self, track: Track, run: RunView) -> Judgement:
        if track.count < self.samples or not self.fraction < track.last <= 1:
            return None
        window = track.values[-self.samples :]
        value = mean(window)
        if not self.fraction < value <= 1 or median(window) <= self.fraction or self.is_harmless(run):
            return None
        first = next(index for index, sample in enumerate(window) if sample > self.fraction)
        onset = min(track.steps[first - len(window)], track.since(self.fraction.__lt__))
        evidence = {"value": value, "baseline": mean(track.outline.means[: self.samples])}
        return Verdict(
            "warning", self.diagnosis, onset, evidence, thresholds=tuple(self.thresholds(track, run))
        )


_AT_FIRST = " ({metric}; {baseline:.1%} at the start of the run)."


class ZeroAdvantage(HighFraction, frozen=True, kw_only=True, tag="zero_advantage"):
    roles: ClassVar = ("zero_std_fraction", "reward_std")
    diagnosis: ClassVar = Diagnosis(
        "Groups give no learning signal",
        "In {value:.1%} of groups every completion gets the same reward, since step {onset}" + _AT_FIRST,
        ("The prompts are likely too hard, the reward too coarse, or the completions all alike.",),
        ("Filter prompts by difficulty, add partial credit, or raise the temperature or the group size.",),
    )

    fraction: Share = 0.9  # runs still learn at 0.875
    samples: Samples = 20

    def is_harmless(self, run: RunView) -> bool:
        return reward_is_at_its_best(run)

    def calm_band(self, track: Track, run: RunView) -> Band:
        if track.role != "reward_std":
            return super().calm_band(track, run)
        return (5e-324, inf) if _stands_in(track, run) else ALWAYS_CALM

    def thresholds(self, track: Track, run: RunView) -> Sequence[Threshold]:
        return () if track.role == "reward_std" else super().thresholds(track, run)

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        return track.role == "reward_std" or super().has_recovered(track, run, finding)

    def judge(self, track: Track, run: RunView) -> Judgement:
        if track.role != "reward_std":
            return super().judge(track, run)
        if not _stands_in(track, run) or track.streak(not_) < self.samples or self.is_harmless(run):
            return None
        message = "{metric} has been exactly 0 since step {onset}: every completion gets the same reward."
        return Verdict("warning", self.diagnosis._replace(message=message), track.since(not_), {})


def _stands_in(reward_std: Track, run: RunView) -> bool:
    """A deviation of 0 means no spread in any group, whether it is taken within groups or across them."""
    return not is_per_episode(reward_std.metric) and not run.first("zero_std_fraction")


class Truncation(HighFraction, frozen=True, kw_only=True, tag="truncation"):
    roles: ClassVar = ("truncated_fraction",)
    diagnosis: ClassVar = Diagnosis(
        "Completions are being cut off",
        "{value:.1%} of completions hit the length limit, since step {onset}" + _AT_FIRST,
        ("The limit is likely too low, the stop token is wrong, or the policy has learned to ramble.",),
        ("Read the ends of some completions. Raise the limit, or penalise or mask truncated ones.",),
    )

    fraction: Share = 0.8
    samples: Samples = 10


class ClampBinding(HighFraction, frozen=True, kw_only=True, tag="clamp_binding"):
    roles: ClassVar = ("clamp_fraction",)
    diagnosis: ClassVar = Diagnosis(
        "The log-probability clamp is binding",
        "{value:.1%} of log-probabilities are clamped and give no gradient, since step {onset}" + _AT_FIRST,
        (
            "The action noise is likely so small that the density passes the clamp. This "
            "alone need not stall a run.",
        ),
        ("Widen the clamp or raise the noise, and compare with a control run.",),
    )

    fraction: Share = 0.2
    samples: Samples = 5


class ClipSaturation(HighFraction, frozen=True, kw_only=True, tag="clip_saturation"):
    roles: ClassVar = ("clip_fraction",)
    diagnosis: ClassVar = Diagnosis(
        "Most of each update is clipped",
        "{value:.1%} of samples are outside the clip range, since step {onset}" + _AT_FIRST,
        ("The policy likely moves too far per batch, or the rollouts are stale.",),
        ("Lower the learning rate or the epochs per batch.",),
    )

    fraction: Share = 0.5  # 0.1 to 0.3 is usual
    samples: Samples = 10
