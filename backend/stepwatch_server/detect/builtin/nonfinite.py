"""NaN and infinities that last, and the NaN that a framework reports as a loss of 0.0."""

from math import inf
from typing import ClassVar

from stepwatch_server.detect.builtin.trends import LOSS_ROLES, REWARD_ROLES
from stepwatch_server.detect.condition import (
    ALWAYS_CALM,
    Band,
    Detector,
    Diagnosis,
    Judgement,
    RunView,
    Samples,
    Verdict,
)
from stepwatch_server.detect.finding import Finding, Severity
from stepwatch_server.detect.roles import is_per_episode
from stepwatch_server.detect.track import Track, median

# A loss scaler starts near 2**16 and halves at each overflow, so this many skips in a row exhaust it.
SCALER_SETTLING = 18

# These come straight from the weights: if they stay non-finite, so do the weights.
_VITAL_ROLES = (*LOSS_ROLES, "q_mean", "q_min", "q_max")
_MODEL_ROLES = ("loss_component", "eval_loss", "entropy", "negated_entropy", "reference_kl", "update_kl")
_WINDOW = 20

_CAUSES = (
    "Likely an overflow, a log or division at zero, or a bad batch; once in the weights, a NaN stays.",
    "If one rank shows it first and again after a restart, its GPU may be faulty.",
)
_LASTING = Diagnosis(
    "Non-finite values",
    "{metric} is {value}, and has not been finite since step {onset}{often}{before}.",
    _CAUSES,
    (
        "Roll back to a checkpoint from before step {onset}.",
        "Skip updates with non-finite gradients, and find the operation with torch.autograd.detect_anomaly.",
    ),
)
_PASSING = Diagnosis(
    "Non-finite value",
    "{metric} was {value} at step {onset}{before}.",
    _CAUSES[:1],
    ("If it repeats, look at that step's batch, and guard the optimiser step.",),
)
_SIDE_METRIC = _LASTING._replace(
    causes=("The metric's own arithmetic may be at fault, such as a mean of nothing or unmasked padding.",),
    advice=("See whether the loss and the gradients are still finite.",),
)
_SKIP = Diagnosis(
    "Update with non-finite gradients",
    "{metric} was {value} at step {onset}. A loss scaler or guard skips such a step now and "
    "then, harmlessly.",
)
_SKIPPING = Diagnosis(
    "Updates keep being skipped",
    _LASTING.message,
    ("The gradients likely overflow whatever the loss scale, and each skipped update is lost.",),
    ("Use bf16 in place of fp16, or find the operation that overflows.",),
)
_HIDDEN = Diagnosis(
    "Loss of exactly 0 is likely a hidden NaN",
    "{metric} has been exactly 0 since step {onset}{before}{gradient}.",
    (
        "Hugging Face's Trainer logs 0.0 when every loss in a window is non-finite.",
        "Batches whose labels are all masked give the same.",
    ),
    ("Set logging_nan_inf_filter=False to see the real loss, and roll back to before step {onset}.",),
)


class NonFinite(Detector, frozen=True, kw_only=True, tag="nonfinite"):
    roles: ClassVar = (*_VITAL_ROLES, "grad_norm")
    every_series: ClassVar = True
    judges_nonfinite: ClassVar = True

    samples: Samples = 2  # in a row, of a loss or Q

    def applies_to(self, role: str | None) -> bool:
        return True

    def family_of(self, role: str | None) -> str | None:
        return "vital" if role in self.roles else None

    def missing(self, run: RunView) -> tuple[str, ...]:
        return ()

    def calm_band(self, track: Track, run: RunView) -> Band:
        return (5e-324, inf) if track.role == "loss" and track.count and track.last > 0 else ALWAYS_CALM

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        return track.role != "loss" or track.last != 0

    def judge(self, track: Track, run: RunView) -> Judgement:
        if not track.nonfinite_streak:
            return (
                _judge_zero(track, run) if track.role == "loss" and track.count and not track.last else None
            )
        if track.role == "grad_norm":
            outcome = self._weigh_gradient(track, run)
        elif track.role in _VITAL_ROLES or (track.role == "loss_component" and not run.tracks(*LOSS_ROLES)):
            outcome = self._weigh_vital(track, run)
        else:
            outcome = _weigh_side_metric(track, run)
        if outcome is None:
            return None
        is_scattered = track.nonfinite_among(_WINDOW) > track.nonfinite_streak
        window = min(track.samples, _WINDOW) if is_scattered else track.nonfinite_streak
        count = track.nonfinite_among(window) if is_scattered else window
        often = f" ({count} of its last {window} samples)" if is_scattered else f" ({count} samples)"
        evidence = {"value": track.nonfinite_value, "count": count, "window": window}
        words = {"before": _before(track), "often": often}
        is_shared = outcome[0] == "critical" and _may_have_spread(track, run)
        return Verdict(*outcome, track.nonfinite_since, evidence, words, is_shared=is_shared)

    def _weigh_vital(self, track: Track, run: RunView) -> tuple[Severity, Diagnosis] | None:
        streak = track.nonfinite_streak
        gradients_too = any(gradient.nonfinite_streak for gradient in run.tracks("grad_norm"))
        if not _has_been_finite(track) and run.tracks(*REWARD_ROLES) and not gradients_too:
            # An off-policy agent has no loss until its buffer has filled.
            return ("warning", _LASTING) if streak >= 50 else None
        needed = SCALER_SETTLING if was_skipped(run) else self.samples
        return ("critical", _LASTING) if streak >= needed or _is_frequent(track) else ("warning", _PASSING)

    def _weigh_gradient(self, track: Track, run: RunView) -> tuple[Severity, Diagnosis] | None:
        streak = track.nonfinite_streak
        scale = run.first("loss_scale")
        often = track.nonfinite_among(_WINDOW) >= _WINDOW // 3
        if (
            was_skipped(run)
            or scale
            or run.settings.get("fp16")
            or (track.count < 5 and not track.was_finite)
        ):
            if streak >= SCALER_SETTLING or (scale and streak >= 3 and scale.last <= 2 < max(scale.values)):
                return "critical", _SKIPPING if scale or was_skipped(run) else _LASTING
            return ("warning", _SKIPPING) if often and track.count >= _WINDOW else ("info", _SKIP)
        if streak > self.samples or _is_frequent(track):
            return "critical", _LASTING
        # Ranks share their gradients, so one rank alone is no scaler's doing.
        return ("warning", _PASSING) if run.by_metric.get(track.metric) is not track else ("info", _SKIP)


def was_skipped(run: RunView) -> bool:
    """Whether the trainer says that it skipped its latest update."""
    flag, total = run.first("skipped_update"), run.first("skipped_total")
    if flag:
        return flag.last > 0
    return total is not None and total.last > (total.values[-2] if total.count > 1 else 0)


def _may_have_spread(track: Track, run: RunView) -> bool:
    """Ranks share gradients: one's NaN is in every gradient at once, and in every loss a step later."""
    onset = track.nonfinite_since
    if track.role != "grad_norm":
        gradients = (*run.tracks("grad_norm"), *(side for side in run.side if side.role == "grad_norm"))
        return any(gradient.nonfinite_streak and gradient.nonfinite_since < onset for gradient in gradients)
    lowest = run.by_metric.get(track.metric, track)
    was_finite = onset in lowest.steps or (lowest.step >= onset and not lowest.nonfinite_count)
    return lowest is track or not was_finite


def _weigh_side_metric(track: Track, run: RunView) -> tuple[Severity, Diagnosis] | None:
    """A return is NaN until the first episode ends, and many statistics are NaN when they have no input."""
    streak = track.nonfinite_streak
    if any(vital.nonfinite_streak and vital.count for vital in run.tracks(*_VITAL_ROLES)):
        return None  # a symptom, which that alert lists
    is_reward = track.role in REWARD_ROLES
    if is_reward and is_per_episode(track.metric):
        return ("warning", _SIDE_METRIC) if _has_been_finite(track) and streak >= _WINDOW else None
    # With no loss or gradient to go by, an unknown metric may be the one that matters.
    matters = is_reward or track.role in _MODEL_ROLES or not run.tracks(*_VITAL_ROLES, "grad_norm")
    if not _has_been_finite(track) and track.role not in _MODEL_ROLES:
        all_else_is_fine = not is_reward and run.first(*run.by_role) is not None
        return ("warning", _SIDE_METRIC) if streak >= 2 * _WINDOW and not all_else_is_fine else None
    if streak >= (_WINDOW if is_reward else 3) or _is_frequent(track):
        return "warning" if matters else "info", _SIDE_METRIC
    return ("info", _PASSING) if matters else None


def _judge_zero(track: Track, run: RunView) -> Judgement:
    zeros = track.streak(lambda value: value == 0)
    earlier = track.values[:-zeros][-5:]
    gradient = run.first("grad_norm") or next(iter(run.tracks("grad_norm")), None)
    note = ""
    if gradient and gradient.nonfinite_streak >= 2:
        note = f", and {gradient.metric} is not finite"
    elif gradient and gradient.count >= 3 and zeros >= 3 and len(set(gradient.values[-3:])) == 1:
        note = f", and {gradient.metric} is frozen at {gradient.last:.3g}"
    # A loss that has crept down to the last printed digit is simply small.
    fell_from_a_height = bool(earlier) and min(earlier) > 0 and median(earlier) >= 0.01
    if gradient and gradient.nonfinite_streak:
        fires = zeros >= 2 and bool(note)
    else:
        fires = fell_from_a_height and zeros >= (3 if note else 6) and not run.first(*REWARD_ROLES)
    if not fires:
        return "pending" if fell_from_a_height else None
    before = f", down from {median(earlier):.3g}" if earlier else ""
    onset = track.since(lambda value: value == 0)
    return Verdict("critical", _HIDDEN, onset, {}, {"before": before, "gradient": note})


def _has_been_finite(track: Track) -> bool:
    return bool(track.count) or track.was_finite


def _is_frequent(track: Track) -> bool:
    return track.nonfinite_among(_WINDOW) >= _WINDOW // 2 > track.nonfinite_streak


def _before(track: Track) -> str:
    return f"; its last finite value was {track.last:.3g}" if track.count else ""
