"""`kl_overflow`. The signature of exp() overflowing is a non-finite gradient from a finite forward pass."""

from collections.abc import Sequence
from functools import partial
from math import copysign, inf
from typing import ClassVar

from stepwatch_server.detect.condition import Diagnosis, Judgement, Positive, Samples, Share, Verdict
from stepwatch_server.detect.finding import Finding, Severity
from stepwatch_server.detect.roles import LOSS_ROLES
from stepwatch_server.detect.rules import circumstances as when
from stepwatch_server.detect.rules import limits, words
from stepwatch_server.detect.rules.nonfinite import FIRST_SAMPLES, SCALER_SETTLING, has_scaler, was_skipped
from stepwatch_server.detect.rules.rows import TREND, Level, Row, RowRule
from stepwatch_server.detect.tests.excess import Bound
from stepwatch_server.detect.tracks.track import RECENT, Track
from stepwatch_server.detect.tracks.view import RunView

_FLOAT32_LIMIT, _FLOAT16_LIMIT = 88.7, 11.1
_SUPERVISED = when.in_profile("supervised")


class KlOverflow(RowRule, frozen=True, kw_only=True, tag="kl_overflow"):
    """KL overflows into the gradients, is huge or stays high"""

    needs: ClassVar = "Log a KL or the largest log-ratio (stepwatch.probes.k3 gives both), and grad_norm."

    # Lasting levels that are critical. A fifth of each warns.
    reference_kl: Positive = 5.0  # per token: half of the usual cap
    update_kl: Positive = 1.5  # trust regions aim at 0.01 to 0.05
    mismatch_kl: Positive = 0.5  # a fifth is the level at which verl warns
    log_ratio_share: Share = 0.5  # of the dtype's limit
    samples: Samples = 6

    def rows(self) -> Sequence[Row]:
        near = (Level(self.log_ratio_share),)
        return (
            # KL to the reference starts at 0, so any rise is manyfold: it must be large as well.
            *self._rows_for("reference_kl", self.reference_kl, words.REFERENCE_KL, 0.5),
            *self._rows_for("update_kl", self.update_kl, words.UPDATE_KL, 0.2),
            *self._rows_for("mismatch_kl", self.mismatch_kl, words.MISMATCH_KL, 0.2),
            Row(
                ("max_log_ratio",), Bound(_overflow_limit, "exp() overflows"), words.OVERFLOW_NEAR, warn=near
            ),
        )

    def _rows_for(self, role: str, level: float, text: Diagnosis, if_sudden: float) -> Sequence[Row]:
        lasting = partial(Level, samples=self.samples)
        huge = partial(Level, samples=min(2, self.samples), share=1, at_most=min(TREND, self.samples))
        limit = limits.kl_limit(level)
        page = (
            lasting(1, unless=(_SUPERVISED, when.kl_pays_off)),
            lasting(if_sudden, unless=(_SUPERVISED, when.kl_pays_off), witnesses=2),
            lasting(if_sudden, unless=(when.rose_gradually,)),
            huge(10, unless=(_SUPERVISED,)),  # a VAE's or a distillation's KL is large by nature
            huge(100),
        )
        spikes = (Level(10, 4, unless=(_SUPERVISED,)),)
        return (
            Row((role,), Bound(limit, "critical if it lasts"), text, page, (lasting(0.2),)),
            Row((role,), Bound(limit, "", density=4 / RECENT), words.KL_SPIKES, spikes),
            Row((role,), Bound(limit, ""), words.KL_SPIKE, warn=(Level(1),)),
            Row((role,), Bound(limits.kl_limit(-level), ""), words.KL_NEGATIVE, warn=(lasting(0.2),)),
        )

    def applies_to(self, role: str | None) -> bool:
        return role == "grad_norm" or super().applies_to(role)

    def judge(self, track: Track, run: RunView) -> Judgement:
        if track.role == "grad_norm":
            return _judge_overflow(track, run, self.log_ratio_share)
        return super().judge(track, run)

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        if track.role == "grad_norm":
            return not track.nonfinite_among(RECENT // 2)
        if track.role == "max_log_ratio" and abs(_overflow_limit(track, run)) > abs(
            finding.evidence["baseline"]
        ):
            return True  # the run has moved to a wider dtype
        return super().has_recovered(track, run, finding)

    def is_withdrawn(self, track: Track, run: RunView) -> bool:
        return track.role == "grad_norm" and _began_in_a_loss(track, run)


def _overflow_limit(ratio: Track, run: RunView) -> float:
    """The log-ratio, of this one's sign, at which exp() overflows in the run's dtype."""
    logged = run.first("log_ratio_limit")
    limit = logged.last if logged else _FLOAT16_LIMIT if run.settings.get("fp16") else _FLOAT32_LIMIT
    return copysign(limit, ratio.last)


def _began_in_a_loss(gradient: Track, run: RunView) -> bool:
    """Some rank's loss was non-finite no later than the gradient, which all ranks share."""
    losses = (*run.tracks(*LOSS_ROLES), *(side for side in run.side if side.role in LOSS_ROLES))
    return any(loss.nonfinite_streak and loss.nonfinite_since <= gradient.nonfinite_since for loss in losses)


def _judge_overflow(gradient: Track, run: RunView, near_share: float) -> Judgement:
    kl = run.first("reference_kl", "update_kl", "max_log_ratio")
    if kl is None or not gradient.nonfinite_streak or _began_in_a_loss(gradient, run):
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
        limit = abs(_overflow_limit(ratio, run))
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
