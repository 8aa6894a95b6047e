"""NaN and infinities that last, and the NaN that a framework reports as a loss of 0.0."""

from operator import not_
from typing import ClassVar

from stepwatch_server.detect.condition import Detector, Diagnosis, Judgement, Samples, Verdict
from stepwatch_server.detect.finding import Finding, Severity
from stepwatch_server.detect.roles import LOSS_ROLES, Q_ROLES, REWARD_ROLES, is_per_episode
from stepwatch_server.detect.rules import words
from stepwatch_server.detect.tracks.track import RECENT, Track, median
from stepwatch_server.detect.tracks.view import RunView

# A loss scaler starts near 2**16 and halves at each overflow, so this many skips in a row exhaust it.
SCALER_SETTLING = 18
FIRST_SAMPLES = 5  # among which a scaler is still finding its scale

# These come straight from the weights: if they stay non-finite, so do the weights.
_VITAL_ROLES = (*LOSS_ROLES, *Q_ROLES)
_MODEL_ROLES = ("loss_component", "eval_loss", "entropy", "negated_entropy", "reference_kl", "update_kl")
_WINDOW = 20
_LASTING = 3
_PRINTED_LOSS = 0.01  # a smaller loss may round to 0

_Outcome = tuple[Severity, Diagnosis] | None


class NonFinite(Detector, frozen=True, kw_only=True, tag="nonfinite"):
    """NaN or infinity that lasts, or that hides as a loss of 0"""

    needs: ClassVar = "Log any metric."
    every_series: ClassVar = True

    samples: Samples = 2  # in a row, of a loss or Q

    def applies_to(self, role: str | None) -> bool:
        return True

    def family_of(self, role: str | None) -> str | None:
        return "vital" if role in (*_VITAL_ROLES, "grad_norm") else None

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        return track.role != "loss" or track.last != 0

    def judge(self, track: Track, run: RunView) -> Judgement:
        if not track.nonfinite_streak:
            return _judge_zero(track, run) if track.role == "loss" and not track.last else None
        if track.role == "grad_norm":
            outcome = self._weigh_gradient(track, run)
        elif track.role in _VITAL_ROLES or (track.role == "loss_component" and not run.tracks(*LOSS_ROLES)):
            outcome = self._weigh_vital(track, run)
        else:
            outcome = _weigh_side_metric(track, run)
        if outcome is None:
            return None
        is_scattered = track.nonfinite_among(_WINDOW) > track.nonfinite_streak
        window = min(track.logged, _WINDOW) if is_scattered else track.nonfinite_streak
        count = track.nonfinite_among(window) if is_scattered else window
        evidence = {"value": track.nonfinite_value, "count": count, "window": window}
        often = f"{count} of {window}" if is_scattered else count
        names = {
            "before": f"; its last finite value was {track.last:.3g}" if track.count else "",
            "since": f", and was not finite in {often} samples up to step {track.step}" * (count > 1),
        }
        is_shared = outcome[0] == "critical" and _may_have_spread(track, run)
        return Verdict(*outcome, track.nonfinite_since, evidence, names, is_shared=is_shared)

    def _weigh_vital(self, track: Track, run: RunView) -> _Outcome:
        streak = track.nonfinite_streak
        if not _has_been_finite(track) and run.profile != "supervised" and not _is_broken(run, "grad_norm"):
            # An off-policy agent has no loss until its buffer has filled.
            return ("warning", words.NONFINITE) if streak >= RECENT else None
        needed = SCALER_SETTLING if was_skipped(run) else 1 if _has_reached_the_weights(run) else self.samples
        lasts = streak >= needed or _is_frequent(track)
        return ("critical", words.NONFINITE) if lasts else ("warning", words.NONFINITE_ONCE)

    def _weigh_gradient(self, track: Track, run: RunView) -> _Outcome:
        streak, scale = track.nonfinite_streak, run.first("loss_scale")
        if was_skipped(run) or has_scaler(run) or (track.count < FIRST_SAMPLES and not track.was_finite):
            scale_is_spent = scale and streak >= _LASTING and scale.last <= 2 < max(scale.values)
            if streak >= SCALER_SETTLING or scale_is_spent:
                return "critical", words.SKIPPING if scale or was_skipped(run) else words.NONFINITE
            often = track.count >= _WINDOW and track.nonfinite_among(_WINDOW) >= _WINDOW // 3
            return ("warning", words.SKIPPING) if often else ("info", words.SKIP)
        if streak > self.samples or _is_frequent(track) or _has_reached_the_weights(run):
            return "critical", words.NONFINITE
        # Ranks share their gradients, so one rank alone is no scaler's doing.
        is_alone = run.by_metric.get(track.metric) is not track
        return ("warning", words.NONFINITE_ONCE) if is_alone else ("info", words.SKIP)


def was_skipped(run: RunView) -> bool:
    """Whether the trainer says that it skipped its latest update."""
    flag, total = run.first("skipped_update"), run.first("skipped_total")
    if flag:
        return flag.last > 0
    return total is not None and total.last > (total.values[-2] if total.count > 1 else 0)


def has_scaler(run: RunView) -> bool:
    return bool(run.first("loss_scale") or run.settings.get("fp16"))


def _has_reached_the_weights(run: RunView) -> bool:
    """A loss and its gradient are both non-finite, and nothing is known to skip such an update."""
    is_guarded = has_scaler(run) or run.first("skipped_update", "skipped_total")
    losses = (loss for loss in run.tracks(*LOSS_ROLES) if loss.count)
    return not is_guarded and _is_broken(run, "grad_norm") and any(loss.nonfinite_streak for loss in losses)


def _is_broken(run: RunView, *roles: str) -> bool:
    return any(track.nonfinite_streak for track in run.tracks(*roles))


def _may_have_spread(track: Track, run: RunView) -> bool:
    """Ranks share gradients: one's NaN is in every gradient at once, and in every loss a step later."""
    onset = track.nonfinite_since
    if track.role != "grad_norm":
        gradients = (*run.tracks("grad_norm"), *(side for side in run.side if side.role == "grad_norm"))
        return any(gradient.nonfinite_streak and gradient.nonfinite_since < onset for gradient in gradients)
    lowest = run.by_metric.get(track.metric, track)
    was_finite = onset in lowest.steps or (lowest.step >= onset and not lowest.nonfinite_count)
    return lowest is track or not was_finite


def _weigh_side_metric(track: Track, run: RunView) -> _Outcome:
    """A return is NaN until the first episode ends, and many statistics are NaN when they have no input."""
    streak = track.nonfinite_streak
    if any(vital.nonfinite_streak and vital.count for vital in run.tracks(*_VITAL_ROLES)):
        return None  # a symptom, which that alert lists
    is_reward = track.role in REWARD_ROLES
    if is_reward and is_per_episode(track.metric):
        return ("warning", words.NONFINITE_ASIDE) if _has_been_finite(track) and streak >= _WINDOW else None
    # With no loss or gradient to go by, an unknown metric may be the one that matters.
    matters = is_reward or track.role in _MODEL_ROLES or not run.tracks(*_VITAL_ROLES, "grad_norm")
    if not _has_been_finite(track) and track.role not in _MODEL_ROLES:
        all_else_is_fine = not is_reward and run.first(*run.by_role) is not None
        return ("warning", words.NONFINITE_ASIDE) if streak >= 2 * _WINDOW and not all_else_is_fine else None
    if streak >= (_WINDOW if is_reward else _LASTING) or _is_frequent(track):
        return "warning" if matters else "info", words.NONFINITE_ASIDE
    return ("info", words.NONFINITE_ONCE) if matters else None


def _judge_zero(track: Track, run: RunView) -> Judgement:
    zeros = track.streak(not_)
    earlier = track.values[:-zeros][-FIRST_SAMPLES:]
    gradient = run.first("grad_norm") or next(iter(run.tracks("grad_norm")), None)
    note = ""
    if gradient and gradient.nonfinite_streak >= 2:
        note = f", and {gradient.metric} was not finite"
    elif gradient and gradient.count and gradient.streak(gradient.last.__eq__) >= _LASTING:
        note = f", and {gradient.metric} was frozen at {gradient.last:.3g}"
    fell_from_a_height = bool(earlier) and min(earlier) > 0 and median(earlier) >= _PRINTED_LOSS
    if gradient and gradient.nonfinite_streak:
        fires = zeros >= 2 and bool(note)
    else:
        fires = fell_from_a_height and zeros >= _LASTING * (1 if note else 2) and run.profile == "supervised"
    if not fires:
        return "pending" if fell_from_a_height else None
    before = f", down from {median(earlier):.3g}" if earlier else ""
    return Verdict("critical", words.HIDDEN_NAN, track.since(not_), {}, {"before": before, "gradient": note})


def _has_been_finite(track: Track) -> bool:
    return bool(track.count) or track.was_finite


def _is_frequent(track: Track) -> bool:
    return track.nonfinite_among(_WINDOW) >= _WINDOW // 2 > track.nonfinite_streak
