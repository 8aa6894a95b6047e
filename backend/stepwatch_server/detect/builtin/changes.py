"""Shifts that call for a look: of scale, of throughput, of the hardware, and of held-out loss."""

from math import inf
from typing import ClassVar

from stepwatch_server.detect.builtin.trends import patience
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
from stepwatch_server.detect.finding import Finding, Threshold
from stepwatch_server.detect.track import Outline, Track, median

_SCALE = Diagnosis(
    "Sudden change of scale",
    "{metric} went from about {baseline} to {value} at step {onset}, a {ratio}-fold change.",
    ("Normalisation or reward scaling was likely switched or reloaded, or the data source changed.",),
    ("If this was meant, check what depends on the scale: a C51 support, clipping, the learning rate.",),
)
_THROUGHPUT = Diagnosis(
    "Throughput has dropped",
    "{metric} has been around {value} since step {onset}, against its usual {baseline}.",
    ("Likely a throttled or shared GPU, slow storage, or samples that have grown longer.",),
    ("Compare GPU clocks and temperatures, data loading time and sequence lengths with earlier in the run.",),
)
_GPU = Diagnosis(
    "GPU errors",
    "{metric} rose from {baseline} to {value} at step {onset}.",
    ("The GPU's memory may be failing, which can corrupt weights without a crash.",),
    (
        "Save a checkpoint, read `nvidia-smi -q` and the kernel log, and move the job if the "
        "count keeps rising.",
    ),
)
_OVERFIT = Diagnosis(
    "Held-out loss is rising",
    "{metric} has risen to {value} from its best of {baseline} at step {onset}.",
    ("The model is likely overfitting, if the training loss is still falling.",),
    ("Keep the checkpoint from near step {onset}.",),
)


class ScaleChange(Detector, frozen=True, kw_only=True, tag="scale_change"):
    roles: ClassVar = ("input_scale", "q_mean", "q_max", "q_min", "q_std")

    factor: Factor = 5.0
    samples: Samples = 3

    def family_of(self, role: str | None) -> str | None:
        return role if role == "input_scale" else "q"

    def calm_band(self, track: Track, run: RunView) -> Band:
        if track.count < _STEADY_SAMPLES:
            return ALWAYS_CALM
        # Half the factor, since the band is not renewed while samples stay inside it.
        level, reach = track.level(), max(self.factor / 2, 1.0)
        return (level / reach, level * reach) if level > 0 else (level * reach, level / reach)

    def judge(self, track: Track, run: RunView) -> Judgement:
        if track.count < _STEADY_SAMPLES + self.samples:
            return None
        # A network takes a few samples to follow its targets, so those before the change are left out.
        for gap in (0, self.samples, 3 * self.samples):
            before = track.values[-(_STEADY_SAMPLES + gap + self.samples) : -(gap + self.samples)]
            if (
                len(before) < _STEADY_SAMPLES
                or 1 / self.factor < track.last / (before[-1] or inf) < self.factor
            ):
                continue
            baseline = median(before)
            if not baseline or not all(2 / 3 < value / baseline < 1.5 for value in before):
                continue
            ratios = [value / baseline for value in track.values[-self.samples :]]
            # Q near 0 is still finding its level, and Q that changes sign is on its way through 0.
            settled = track.role == "input_scale" or max(abs(baseline), abs(track.last) / 10) >= 1
            if settled and (min(ratios) >= self.factor or 0 < min(ratios) <= max(ratios) <= 1 / self.factor):
                ratio = median(ratios)
                onset = track.since(lambda value, usual=baseline: not 2 / 3 < value / usual < 1.5)  # type: ignore[misc]
                evidence = {"value": ratio * baseline, "baseline": baseline, "ratio": max(ratio, 1 / ratio)}
                return Verdict("warning", _SCALE, onset, evidence)
            return "pending" if settled else None
        return None


_STEADY_SAMPLES = 8


class ThroughputDrop(Detector, frozen=True, kw_only=True, tag="throughput_drop"):
    roles: ClassVar = ("throughput",)

    factor: Factor = 2.0
    samples: Samples = 10

    def judge(self, track: Track, run: RunView) -> Judgement:
        if len(track.outline) < 30:
            return None
        usual = _settled_level(track.outline)
        floor = usual / self.factor
        if usual <= 0 or track.streak(floor.__gt__) < patience(track, self.samples, 0.05):
            return None
        onset = track.since(floor.__gt__)
        # Off-policy agents race until learning starts, and their average speed then sinks slowly.
        before = track.outline.medians[: track.outline.index_of(onset)]
        if len(before) < 20 or median(before[-max(5, len(before) // 4) :]) < 0.75 * usual:
            return None
        line = Threshold(track.metric, usual, "usual")
        return Verdict(
            "warning", _THROUGHPUT, onset, {"value": track.level(), "baseline": usual}, thresholds=(line,)
        )

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        return track.level() > finding.evidence["baseline"] * 2 / (1 + self.factor)


@per_block
def _settled_level(outline: Outline) -> float:
    return median(outline.medians[len(outline) // 4 :])


class GpuErrors(Detector, frozen=True, kw_only=True, tag="gpu_errors"):
    roles: ClassVar = ("gpu_errors",)
    every_series: ClassVar = True

    def calm_band(self, track: Track, run: RunView) -> Band:
        return (track.last, track.last) if track.count else ALWAYS_CALM

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        return track.last <= 0

    def judge(self, track: Track, run: RunView) -> Judgement:
        before = track.values[-2] if track.count > 1 else 0.0
        if track.last <= before:
            return None
        return Verdict("warning", _GPU, track.step, {"value": track.last, "baseline": before})


class Overfitting(Detector, frozen=True, kw_only=True, tag="overfitting"):
    roles: ClassVar = ("eval_loss",)

    factor: Factor = 1.5
    samples: Samples = 3

    def judge(self, track: Track, run: RunView) -> Judgement:
        losses = track.outline.medians
        if len(losses) <= self.samples + 1:
            return None
        lowest = min(range(len(losses)), key=losses.__getitem__)
        best = median(losses[max(0, lowest - 1) : lowest + 2])
        # A tenth of the starting loss as well, so that a loss near 0 may wobble.
        limit = max(self.factor * best, best + 0.1 * losses[0])
        if best <= 0 or track.streak(limit.__lt__) < patience(track, self.samples, 0.1):
            return None
        training = run.first("loss")
        if training and training.level() > median(training.outline.medians):
            return None  # the training loss is up too, which is for `divergence` to judge
        evidence = {"value": track.level(self.samples), "baseline": best}
        return Verdict("warning", _OVERFIT, track.outline.steps[lowest], evidence)
