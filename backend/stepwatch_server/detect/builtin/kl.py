"""KL that overflows, is huge or stays high."""

from collections.abc import Sequence
from math import inf
from typing import ClassVar

from stepwatch_server.detect.builtin.nonfinite import SCALER_SETTLING, was_skipped
from stepwatch_server.detect.builtin.trends import (
    LOSS_ROLES,
    REWARD_ROLES,
    reward_has_grown,
    reward_is_at_its_best,
)
from stepwatch_server.detect.condition import (
    ALWAYS_CALM,
    Band,
    Detector,
    Diagnosis,
    Judgement,
    Positive,
    RunView,
    Samples,
    Share,
    Verdict,
    per_block,
)
from stepwatch_server.detect.finding import Finding, Severity, Threshold
from stepwatch_server.detect.roles import is_summed_over_sequence
from stepwatch_server.detect.track import RECENT, Outline, Track, median

_KL_ROLES = ("reference_kl", "update_kl", "mismatch_kl")
_POLICY_ROLES = (*REWARD_ROLES, "reward_component", "policy_loss", "max_log_ratio", "length")
_FLOAT32_LIMIT, _FLOAT16_LIMIT = 88.7, 11.1  # where exp() overflows
_SEQUENCE_TOKENS = 100  # a KL summed over a completion is about this much larger
_SUDDEN = 25  # times the run's own median
_SPIKE = 10  # times the critical level
_REPEATS = 4

_BOUND_THE_RATIO = (
    "Bound the log-ratio before the exponential (stepwatch.probes.k3 does), not the result after."
)
_OVERFLOW = Diagnosis(
    "KL overflow broke the gradients",
    "{metric} turned {value} at step {first_step} while {kl_metric} was still finite ({kl}){context}.",
    (
        "Likely exp() overflowed in the k3 KL or the importance ratio. A cap after it keeps "
        "the value finite, "
        "but backward gives 0 * inf = NaN.",
        "Padding positions with extreme log-probabilities can do the same.",
    ),
    ("Roll back to a checkpoint from before step {onset}: the weights are likely ruined.", _BOUND_THE_RATIO),
)
_SKIPPED = _OVERFLOW._replace(
    title="KL overflow, update skipped",
    message=_OVERFLOW.message + " The update was skipped.",
    advice=(_BOUND_THE_RATIO,),
)
_SUSPECTED = _OVERFLOW._replace(
    title="Non-finite gradient beside a finite KL",
    advice=("If no loss scaler or guard skips such steps, the weights are at risk.", _BOUND_THE_RATIO),
)
_NEARING = Diagnosis(
    "Log-ratio is nearing overflow",
    "{metric} reached {value}; exp() overflows at {limit} in this dtype. Its usual level is {baseline}.",
    ("The policy has likely made some token far less probable than the reference does.",),
    (_BOUND_THE_RATIO, "Guard the optimiser step, so that one overflow cannot reach the weights."),
)
_STAYS_HIGH = (
    "{metric} has been around {value} since step {onset}, against a median of {baseline} in this run."
)
_HIGH = {
    "reference_kl": Diagnosis(
        "KL to the reference is high",
        _STAYS_HIGH,
        ("The policy has likely left the reference far behind, or a few tokens dominate the k3 estimate.",),
        ("Read some completions. Raise the KL coefficient or lower the learning rate.", _BOUND_THE_RATIO),
    ),
    "update_kl": Diagnosis(
        "Policy updates are too large",
        _STAYS_HIGH,
        (
            "Each update likely moves the policy far outside its trust region; small action "
            "noise magnifies this.",
        ),
        ("Lower the learning rate or the epochs per batch, or stop each update at a target KL.",),
    ),
    "mismatch_kl": Diagnosis(
        "Rollouts and trainer disagree",
        _STAYS_HIGH,
        ("The inference engine likely differs from the trainer in precision, kernels or weights.",),
        ("Check weight synchronisation, and apply an importance correction per sequence.",),
    ),
}
_HUGE_AT_START = Diagnosis(
    "KL is huge from the start",
    "{metric} has been around {value} from the first step; a policy starts near 0.",
    ("The two sets of log-probabilities likely differ in weights, tokenisation, temperature or masking.",),
    ("Compare both models' log-probabilities on one batch, token by token.", _BOUND_THE_RATIO),
)
_SPIKED = _HIGH["reference_kl"]._replace(
    title="KL spiked", message="{metric} spiked to {value}, against a median of {baseline} in this run."
)
_SPIKING = _SPIKED._replace(
    title="KL keeps spiking",
    message="{metric} has spiked {spikes} times since step {onset}, now to {value} (median {baseline}).",
)
_NEGATIVE = Diagnosis(
    "KL is negative",
    "{metric} has been around {value} since step {onset}; a true KL cannot be below 0.",
    ("Sampling likely differs from the policy: top-k, a minimum length, or padding on the wrong side.",),
    ("Sample from the plain policy, and check the padding side.",),
)


class KlOverflow(Detector, frozen=True, kw_only=True, tag="kl_overflow"):
    roles: ClassVar = (*_KL_ROLES, "max_log_ratio", "grad_norm")
    judges_nonfinite: ClassVar = True

    # Lasting levels that are critical. A fifth of each warns; a sudden rise is critical sooner.
    reference_kl: Positive = 5.0  # per token: half of the usual cap
    update_kl: Positive = 1.5  # trust regions aim at 0.01 to 0.05
    mismatch_kl: Positive = 0.5  # a fifth is the level at which verl warns
    log_ratio_share: Share = 0.5  # of the dtype's limit
    samples: Samples = 6

    def judge(self, track: Track, run: RunView) -> Judgement:
        if track.role == "grad_norm":
            return self._judge_gradient(track, run) if track.nonfinite_streak else None
        if track.nonfinite_streak:
            return None
        if track.role == "max_log_ratio":
            return self._judge_log_ratio(track, run)
        return self._judge_level(track, run) or self._judge_spike(track)

    def calm_band(self, track: Track, run: RunView) -> Band:
        if track.role == "grad_norm":
            return ALWAYS_CALM
        if track.role == "max_log_ratio":
            limit = self.log_ratio_share * _overflow_limit(run)
            return -limit, limit
        return -self._critical_level(track) / 5, self._critical_level(track) / 5

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        if track.role == "grad_norm":
            return not track.nonfinite_among(RECENT // 2)
        return abs(track.level()) < 0.75 * self.calm_band(track, run)[1]

    def missing(self, run: RunView) -> tuple[str, ...]:
        return () if run.tracks(*_KL_ROLES, "max_log_ratio") else ("reference_kl",)

    def thresholds(self, track: Track, run: RunView) -> Sequence[Threshold]:
        if track.role == "max_log_ratio":
            return [Threshold(track.metric, _overflow_limit(run), "exp() overflows")]
        if track.role == "grad_norm":
            return ()
        return [Threshold(track.metric, self._critical_level(track), "critical if it lasts")]

    def _critical_level(self, track: Track) -> float:
        if track.role == "reference_kl":
            return self.reference_kl * (_SEQUENCE_TOKENS if is_summed_over_sequence(track.metric) else 1)
        return self.update_kl if track.role == "update_kl" else self.mismatch_kl

    def _judge_gradient(self, gradient: Track, run: RunView) -> Judgement:
        kl = run.first("reference_kl", "update_kl", "max_log_ratio")
        if kl is None:
            return None
        first_step, streak = gradient.nonfinite_since, gradient.nonfinite_streak
        forward = [kl, *run.tracks(*LOSS_ROLES)[:1]]
        # The step's other metrics may come in later rows.
        if streak == 1 and any(
            track.step < first_step and track.step >= _previous_step(gradient)
            for track in (*forward, *run.tracks("max_log_ratio", "skipped_update"))
        ):
            return "waiting"
        if not all(track.count and track.steps[-1] >= first_step for track in forward):
            return None
        ratio, limit = run.first("max_log_ratio"), _overflow_limit(run)
        near = self.log_ratio_share * limit
        ratio_explains = ratio is not None and max(map(abs, ratio.values[-streak:])) >= near
        spread = any(track.nonfinite_streak for track in forward)
        # A scaler's overflow is an infinity or two now and then, or a string of them at the start.
        # Hugging Face logs it as NaN, which is known to be a skip once the run has survived one.
        may_be_a_skip = gradient.nonfinite_value == inf or gradient.nonfinite_count > streak
        lasting = streak >= (SCALER_SETTLING if gradient.count < 5 else 3 if may_be_a_skip else 2)
        has_scaler = bool(run.first("loss_scale") or run.settings.get("fp16"))
        outcome: tuple[Severity, Diagnosis]
        if spread:
            outcome = ("critical", _OVERFLOW)
        elif was_skipped(run) or has_scaler:
            if has_scaler and not ratio_explains:
                return None
            outcome = ("warning", _SKIPPED)
        elif ratio_explains or lasting:
            outcome = ("critical", _OVERFLOW)
        elif gradient.count >= 5 and gradient.nonfinite_value != inf:
            outcome = ("warning", _SUSPECTED)
        else:
            return None
        evidence = {"value": gradient.nonfinite_value, "kl": kl.last}
        names = {"kl_metric": kl.metric, "first_step": str(first_step), "context": ""}
        onset = first_step
        if ratio is not None and ratio_explains:
            evidence |= {"max_log_ratio": ratio.last, "limit": limit}
            names["context"] = f"; {ratio.metric} was {ratio.last:.3g}, and exp() overflows at {limit:.3g}"
            onset = min(onset, ratio.since(lambda value: abs(value) >= near))
        severity, diagnosis = outcome
        return Verdict(severity, diagnosis, onset, evidence, names)

    def _judge_log_ratio(self, track: Track, run: RunView) -> Judgement:
        limit = _overflow_limit(run)
        if abs(track.last) <= self.log_ratio_share * limit:
            return None
        evidence = {"value": track.last, "limit": limit, "baseline": _usual(track.outline)}
        return Verdict(
            "warning", _NEARING, track.step, evidence, thresholds=tuple(self.thresholds(track, run))
        )

    def _judge_level(self, track: Track, run: RunView) -> Verdict | None:
        critical = self._critical_level(track)
        raised, usual = critical / 5, _usual(track.outline)
        # With no sign of RL this may be a VAE's or a distillation's KL, which is large by nature.
        is_policy = track.role != "reference_kl" or bool(run.first(*_POLICY_ROLES))
        huge = _SPIKE * critical * (1 if is_policy else _SPIKE)
        window = track.values[-(self.samples + self.samples // 3) :]

        def lasts_above(level: float) -> bool:
            return track.last > level and sum(value > level for value in window) >= self.samples

        def verdict(severity: Severity, diagnosis: Diagnosis, onset: int) -> Verdict:
            evidence = {"value": track.level(3), "baseline": usual}
            return Verdict(
                severity, diagnosis, onset, evidence, thresholds=tuple(self.thresholds(track, run))
            )

        if track.streak((-raised).__gt__) >= self.samples:
            return verdict("warning", _NEGATIVE, track.since((-raised).__gt__))
        if track.count >= 2 and track.streak(huge.__lt__) == track.count:
            return verdict("critical", _HUGE_AT_START, track.steps[0])
        is_huge = track.streak(huge.__lt__) >= min(3, self.samples)
        if not is_huge and not lasts_above(raised):
            return None
        first = next(index for index, value in enumerate(window) if value > raised)
        onset = min(track.steps[first - len(window)], track.since(raised.__lt__))
        # KL to the reference starts at 0, so any rise is many times its median: it must be large as well.
        least = critical / 2 if track.role == "reference_kl" else raised
        sudden = track.count >= 20 and lasts_above(max(_SUDDEN * abs(usual), least))
        # Leaving the reference is the point of training, for as long as reward keeps pace.
        paying_off = track.role == "reference_kl" and reward_has_grown(run) and reward_is_at_its_best(run)
        just_before = track.values[-2 * len(window) : -len(window)]
        jumped = bool(just_before) and lasts_above(_SUDDEN * abs(median(just_before)))
        broken = (
            is_huge
            or (sudden and jumped)
            or (is_policy and not paying_off and (sudden or lasts_above(critical)))
        )
        return verdict("critical" if broken else "warning", _HIGH[track.role or ""], onset)

    def _judge_spike(self, track: Track) -> Judgement:
        critical = self._critical_level(track)
        if track.last <= critical / 5:
            return None
        usual = _usual(track.outline)
        if track.last <= critical or (
            track.count > 2 and track.last <= min(_SUDDEN * usual, _SPIKE * critical)
        ):
            return "pending"
        recent = zip(track.steps[-RECENT:], track.values[-RECENT:], strict=True)
        spikes = [step for step, value in recent if value > _SPIKE * critical]
        evidence = {"value": track.last, "baseline": usual, "spikes": len(spikes)}
        if len(spikes) >= _REPEATS and usual < critical:
            return Verdict("critical", _SPIKING, spikes[0], evidence)
        return Verdict("warning", _SPIKED, track.step, evidence)


@per_block
def _usual(outline: Outline) -> float:
    return median(outline.medians)


def _previous_step(track: Track) -> int:
    return track.steps[-1] if track.count else track.step


def _overflow_limit(run: RunView) -> float:
    logged = run.first("log_ratio_limit")
    return logged.last if logged else _FLOAT16_LIMIT if run.settings.get("fp16") else _FLOAT32_LIMIT
