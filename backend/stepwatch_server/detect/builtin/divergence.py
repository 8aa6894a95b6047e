"""Loss, critic loss or Q running away."""

from collections.abc import Sequence
from math import expm1, inf, log, sqrt
from typing import ClassVar, NamedTuple

from stepwatch_server.detect.builtin.bounds import support_of
from stepwatch_server.detect.builtin.trends import (
    LOSS_ROLES,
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
from stepwatch_server.detect.roles import is_adversarial, is_per_episode
from stepwatch_server.detect.track import RECENT, Outline, Track, jitter, mean, median, quantile

_Q_ROLES = ("q_mean", "q_max", "q_min")
_RL_ROLES = (*REWARD_ROLES, *_Q_ROLES, "reward_component", "reference_kl", "update_kl", "policy_loss")
# Sizes that any untrained network may reach. Growth is measured from these at the least.
_SMALL_Q, _SMALL_CRITIC_LOSS, _SMALL_LOSS = 1.0, 0.01, 1.0
_TAKE_OFF = 5  # Q that has never held a level is still leaving 0, and multiplies fast on the way
_REWARD_ALLOWANCE = 30  # a squared error grows this much more when returns grow five- or sixfold
_LEAST_BLOCKS = 8
_RETURN_MARGIN = 30  # for reward scaling, and for bootstrapping past the end of short episodes
_LARGE_Q = 1000.0  # more than an entropy bonus alone adds up to
_BOUND_MARGIN = 1.2  # for approximation error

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
_LOSS_SPIKE = _LOSS._replace(
    title="Loss spiked",
    message="{metric} spiked to {value}, against {baseline} at its best.",
    advice=("If it heals, nothing need be done. If it repeats, look at the batches around step {onset}.",),
)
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
_Q_RETURNS = _Q._replace(
    title="Q is far beyond the returns",
    message="{metric} is {value}, but the episodes' returns have stayed within {baseline} of 0.",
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
    roles: ClassVar = (*LOSS_ROLES, *_Q_ROLES, "loss_component")

    loss_factor: Factor = 2.0  # times its best level
    # Healthy Q gains at most a reward per target update, so it about doubles when the run's length does.
    q_factor: Factor = 7.0
    rl_loss_factor: Factor = 300.0  # a squared error: the square of Q's factor, with room for a heavy tail
    samples: Samples = 6

    def family_of(self, role: str | None) -> str | None:
        return "q" if role in _Q_ROLES else role

    def missing(self, run: RunView) -> tuple[str, ...]:
        return () if run.tracks(*self.roles) else ("loss", "q_mean")

    def judge(self, track: Track, run: RunView) -> Judgement:
        if _is_covered_by_total(track, run):
            return None
        if track.role in _Q_ROLES:
            return _gravest(
                self._judge_bound(track, run), self._judge_growth(track, run), _judge_returns(track, run)
            )
        if _should_fall(track, run) and track.last > 0:
            return self._judge_loss(track)
        return self._judge_growth(track, run)

    def calm_band(self, track: Track, run: RunView) -> Band:
        if _is_covered_by_total(track, run):
            return ALWAYS_CALM
        size = self._growth_limit(track, run)[1] / _warning_lead(track)
        if track.role in _Q_ROLES:
            size = min(size, _BOUND_MARGIN * run.return_bound)
        return -size, self._loss_limits(track)[0] if _should_fall(track, run) else size

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        evidence = finding.evidence
        if "ratio" in evidence and finding.severity != "critical":
            return True  # the growth has slowed
        if "ratio" in evidence and track.role in _Q_ROLES and _is_plausible_q(track, run):
            return True  # the returns have caught up, or the support was rebuilt around it
        return abs(track.level()) < (abs(evidence["baseline"]) + abs(evidence["limit"])) / 2

    def thresholds(self, track: Track, run: RunView) -> Sequence[Threshold]:
        if track.role in _Q_ROLES and (bound := run.return_bound) < inf:
            return [_bound_line(track, bound)]
        return ()

    def _judge_loss(self, track: Track) -> Judgement:
        raised, diverged = self._loss_limits(track)
        if track.last <= raised:
            return None
        best = _loss_past(track.outline).best
        needed = patience(track, self.samples, 0.005)
        far = diverged + 30 * abs(diverged)
        levels: tuple[tuple[Severity, Diagnosis, float, int], ...] = (
            # A spike that heals is on its way down by its third sample.
            (
                "critical",
                _LOSS,
                far,
                min(3, self.samples) if track.last >= max(track.values[-3:]) else self.samples,
            ),
            ("critical", _LOSS, diverged, needed),
            ("critical", _LOSS, (raised + diverged) / 2, min(4 * needed, RECENT)),
            ("warning", _LOSS_UP, raised, min(2 * needed, RECENT)),
            ("warning", _LOSS_SPIKE, far, 1),
        )
        for severity, diagnosis, limit, samples in levels:
            if track.streak(limit.__lt__) >= samples:
                evidence = {"value": track.level(samples), "baseline": best, "limit": min(limit, diverged)}
                line = Threshold(track.metric, best, "best level")
                return Verdict(severity, diagnosis, track.since(raised.__lt__), evidence, thresholds=(line,))
        return "pending"

    def _loss_limits(self, track: Track) -> tuple[float, float]:
        """The levels above which a loss counts as raised, and as diverged."""
        start, best, noise = _loss_past(track.outline)
        if best == inf:
            return inf, inf
        progress = max(start - best, 0.0)
        # Half of the progress is lost, on a linear or a logarithmic scale. Without this, a loss that has
        # come close to zero would page at every wobble.
        lost = best + progress / 2
        if best > 0:
            lost = min(lost, max(30 * best, sqrt(best * max(start, best))))
        # One term may rise for good reasons as others fall.
        factor = self.loss_factor * (10 if track.role == "loss_component" else 1)
        rise = (factor - 1) * abs(best)
        diverged = max(best + rise, best + 6 * noise, lost)
        return min(diverged, best + max(rise / 2, 4 * noise, progress / 5)), diverged

    def _judge_bound(self, track: Track, run: RunView) -> Judgement:
        bound = run.return_bound
        # Extremes over a batch carry more error than its mean does, and a soft Q includes the entropy bonus.
        is_plain_mean = track.role == "q_mean" and not run.first("entropy", "negated_entropy")
        limit = bound * (_BOUND_MARGIN if is_plain_mean else 2)
        if track.streak(lambda value: abs(value) > limit) < 3:
            return None
        evidence = {"value": track.last, "baseline": bound, "limit": limit}
        onset = step_where_it_left(track, bound)
        return Verdict("critical", _Q_BOUND, onset, evidence, thresholds=(_bound_line(track, bound),))

    def _judge_growth(self, track: Track, run: RunView) -> Judgement:
        baseline, limit = self._growth_limit(track, run)
        raised = limit / _warning_lead(track)
        if abs(track.last) <= raised:
            return None
        is_q = track.role in _Q_ROLES
        if is_q and _is_plausible_q(track, run):
            return None
        # Q is smooth, so three samples are a trend. A loss is heavy-tailed.
        needed = patience(track, min(3, self.samples) if is_q else self.samples, 0.005)
        if track.streak(lambda value: abs(value) > raised) < needed:
            return "pending"
        severity: Severity = (
            "critical" if track.streak(lambda value: abs(value) > limit) >= needed else "warning"
        )
        value = track.level(3)
        evidence = {"value": value, "baseline": baseline, "ratio": abs(value) / baseline, "limit": limit}
        line = Threshold(track.metric, baseline if value > 0 else -baseline, "earlier range")
        onset = step_where_it_left(track, 1.5 * baseline)
        return Verdict(severity, _Q if is_q else _RL_LOSS, onset, evidence, thresholds=(line,))

    def _growth_limit(self, track: Track, run: RunView) -> tuple[float, float]:
        """The size that the series kept within in the run's first half, and the size that is runaway."""
        is_q = track.role in _Q_ROLES
        if len(track.outline) < _LEAST_BLOCKS or (is_q and track.role != "q_mean" and run.first("q_mean")):
            return inf, inf
        floor = _SMALL_Q if is_q else _SMALL_CRITIC_LOSS if track.role == "critic_loss" else _SMALL_LOSS
        if is_q and _plateau(track.outline) * track.last <= 0:
            floor = min(max(_TAKE_OFF * floor, _size_after_take_off(track.outline)), _TAKE_OFF**2 * floor)
        baseline = max(early_size(track.outline, 0.5), floor)
        factor = self.q_factor if is_q else self.rl_loss_factor
        if reward_has_grown(run):
            return baseline, baseline * factor * min(factor, _REWARD_ALLOWANCE)
        # A loss's slower growth shows against the first quarter.
        earliest = max(early_size(track.outline, 0.25), floor)
        can_look_back = len(track.outline) >= 4 * _LEAST_BLOCKS and not is_q
        if can_look_back and earliest * factor**1.75 < baseline * factor:
            return earliest, earliest * factor**1.75
        return baseline, baseline * factor


def _gravest(*judgements: Judgement) -> Judgement:
    critical = [each for each in judgements if isinstance(each, Verdict) and each.severity == "critical"]
    verdicts = [each for each in judgements if isinstance(each, Verdict)]
    return next(filter(None, (*critical, *verdicts, *judgements)), None)


def _judge_returns(q: Track, run: RunView) -> Verdict | None:
    """Catches Q that left before it had a baseline: discounting keeps Q near the episodes' returns."""
    if q.role != "q_mean" or abs(q.last) < _LARGE_Q:
        return None
    returns = run.first("reward", "eval_reward")
    if returns is None or returns.count < 3 or not is_per_episode(returns.metric):
        return None
    largest = max(map(abs, returns.outline.means))
    limit = max(_LARGE_Q, _RETURN_MARGIN * largest)
    lasted = q.streak(lambda value: abs(value) > limit)
    if lasted < 3:
        return None
    # An early overshoot often comes down again by itself.
    severity: Severity = "critical" if lasted >= patience(q, 20, 0.2) else "warning"
    evidence = {"value": q.last, "baseline": largest, "limit": limit}
    return Verdict(severity, _Q_RETURNS, step_where_it_left(q, limit / _RETURN_MARGIN), evidence)


def _warning_lead(track: Track) -> float:
    """How many times below the critical size a warning comes."""
    return 1.5 if track.role in _Q_ROLES else 5


def _is_covered_by_total(track: Track, run: RunView) -> bool:
    return track.role == "loss_component" and run.first(*LOSS_ROLES) is not None


def _should_fall(track: Track, run: RunView) -> bool:
    """A supervised loss should fall. In RL and GANs the targets move, and any loss may rise."""
    is_supervised = track.role == "loss" or (
        track.role == "loss_component" and not is_adversarial(track.metric)
    )
    return is_supervised and not run.first(*_RL_ROLES)


@per_block
def _loss_past(outline: Outline) -> _LossPast:
    # Exact zeros are placeholders or hidden NaNs, not achievements.
    losses = [loss for loss in outline.medians if loss]
    if len(losses) < 3:
        return _LossPast(inf, inf, 0.0)
    width = max(3, len(losses) // 12)
    stretches = [losses[start : start + width] for start in range(0, max(1, len(losses) - width + 1), width)]
    levels = list(map(median, stretches))
    best = min(levels)
    start = max(losses[:2])
    # It blew up before it had a level. One low sample would not show that: a first window is often short.
    if 0 < max(2 * start, 5 * losses[0]) < median(losses[2:5]) and mean(losses[:2]) < best:
        return _LossPast(start, mean(losses[:2]), _noise_at(mean(losses[:2]), losses[2:], 1.0))
    # The best stretch is likely a lucky one, so the whole run's noise counts too.
    # Blocks are medians, and a single sample is noisier than they are.
    per_sample = sqrt(min(outline.block_size, 4))
    noise = per_sample * jitter(stretches[levels.index(best)])
    return _LossPast(start, best, max(noise, _noise_at(best, losses, per_sample)))


def _noise_at(level: float, losses: list[float], scale: float) -> float:
    """The noise of `losses`, carried to `level`. A positive loss scatters by factors, not by amounts."""
    if min(losses) <= 0:
        return scale * jitter(losses)
    # Six of these reach as far as three deviations do on a logarithmic scale.
    return level * expm1(min(3 * scale * jitter(list(map(log, losses))), 4)) / 6


@per_block
def _plateau(outline: Outline) -> float:
    """A level that the series held for a while in the run's first half, or 0 if there is none."""
    eighth = max(3, len(outline) // 8)
    for end in range(len(outline) // 2, eighth - 1, -eighth):
        stretch = outline.medians[end - eighth : end]
        low, high = quantile(stretch, 0.1), quantile(stretch, 0.9)
        if high - low < 0.3 * min(abs(low), abs(high)) and min(abs(low), abs(high)) >= _SMALL_Q / 2:
            return high
    return 0.0


@per_block
def _size_after_take_off(outline: Outline) -> float:
    """Q idles near 0 until rewards are found. This is its size halfway through the time since."""
    idle = next((i for i, q in enumerate(outline.medians) if abs(q) >= _SMALL_Q), len(outline))
    return abs(outline.medians[(idle + len(outline) - 2) // 2]) if idle >= len(outline) // 4 else 0.0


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
