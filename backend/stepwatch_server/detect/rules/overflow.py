"""The signature of exp() overflowing in a KL or a ratio: a non-finite gradient from a finite forward pass."""

from math import copysign, inf

from stepwatch_server.detect.condition import Diagnosis, Judgement, Verdict
from stepwatch_server.detect.finding import Severity
from stepwatch_server.detect.roles import LOSS_ROLES
from stepwatch_server.detect.rules import words
from stepwatch_server.detect.rules.nonfinite import FIRST_SAMPLES, SCALER_SETTLING, has_scaler, was_skipped
from stepwatch_server.detect.tracks.track import Track
from stepwatch_server.detect.tracks.view import RunView

_FLOAT32_LIMIT, _FLOAT16_LIMIT = 88.7, 11.1


def overflow_limit(ratio: Track, run: RunView) -> float:
    """The log-ratio, of this one's sign, at which exp() overflows in the run's dtype."""
    logged = run.first("log_ratio_limit")
    limit = logged.last if logged else _FLOAT16_LIMIT if run.settings.get("fp16") else _FLOAT32_LIMIT
    return copysign(limit, ratio.last)


def began_in_a_loss(gradient: Track, run: RunView) -> bool:
    """Some rank's loss was non-finite no later than the gradient, which all ranks share."""
    losses = (*run.tracks(*LOSS_ROLES), *(side for side in run.side if side.role in LOSS_ROLES))
    return any(loss.nonfinite_streak and loss.nonfinite_since <= gradient.nonfinite_since for loss in losses)


def judge_overflow(gradient: Track, run: RunView, near_share: float) -> Judgement:
    kl = run.first("reference_kl", "update_kl", "max_log_ratio")
    if kl is None or not gradient.nonfinite_streak or began_in_a_loss(gradient, run):
        return None
    first_step, streak = gradient.nonfinite_since, gradient.nonfinite_streak
    forward = [kl, *run.tracks(*LOSS_ROLES)[:1]]
    # The step's other metrics may come in later rows.
    previous_step = gradient.steps[-1] if gradient.count else gradient.step
    awaited = (*forward, *run.tracks("max_log_ratio", "skipped_update"))
    if streak == 1 and any(previous_step <= track.step < first_step for track in awaited):
        return "waiting"
    if not all(track.count and track.steps[-1] >= first_step for track in forward):
        return None

    evidence = {"value": gradient.nonfinite_value, "kl": kl.last}
    names = {"kl_metric": kl.metric, "first_step": str(first_step), "context": ""}
    onset, ratio = first_step, run.first("max_log_ratio")
    if ratio is not None:
        limit = abs(overflow_limit(ratio, run))
        if max(map(abs, ratio.values[-streak:])) >= near_share * limit:
            evidence |= {"max_log_ratio": ratio.last, "limit": limit}
            names["context"] = f"; {ratio.metric} was {ratio.last:.3g}, and exp() overflows at {limit:.3g}"
            onset = min(onset, ratio.since(lambda value: abs(value) >= near_share * limit))
    has_spread = any(track.nonfinite_streak for track in forward)
    outcome = _weigh(gradient, run, has_spread, is_explained="limit" in evidence)
    return outcome and Verdict(*outcome, onset, evidence, names)


def _weigh(
    gradient: Track, run: RunView, has_spread: bool, is_explained: bool
) -> tuple[Severity, Diagnosis] | None:
    if has_spread:
        return "critical", words.OVERFLOW
    if was_skipped(run) or has_scaler(run):
        return ("warning", words.OVERFLOW_SKIPPED) if is_explained or not has_scaler(run) else None
    # A scaler's overflow is an infinity or two now and then, or a string of them at the start.
    # Hugging Face logs it as NaN, which is known to be a skip once the run has survived one.
    is_early, is_infinite = gradient.count < FIRST_SAMPLES, gradient.nonfinite_value == inf
    may_be_a_skip = is_infinite or gradient.nonfinite_count > gradient.nonfinite_streak
    if is_explained or gradient.nonfinite_streak >= (SCALER_SETTLING if is_early else 2 + may_be_a_skip):
        return "critical", words.OVERFLOW
    return None if is_early or is_infinite else ("warning", words.OVERFLOW_SUSPECTED)
