"""Loss, critic loss or Q running away."""

from collections.abc import Sequence
from math import inf, sqrt
from typing import ClassVar, NamedTuple

from stepwatch_server.detect.builtin.bounds import support_of
from stepwatch_server.detect.builtin.trends import (
    REWARD_ROLES,
    early_size,
    patience,
    reward_has_grown,
    step_where_it_left,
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
    Verdict,
    per_block,
)
from stepwatch_server.detect.finding import Finding, Severity, Threshold
from stepwatch_server.detect.track import Outline, Track, jitter, median

_Q_ROLES = ("q_mean", "q_max", "q_min")
# Sizes that any untrained network may reach. Growth is measured from these at the least.
_UNREMARKABLE = {"q": 1.0, "critic_loss": 0.01, "policy_loss": 1.0, "loss": 1.0}
_LEAST_BLOCKS = 8
_BOUND_MARGIN = 1.2  # for approximation error and an entropy bonus

_LOSS = Diagnosis(
    "Loss is diverging",
    "{metric} has risen to {value}, against {baseline} at its best, and has stayed up since step {onset}.",
    (
        "The learning rate is likely too high for this phase, or the warm-up too short.",
        "A stretch of bad data or a low-precision overflow may have damaged the weights.",
    ),
    (
        "Roll back to a checkpoint from before step {onset}.",
        "Resume with a lower learning rate or tighter gradient clipping, or skip the batches "
        "around the onset.",
    ),
)
_LOSS_UP = _LOSS._replace(title="Loss has risen and stayed up")
_Q = Diagnosis(
    "Q is running away",
    "{metric} has reached {value}, {ratio} times the {baseline} that it kept within earlier in the run.",
    (
        "Likely an overestimation loop: bootstrapped targets feed on the critic's own errors.",
        "A loss term, reward scale or target update that changed near the onset may have started it.",
    ),
    (
        "Roll back to a checkpoint from before step {onset}.",
        "Try a lower critic learning rate, slower target updates, double Q or a stronger conservative term.",
    ),
)
_Q_BOUND = _Q._replace(
    title="Q is past what the rewards allow",
    message="{metric} is {value}, but no return can pass max |reward| / (1 - gamma) = {baseline}.",
)
_RL_LOSS = _Q._replace(
    title="Loss is running away",
    causes=("The value targets are likely growing without bound, or the learning rate is too high.",),
    advice=(_Q.advice[0], "Check the scale of rewards and targets, and try a lower learning rate."),
)


class _LossPast(NamedTuple):
    start: float
    best: float
    noise: float  # around the best


class Divergence(Detector, frozen=True, kw_only=True, tag="divergence"):
    roles: ClassVar = ("loss", "critic_loss", "policy_loss", *_Q_ROLES)

    loss_factor: Factor = 2.0  # times its best level
    # Healthy Q gains at most a reward per target update, so it about doubles when the run's length does.
    q_factor: Factor = 7.0
    rl_loss_factor: Factor = 100.0  # a squared error, so about the square of Q's
    samples: Samples = 6

    def family_of(self, role: str | None) -> str | None:
        return "q" if role in _Q_ROLES else role

    def judge(self, track: Track, run: RunView) -> Judgement:
        if track.nonfinite_streak or not track.count:
            return None
        if track.role in _Q_ROLES:
            return self._judge_bound(track, run) or self._judge_growth(track, run)
        if _should_fall(track, run) and track.last > 0:
            return self._judge_loss(track)
        return self._judge_growth(track, run)

    def calm_band(self, track: Track, run: RunView) -> Band:
        if not track.count:
            return ALWAYS_CALM
        size = self._growth_limit(track, run)[1]
        if track.role in _Q_ROLES:
            size = min(size, _BOUND_MARGIN * _return_bound(run))
        return -size, self._loss_limits(track)[0] if _should_fall(track, run) else size

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        evidence = finding.evidence
        return abs(track.level()) < (abs(evidence["baseline"]) + abs(evidence["limit"])) / 2

    def thresholds(self, track: Track, run: RunView) -> Sequence[Threshold]:
        if track.role in _Q_ROLES and (bound := _return_bound(run)) < inf:
            return [_bound_line(track, bound)]
        return ()

    def _judge_loss(self, track: Track) -> Judgement:
        raised, diverged = self._loss_limits(track)
        if track.last <= raised:
            return None
        best = _loss_past(track.outline).best
        needed = patience(track, self.samples, 0.005)
        levels: tuple[tuple[Severity, Diagnosis, float, int], ...] = (
            ("critical", _LOSS, 100 * diverged, self.samples),
            ("critical", _LOSS, diverged, needed),
            ("warning", _LOSS_UP, raised, min(2 * needed, 64)),
        )
        for severity, diagnosis, limit, samples in levels:
            if track.streak(limit.__lt__) >= samples:
                evidence = {"value": track.level(samples), "baseline": best, "limit": min(limit, diverged)}
                line = Threshold(track.metric, best, "best level")
                return Verdict(severity, diagnosis, track.since(raised.__lt__), evidence, thresholds=(line,))
        return "pending"

    def _loss_limits(self, track: Track) -> tuple[float, float]:
        """The levels above which a loss counts as raised, and as diverged."""
        if len(track.outline) < 3:
            return inf, inf
        start, best, noise = _loss_past(track.outline)
        progress = max(start - best, 0.0)
        # Half of the progress is lost, on a linear or a logarithmic scale. Without this, a loss that has
        # come close to zero would page at every wobble.
        lost = best + progress / 2
        if best > 0:
            lost = min(lost, max(30 * best, sqrt(best * max(start, best))))
        rise = (self.loss_factor - 1) * abs(best)
        diverged = max(best + rise, best + 6 * noise, lost)
        return min(diverged, best + max(rise / 2, 4 * noise, progress / 5)), diverged

    def _judge_bound(self, track: Track, run: RunView) -> Judgement:
        bound = _return_bound(run)
        # Extremes over a batch carry more approximation error than its mean does.
        limit = bound * (_BOUND_MARGIN if track.role == "q_mean" else 2)
        if track.streak(lambda value: abs(value) > limit) < 3:
            return None
        evidence = {"value": track.last, "baseline": bound, "limit": limit}
        onset = step_where_it_left(track, bound)
        return Verdict("critical", _Q_BOUND, onset, evidence, thresholds=(_bound_line(track, bound),))

    def _judge_growth(self, track: Track, run: RunView) -> Judgement:
        baseline, limit = self._growth_limit(track, run)
        if abs(track.last) <= limit:
            return None
        is_q = track.role in _Q_ROLES
        if is_q and _is_plausible_q(track, run):
            return None
        # Q is smooth, so three samples are a trend. A loss is heavy-tailed.
        needed = patience(track, min(3, self.samples) if is_q else self.samples, 0.005)
        if track.streak(lambda value: abs(value) > limit) < needed:
            return "pending"
        value = track.level(3)
        evidence = {"value": value, "baseline": baseline, "ratio": abs(value) / baseline, "limit": limit}
        line = Threshold(track.metric, baseline if value > 0 else -baseline, "earlier range")
        onset = step_where_it_left(track, 1.5 * baseline)
        return Verdict("critical", _Q if is_q else _RL_LOSS, onset, evidence, thresholds=(line,))

    def _growth_limit(self, track: Track, run: RunView) -> tuple[float, float]:
        """The size that the series kept within in the run's first half, and the size that is runaway."""
        is_q = track.role in _Q_ROLES
        if len(track.outline) < _LEAST_BLOCKS or (is_q and track.role != "q_mean" and run.first("q_mean")):
            return inf, inf
        floor = _UNREMARKABLE["q" if is_q else track.role or "loss"]
        baseline = max(early_size(track.outline, 0.5), floor)
        factor = self.q_factor if is_q else self.rl_loss_factor
        if reward_has_grown(run):
            return baseline, baseline * factor**2
        # Slower growth shows against the first quarter.
        earliest = max(early_size(track.outline, 0.25), floor)
        if len(track.outline) >= 4 * _LEAST_BLOCKS and earliest * factor**1.75 < baseline * factor:
            return earliest, earliest * factor**1.75
        return baseline, baseline * factor


def _should_fall(track: Track, run: RunView) -> bool:
    """A supervised loss should fall. In RL the targets move, and any loss may rise for good reasons."""
    return track.role == "loss" and not run.first(*REWARD_ROLES, "reference_kl", "update_kl", *_Q_ROLES)


@per_block
def _loss_past(outline: Outline) -> _LossPast:
    # Exact zeros are placeholders or hidden NaNs, not achievements.
    losses = [loss for loss in outline.medians if loss] or [0.0]
    width = max(3, len(losses) // 12)
    stretches = [losses[start : start + width] for start in range(0, max(1, len(losses) - width + 1), width)]
    levels = list(map(median, stretches))
    best = min(levels)
    start = max(losses[:2])
    if len(losses) > 2 and 0 < 2 * start < best:
        return _LossPast(start, 2 * start, 0.0)  # it blew up before it had a level
    # Blocks are medians, so the noise of a single sample is larger than theirs.
    noise = jitter(stretches[levels.index(best)]) * sqrt(min(outline.block_size, 4))
    return _LossPast(start, best, noise)


def _return_bound(run: RunView) -> float:
    gamma, reward = run.settings.get("gamma"), run.settings.get("max_abs_reward")
    return abs(reward) / (1 - gamma) if reward and gamma is not None and 0 <= gamma < 1 else inf


def _bound_line(track: Track, bound: float) -> Threshold:
    return Threshold(track.metric, bound if track.last >= 0 else -bound, "max |reward| / (1 - gamma)")


def _is_plausible_q(track: Track, run: RunView) -> bool:
    """Q that has grown fast but only to where it belongs: inside a C51 support, or the returns seen."""
    support = support_of(run)
    if support and support.low <= track.last <= support.high:
        return True
    reward = run.first(*REWARD_ROLES)
    if reward is None:
        return False
    means = reward.outline.means
    return min(*means, 0.0) <= track.last <= max(*means, 0.0)
