"""Reward that collapses, or that rises only through its shaping."""

from itertools import groupby
from math import ceil, inf, pi, sqrt
from operator import sub
from typing import ClassVar

from stepwatch_server.detect.builtin.trends import REWARD_ROLES, Summit, roughness, summit
from stepwatch_server.detect.condition import (
    Band,
    Detector,
    Diagnosis,
    Judgement,
    RunView,
    Samples,
    Share,
    Verdict,
)
from stepwatch_server.detect.finding import Finding, Severity, Threshold
from stepwatch_server.detect.roles import is_per_episode
from stepwatch_server.detect.spelling import words_of
from stepwatch_server.detect.track import Outline, Track, mean, quantile, trailing

_LASTING_SHARE = 0.03  # of the run so far
_LONGEST_WAIT = 500  # samples
_ESTABLISHED = 30  # samples: longer than a rolling mean usually remembers a lucky streak
_SMALL_REWARD = 0.25  # an agent's first few sparse successes, passing through a rolling mean
_CHANCE = 3e-6
_GREEDY_SHARE = 0.1
_STUCK_BLOCKS = 12
_DRIFT_LAG = 4  # blocks
_STANDARD_ERRORS = 5  # the peak is the best of many stretches, so chance alone would give two or three

_COLLAPSE = Diagnosis(
    "Reward has collapsed",
    "{metric} has fallen to {value} from a peak of {baseline}, and has stayed down since step {onset}.",
    (
        "An update has likely destroyed the policy: look at KL, entropy and the gradient "
        "norm near the onset.",
        "The environment or the reward function may have broken.",
    ),
    ("Look at some episodes or completions.", "Roll back to before step {onset} and take smaller updates."),
)
_SETBACK = _COLLAPSE._replace(title="Reward has lost most of its gain", advice=_COLLAPSE.advice[:1])
_HACKING = Diagnosis(
    "Shaped reward rises while raw reward falls",
    "{metric} rose from {shaped_before} to {shaped_now} while {raw_metric} fell from "
    "{raw_before} to {raw_now}.",
    ("The policy is likely exploiting the shaping or format terms instead of solving the task.",),
    ("Read recent completions, and reweight or repair the term that is rising.",),
)
_TASK_WORDS = frozenset({"accuracy", "correct", "correctness", "outcome", "task", "answer", "success"})


class RewardCollapse(Detector, frozen=True, kw_only=True, tag="reward_collapse"):
    roles: ClassVar = REWARD_ROLES

    lost: Share = 0.75  # of the way from the peak back to where the run began, or to 0
    samples: Samples = 8

    def family_of(self, role: str | None) -> str | None:
        return None

    def calm_band(self, track: Track, run: RunView) -> Band:
        peak = summit(track.outline)
        return peak.level - self._least_drop(peak), inf

    def _least_drop(self, peak: Summit) -> float:
        return max(self.lost * peak.gain, 0.3 * abs(peak.level))

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        return mean(track.values[-10:]) > (finding.evidence["baseline"] + finding.evidence["value"]) / 2

    def judge(self, track: Track, run: RunView) -> Judgement:
        outline = track.outline
        # In a short log each sample stands for much of the run, so a third of them is long enough.
        least = min(self.samples, max(5, track.count // 3))
        blocks = ceil(max(least, min(_LASTING_SHARE * track.count, _LONGEST_WAIT)) / outline.block_size)
        if len(outline) < blocks + 3:
            return None
        peak = summit(outline)
        latest = outline.means[-blocks:]
        if len(outline) - peak.end < blocks or peak.level - mean(latest) < self._least_drop(peak):
            return None
        fall = _Fall(outline, peak, latest)
        severity = self._weigh(track, run, fall) if fall.is_beyond_scatter() else None
        if severity is None:
            return None
        evidence = {"value": fall.level, "baseline": peak.level}
        line = Threshold(track.metric, peak.level, "peak")
        diagnosis = _COLLAPSE if severity == "critical" else _SETBACK
        return Verdict(severity, diagnosis, outline.steps[fall.start], evidence, thresholds=(line,))

    def _weigh(self, track: Track, run: RunView, fall: "_Fall") -> Severity | None:
        peak = fall.peak
        good_samples = len(fall.good_days) * track.outline.block_size
        was_established = good_samples >= max(_ESTABLISHED, 0.15 * track.count) and fall.low_share < 0.3
        # A gain within the scatter of single episodes counts only once its loss has lasted half the run.
        is_settled = was_established and fall.share_since >= 0.5
        scatter = peak.noise * sqrt(min(track.outline.block_size, 4))
        has_learned = peak.gain > max(0.5 * abs(peak.foot), (1 if is_settled else 3) * scatter)
        # A pretrained policy can lose what it came with. One that starts from scratch often opens with a dip.
        is_pretrained = _is_a_language_model(run)
        is_agent = is_per_episode(track.metric) or (run.first("critic_loss", "q_mean") and not is_pretrained)
        if not has_learned and (peak.level <= 0 or (is_agent and not is_pretrained)):
            return "warning" if fall.drop >= 0.9 * abs(peak.level) and not fall.could_be_drift() else None
        # A greedy policy flips with small changes of Q, so DQN and its kin often forget for a while.
        is_greedy = run.first("critic_loss") and not run.first("policy_loss")
        if fall.could_be_luck or fall.is_a_usual_dip() or (is_greedy and fall.share_since < _GREEDY_SHARE):
            return "warning"
        # Where 0 is the worst score, a pretrained model does not come near it by drift.
        has_floor = is_pretrained and min(track.outline.means) >= 0
        if not has_floor and fall.could_be_drift(was_established) and not fall.is_stuck():
            return "warning" if was_established or fall.drop >= self.lost * abs(peak.level) else None
        exploration = run.first("exploration_rate")
        still_exploring = exploration is not None and exploration.last < exploration.values[0]
        has_better_witness = run.first(*REWARD_ROLES) is not track and track.role != "reward"
        is_slight = is_agent and fall.drop < _SMALL_REWARD
        # A few easy batches can make a young run's peak, so it has to lose more.
        lost = self.lost if track.count >= _ESTABLISHED else (1 + self.lost) / 2
        if still_exploring or has_better_witness or is_slight or fall.drop < lost * abs(peak.level):
            return "warning"
        return "critical"


def _is_a_language_model(run: RunView) -> bool:
    length = run.first("length")
    return bool(run.first("reference_kl") or (length and not is_per_episode(length.metric)))


class _Fall:
    """A series that stands well below its peak, and the tests of whether that means anything."""

    def __init__(self, outline: Outline, peak: Summit, latest: list[float]) -> None:
        self.peak = peak
        self.level = mean(latest)
        self.drop = peak.level - self.level
        self._means, self._latest = outline.means, latest
        self._halfway = peak.level - self.drop / 2
        blocks = len(outline)
        self._lows = self._means[blocks - trailing(self._means, self._halfway.__gt__) :]
        self.start = blocks - max(len(latest), trailing(self._means, (peak.level - self.drop / 4).__gt__))
        self.share_since = 1 - self.start / blocks
        # From when it first came halfway up to when it last stood there.
        high = [index for index, block in enumerate(self._means[: -len(latest)]) if block >= self._halfway]
        self.good_days = self._means[high[0] : high[-1] + 1] if high else []
        # A few good samples in a run that began low, as against a policy that came in good.
        self.could_be_luck = len(self.good_days) < 8 and self._means[0] < self._halfway
        self.low_share = (sum(block < self._halfway for block in self.good_days) + 1) / (
            len(self.good_days) + 2
        )

    def is_beyond_scatter(self) -> bool:
        """Whether the latest blocks are too low, and too many, to be noise from sample to sample."""
        peak, latest = self.peak, self._latest
        lows = sum(block < self._halfway for block in latest)
        if latest[-1] >= self._halfway or lows < len(latest) - len(latest) // 8:
            return False
        error = sqrt(peak.noise**2 / peak.width + roughness(latest) ** 2 / len(latest))
        # A reward that often touched this low in its good days will sometimes do so several times in a row.
        in_a_row = max(lows, len(self._lows))
        return self.drop > _STANDARD_ERRORS * error and self.low_share**in_a_row < _CHANCE

    def could_be_drift(self, was_established: bool = False) -> bool:
        """Whether drift alone explains both the rise and the fall.

        A rolling mean has little scatter but drifts like a random walk, and so does a policy that is not
        learning. A walk's reach grows with the root of time, so each move is set against that.
        """
        means, peak = self._means, self.peak
        drift = _drift(means[: len(means) - len(self._lows)])
        if not drift:
            return False
        rise = max((block - peak.foot) / sqrt(lag) for lag, block in enumerate(means[: peak.end], peak.width))
        path = means[max(self.start - 1, 0) :]
        fall = max((path[0] - max(block, self.level)) / sqrt(lag) for lag, block in enumerate(path[1:], 1))
        # A brief peak is the luckiest of many, and a short past gives only a rough measure of drift.
        return max(rise, fall) < (3 if was_established else 6) * drift

    def is_stuck(self) -> bool:
        """Whether it has stayed at the bottom for longer than it was up, where a walk would have moved on."""
        lows = self._lows
        if len(lows) < max(_STUCK_BLOCKS, len(self.good_days)):
            return False
        settled = lows[len(lows) // 4 :]
        lies_still = quantile(settled, 0.9) - quantile(settled, 0.1) < self.drop / 6
        # Its peak was earned and held, and yet most of the run has been spent back where it began.
        was_undone = self.peak.gain > 0.75 * self.drop and len(self.good_days) >= _ESTABLISHED
        return lies_still or (was_undone and len(lows) >= len(self._means) / 2)

    def is_a_usual_dip(self) -> bool:
        """Whether the run has come back before from a dip at least half as long."""
        spells = groupby(self.good_days, self._halfway.__gt__)
        return len(self._lows) <= 2 * max((len(list(dip)) for is_low, dip in spells if is_low), default=0)


def _drift(values: list[float]) -> float:
    """The deviation of one step of the walk that underlies the scatter. A smooth trend does not count."""
    if len(values) <= 3 * _DRIFT_LAG:
        return 0.0

    def variance(lag: int) -> float:
        moves = list(map(sub, values[lag:], values))
        turns = list(map(sub, moves[lag:], moves))
        # From the mean absolute turn, so that one real leap does not pass for restlessness.
        return pi / 4 * mean(list(map(abs, turns))) ** 2

    return sqrt(max(variance(_DRIFT_LAG) - variance(1), 0.0) / (_DRIFT_LAG - 1))


class RewardHacking(Detector, frozen=True, kw_only=True, tag="reward_hacking"):
    roles: ClassVar = ("reward_after_shaping", "reward")

    fall: Share = 0.2  # of the raw reward's earlier level

    def family_of(self, role: str | None) -> str | None:
        return None

    def missing(self, run: RunView) -> tuple[str, ...]:
        return (
            ()
            if any(_raw_beside(track, run) for track in run.tracks(*self.roles))
            else ("reward_before_shaping",)
        )

    def judge(self, track: Track, run: RunView) -> Judgement:
        raw = _raw_beside(track, run)
        if raw is None or min(len(track.outline), len(raw.outline)) < 16:
            return None
        for share in (1.0, 0.5):
            raw_means = raw.outline.means[-int(len(raw.outline) * share) :]
            means = track.outline.means[-int(len(track.outline) * share) :]
            (raw_before, raw_now), (before, now) = _ends(raw_means), _ends(means)
            fall, rise = raw_before - raw_now, now - before
            if fall <= self.fall * abs(raw_before) or rise <= 0.05 * abs(before):
                continue
            if fall > 4 * _error_of_ends(raw_means) and rise > 3 * _error_of_ends(means):
                evidence = {
                    "shaped_before": before,
                    "shaped_now": now,
                    "raw_before": raw_before,
                    "raw_now": raw_now,
                }
                onset = raw.since((raw_before - (raw_before - raw_now) / 4).__gt__)
                return Verdict("warning", _HACKING, onset, evidence, {"raw_metric": raw.metric})
        return None


def _raw_beside(shaped: Track, run: RunView) -> Track | None:
    """The unshaped reward, or failing that the component that stands for the task itself."""
    raw = run.first("reward_before_shaping", "reward") or shaped
    if raw is not shaped:
        return raw
    parts = run.by_role.get("reward_component", ())
    return next((part for part in parts if not _TASK_WORDS.isdisjoint(words_of(part.metric).split())), None)


def _ends(values: list[float]) -> tuple[float, float]:
    """The means of the first and the last quarter."""
    quarter = len(values) // 4
    return mean(values[:quarter]), mean(values[-quarter:])


def _error_of_ends(values: list[float]) -> float:
    """The standard error of their difference."""
    return roughness(values) * sqrt(2 / (len(values) // 4))
