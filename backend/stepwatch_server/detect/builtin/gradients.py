"""Gradients that explode or vanish."""

from math import inf
from typing import ClassVar

from stepwatch_server.detect.builtin.trends import (
    LOSS_ROLES,
    REWARD_ROLES,
    early_size,
    patience,
    reward_has_grown,
    reward_is_at_its_best,
)
from stepwatch_server.detect.condition import (
    Band,
    Detector,
    Diagnosis,
    Factor,
    Judgement,
    RunView,
    Samples,
    Verdict,
    per_block,
)
from stepwatch_server.detect.finding import Finding, Severity, Threshold
from stepwatch_server.detect.track import RECENT, Outline, Track, median, quantile, trailing

_CHANCE = 1e-7
_DEAD_SAMPLES = 20
_LEAST_BASELINE = 5  # blocks with a gradient

_EXPLODING = Diagnosis(
    "Gradients are exploding",
    "{metric} has been around {value} since step {onset}, {ratio} times the {baseline} that "
    "it kept within before.",
    (
        "The learning rate is likely too high, or the loss has become unstable. Clipping "
        "hides this but is no cure.",
    ),
    ("If loss or reward follows, roll back to before step {onset} and lower the learning rate.",),
)
_SPIKE = Diagnosis(
    "Gradient spike",
    "{metric} spiked to {value}, {ratio} times the {baseline} that it usually keeps within.",
    ("Likely one outlying batch or token.",),
    ("One spike that heals does little harm if gradients are clipped. Look at the batch if it repeats.",),
)
_COLLAPSED = Diagnosis(
    "Gradients have collapsed",
    "{metric} has been around {value} since step {onset}, down from {baseline}, and the task "
    "does not look solved.",
    (
        "A change of reward, target or input scale has likely saturated the network or flattened the loss.",
        "In group-based RL, every completion may be getting the same reward.",
    ),
    ("Look at what changed at step {onset}, and at the spread of rewards and targets.",),
)
_DEAD = Diagnosis(
    "No gradient from the start",
    "{metric} has been exactly 0 for all {count} samples, so the model is not learning.",
    (
        "Every sample likely gets the same reward, so that all advantages are 0.",
        "The loss may be detached from the parameters, or fully masked.",
    ),
    ("Read some completions and their rewards, and check which parameters receive a gradient.",),
)


class GradientExplosion(Detector, frozen=True, kw_only=True, tag="gradient_explosion"):
    roles: ClassVar = ("grad_norm",)

    factor: Factor = 100.0  # lasting, it is critical; a tenth of it warns, as does one spike of ten times it
    samples: Samples = 8

    def calm_band(self, track: Track, run: RunView) -> Band:
        return -inf, _norms(track.outline)[1] * self.factor / 10

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        return track.level() < finding.evidence["baseline"] * self.factor / 10

    def judge(self, track: Track, run: RunView) -> Judgement:
        baseline = _norms(track.outline)[1]
        raised = baseline * self.factor / 10
        if track.last <= raised:
            return None
        needed = patience(track, self.samples, 0.005)
        # In RL the gradient grows with the returns.
        allowance = 10 if reward_has_grown(run) else 1
        if track.streak((raised * allowance).__lt__) >= needed:
            value = track.level(needed)
            severity: Severity = "critical" if value > baseline * self.factor * allowance else "warning"
            return _verdict(severity, _EXPLODING, track, track.since(raised.__lt__), value, baseline)
        if track.last > baseline * self.factor * 10:
            return _verdict("warning", _SPIKE, track, track.step, track.last, baseline)
        return "pending"


class GradientCollapse(Detector, frozen=True, kw_only=True, tag="gradient_collapse"):
    roles: ClassVar = ("grad_norm",)

    factor: Factor = 100.0  # below its usual level
    samples: Samples = 16

    def calm_band(self, track: Track, run: RunView) -> Band:
        usual = _norms(track.outline)[0]
        return (usual / self.factor if usual < inf else 5e-324), inf

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        floor = 3 * finding.evidence["baseline"] / self.factor
        return max(track.values[-3:]) > floor or _looks_solved(run)

    def judge(self, track: Track, run: RunView) -> Judgement:
        floor = self.calm_band(track, run)[0]
        if track.last >= floor:
            return None
        needed = patience(track, self.samples, 0.05)
        if track.streak(floor.__gt__) < needed:
            return "pending"
        if not any(track.outline.means):
            return _judge_dead(track, run)
        if max(track.outline.means) <= 0:
            return None  # no norm, but perhaps a norm's logarithm
        onset = track.since(floor.__gt__)
        if _looks_solved(run) or _is_a_usual_gap(track, floor):
            return None
        usual = _norms(track.outline)[0]
        value = track.level(needed)
        # A norm that has slid down over the whole run is more likely convergence than a fault.
        before = track.outline.medians[: track.outline.index_of(onset)]
        abrupt = not value or max(before[-max(5, len(before) // 5) :], default=inf) > 10 * value
        baseline = usual if usual < inf else max(track.outline.means)
        return _verdict("critical" if abrupt else "warning", _COLLAPSED, track, onset, value, baseline)


def _judge_dead(track: Track, run: RunView) -> Judgement:
    reward, loss = run.first(*REWARD_ROLES), run.first(*LOSS_ROLES)
    same_reward = reward is not None and len(set(reward.values)) == 1
    # With small groups and sparse rewards, a run can open with a long string of steps that have no signal.
    if track.count < (_DEAD_SAMPLES if same_reward or reward is None else 2 * _DEAD_SAMPLES):
        return "pending"
    # While a replay buffer fills, trainers log zeros for the loss and its gradient alike.
    if (
        reward is not None
        and not same_reward
        and run.first("critic_loss")
        and not (loss and any(loss.values))
    ):
        return None
    evidence = {"count": track.count, "baseline": 0.0}
    return Verdict("critical", _DEAD, track.outline.steps[0], evidence)


def _is_a_usual_gap(track: Track, floor: float) -> bool:
    """With small groups many steps have no gradient, and some of them fall in a row by chance."""
    outline, is_low = track.outline, floor.__gt__
    blocks = trailing(outline.means, is_low)
    length = max(track.streak(is_low), blocks * outline.block_size)
    earlier = (track.values[:-length], outline.medians[: len(outline) - blocks][-RECENT:])
    shares = [(sum(map(is_low, norms)) + 1) / (len(norms) + 2) for norms in earlier if norms]
    return max(shares, default=0.0) ** length > _CHANCE


def _looks_solved(run: RunView) -> bool:
    critic = run.first("critic_loss")
    if (
        critic
        and not run.first("policy_loss")
        and abs(critic.level()) > 0.1 * early_size(critic.outline, 0.5)
    ):
        return False  # a critic that has converged has little error left, whatever the reward is
    if run.first(*REWARD_ROLES):
        return reward_is_at_its_best(run)
    loss = run.first("loss")
    return loss is not None and 0 <= loss.level() < 0.05 * max(loss.outline.medians[:3])


@per_block
def _norms(outline: Outline) -> tuple[float, float]:
    """The usual and the high norm of the run's earlier part. Steps with no gradient do not count."""
    early = [norm for norm in outline.medians[: max(_LEAST_BASELINE, len(outline) * 2 // 3)] if norm > 0]
    return (median(early), quantile(early, 0.9)) if len(early) >= _LEAST_BASELINE else (inf, inf)


def _verdict(
    severity: Severity, diagnosis: Diagnosis, track: Track, onset: int, value: float, baseline: float
) -> Verdict:
    evidence = {"value": value, "baseline": baseline, "ratio": value / baseline}
    return Verdict(
        severity, diagnosis, onset, evidence, thresholds=(Threshold(track.metric, baseline, "before"),)
    )
