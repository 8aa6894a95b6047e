"""Which of a run's metrics moved around an onset, and in what order."""

from collections.abc import Sequence

from stepwatch_server.detect.condition import RunView
from stepwatch_server.detect.finding import Finding, Signal
from stepwatch_server.detect.track import Track, median

_TELLING_ROLES = (
    *("loss", "policy_loss", "critic_loss", "eval_loss", "grad_norm", "loss_scale", "input_scale"),
    *("reward", "reward_before_shaping", "reward_after_shaping", "eval_reward", "reward_std"),
    *("reference_kl", "update_kl", "mismatch_kl", "max_log_ratio", "entropy", "negated_entropy"),
    *("q_mean", "q_min", "q_max", "edge_mass", "target_min", "target_max", "length"),
    *("zero_std_fraction", "clip_fraction", "clamp_fraction", "truncated_fraction", "gpu_errors"),
)
_MAX_SIGNALS = 8
_DEVIATIONS = 4  # how far outside its usual range a metric must be
_LEAST_CHANGE = 0.1  # of its usual level, so that a nearly constant metric does not move at a whisper


def signals_around(onset_step: int, run: RunView, firing: Sequence[Finding]) -> tuple[Signal, ...]:
    """The first mover of each role that is now outside its range from before the onset, or has an alert."""
    earliest: dict[str | None, Signal] = {}
    moved = [_movement(track, onset_step) for track in run.tracks(*_TELLING_ROLES)]
    moved += [_as_signal(finding, run) for finding in firing]
    for signal in sorted(filter(None, moved), key=lambda signal: (signal.step, signal.metric)):
        earliest.setdefault(signal.role, signal)
    return tuple(earliest.values())[:_MAX_SIGNALS]


def _as_signal(finding: Finding, run: RunView) -> Signal | None:
    """A slow climb has no steady range to leave, but a rule may have noticed it."""
    track, evidence = run.by_metric.get(finding.metric or ""), finding.evidence
    if track is None or "value" not in evidence or "baseline" not in evidence:
        return None
    rose = evidence["value"] >= evidence["baseline"]
    return Signal(track.metric, track.role, finding.onset_step, "rose" if rose else "fell")


def _movement(track: Track, onset_step: int) -> Signal | None:
    if track.nonfinite_streak and track.count:
        return Signal(track.metric, track.role, track.nonfinite_since, "non-finite")
    end = track.outline.index_of(onset_step)
    before = track.outline.medians[end // 2 : end]
    if len(before) < 3:
        return None
    usual = median(before)
    deviation = 1.48 * median([abs(value - usual) for value in before])
    reach = max(_DEVIATIONS * deviation, _LEAST_CHANGE * abs(usual))
    level = track.level(3)
    if level > usual + reach and track.last > usual + reach:
        return Signal(track.metric, track.role, track.since(lambda value: value > usual + reach), "rose")
    if level < usual - reach and track.last < usual - reach:
        return Signal(track.metric, track.role, track.since(lambda value: value < usual - reach), "fell")
    return None
