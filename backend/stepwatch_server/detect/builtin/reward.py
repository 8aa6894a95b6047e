"""Reward that collapses, or that rises only through its shaping."""

from math import ceil, sqrt
from typing import ClassVar

from stepwatch_server.detect.builtin.trends import REWARD_ROLES, Summit, summit
from stepwatch_server.detect.condition import (
    Detector,
    Diagnosis,
    Judgement,
    RunView,
    Samples,
    Share,
    Verdict,
    per_block,
)
from stepwatch_server.detect.finding import Finding, Severity, Threshold
from stepwatch_server.detect.spelling import words_of
from stepwatch_server.detect.track import Outline, Track, jitter, mean, trailing

_LASTING_SHARE = 0.05  # of the run so far
_LONGEST_WAIT = 500  # samples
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

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        return mean(track.values[-10:]) > (finding.evidence["baseline"] + finding.evidence["value"]) / 2

    def judge(self, track: Track, run: RunView) -> Judgement:
        outline = track.outline
        samples = max(self.samples, min(_LASTING_SHARE * track.count, _LONGEST_WAIT))
        blocks = ceil(samples / outline.block_size)
        if track.nonfinite_streak or len(outline) < blocks + 3:
            return None
        peak = summit(outline)
        latest = outline.means[-blocks:]
        value = mean(latest)
        drop = peak.level - value
        gain = peak.level - peak.foot
        significant = drop > _STANDARD_ERRORS * peak.noise * sqrt(1 / peak.width + 1 / blocks)
        if not significant or len(outline) - peak.end < blocks or drop < self.lost * gain:
            return None
        halfway = peak.level - drop / 2
        if sum(block > halfway for block in latest) > blocks // 8 or latest[-1] > halfway:
            return None
        severity = self._weigh(track, run, peak, drop)
        if severity is None:
            return None
        onset = outline.steps[-trailing(outline.means, (peak.level - drop / 4).__gt__)]
        line = Threshold(track.metric, peak.level, "peak")
        diagnosis = _COLLAPSE if severity == "critical" else _SETBACK
        return Verdict(
            severity, diagnosis, onset, {"value": value, "baseline": peak.level}, thresholds=(line,)
        )

    def _weigh(self, track: Track, run: RunView, peak: Summit, drop: float) -> Severity | None:
        size = abs(peak.level)
        # A cost that was never lowered has no peak to fall from; agents often start with a dip.
        has_learned = peak.level - peak.foot > max(3 * peak.noise, 0.2 * abs(peak.foot))
        if drop < 0.3 * size or (peak.level <= 0 and not has_learned and drop < size):
            return None
        exploration = run.first("exploration_rate")
        still_exploring = exploration is not None and exploration.last < exploration.values[0]
        has_better_witness = track.role != "reward" and run.first(*REWARD_ROLES) is not track
        if still_exploring or has_better_witness or (peak.level <= 0 and not has_learned):
            return "warning"
        return "critical" if drop >= self.lost * size else "warning"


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
            raw_before, raw_now, raw_error = _shift(raw.outline, share)
            if raw_before - raw_now <= max(4 * raw_error, self.fall * abs(raw_before)):
                continue
            before, now, error = _shift(track.outline, share)
            if now - before > max(3 * error, 0.05 * abs(before)):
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


@per_block
def _shift(outline: Outline, share: float) -> tuple[float, float, float]:
    """Over the latest `share` of the run: the first and last quarter's means, and the gap's error."""
    means = outline.means[-int(len(outline) * share) :]
    quarter = len(means) // 4
    return mean(means[:quarter]), mean(means[-quarter:]), jitter(means) * sqrt(2 / quarter)
