"""Which of a run's other metrics moved around an onset. Failures move several at once."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from stepwatch_server.detect.finding import Finding, Signal
from stepwatch_server.detect.roles import Q_ROLES, REWARD_ROLES, is_per_episode
from stepwatch_server.detect.tracks.track import Track, mean, median
from stepwatch_server.detect.tracks.view import RunView

_DEVIATIONS = 4  # how far outside its usual range a metric must be
_LEAST_FACTOR = 1.1  # so that a nearly constant metric does not move at a whisper
_MAX_SIGNALS = 8


class _Family(NamedTuple):
    """Roles that tell one story, and so are one witness. The factors make a move a bad one."""

    roles: tuple[str, ...]
    rise: float = inf
    fall: float = inf
    above: float = 0.0  # a rise counts only past this


_FAMILIES = (
    _Family(REWARD_ROLES, fall=1),
    _Family(("length",), rise=2, fall=2),
    _Family(("truncated_fraction",), rise=2, above=0.5),
    _Family(("sample_repetition", "sample_similarity"), rise=2, above=0.8),
    _Family(("entropy",), rise=2, fall=5),
    # KL starts at 0, so any rise is manyfold.
    _Family(("reference_kl", "update_kl", "mismatch_kl"), rise=5, above=0.1),
    _Family(("grad_norm",), rise=5, fall=10),
    _Family(Q_ROLES, rise=2, above=1),
    _Family(("critic_loss",), rise=10),
    _Family(("loss", "eval_loss"), rise=2),
)
# These explain a failure to a person, but are no evidence of one.
_ALSO_TELLING = (
    *("policy_loss", "loss_scale", "input_scale", "reward_std", "max_log_ratio", "negated_entropy"),
    *("edge_mass", "target_min", "target_max", "zero_std_fraction", "clip_fraction", "clamp_fraction"),
)


class _Move(NamedTuple):
    signal: Signal
    before: float
    now: float


def witnesses(lead: Track, onset: int, run: RunView) -> int:
    """How many families of roles, other than the lead's, have turned bad since before the onset."""
    return sum(
        any(_is_bad(_move(track, onset), family) for track in run.tracks(*family.roles) if _testifies(track))
        for family in _FAMILIES
        if lead.role not in family.roles
    )


def signals_around(onset: int, run: RunView, firing: Sequence[Finding]) -> tuple[Signal, ...]:
    """The first mover of each role that is now outside its range from before the onset, or has an alert."""
    roles = (*(role for family in _FAMILIES for role in family.roles), *_ALSO_TELLING)
    moved = [move.signal for track in run.tracks(*roles) if (move := _move(track, onset))]
    # A reward that rises is only learning.
    moved = [signal for signal in moved if signal.role not in REWARD_ROLES or signal.movement != "rose"]
    # A slow climb has no steady range to leave, but a rule may have noticed it.
    for finding in firing:
        track, evidence = run.by_metric.get(finding.metric or ""), finding.evidence
        if track and track.count and "baseline" in evidence and finding.onset_step > track.blocks.steps[0]:
            # The limit is where it would be over. The baseline may be a bound that it has yet to reach.
            rose = evidence["value"] >= evidence["limit"]
            moved.append(Signal(track.metric, track.role, finding.onset_step, "rose" if rose else "fell"))
    earliest: dict[str | None, Signal] = {}
    for signal in sorted(moved, key=lambda signal: (signal.step, signal.metric)):
        earliest.setdefault(signal.role, signal)
    return tuple(earliest.values())[:_MAX_SIGNALS]


def _testifies(track: Track) -> bool:
    """An episode's length is often its return by another name."""
    return track.role != "length" or not is_per_episode(track.metric)


def _is_bad(move: _Move | None, family: _Family) -> bool:
    if move is None or move.signal.movement == "non-finite":
        return False
    if family.fall == 1:
        return move.signal.movement == "fell"
    before, now = abs(move.before), abs(move.now)
    return now > max(family.rise * before, family.above) or now < before / family.fall


def _move(track: Track, onset: int) -> _Move | None:
    if not track.count:
        return None
    if track.nonfinite_streak:
        return _Move(Signal(track.metric, track.role, track.nonfinite_since, "non-finite"), 0, 0)
    blocks, is_reward = track.blocks, track.role in REWARD_ROLES
    levels, average = (blocks.means, mean) if is_reward else (blocks.medians, median)
    end = max(blocks.index_of(onset), 3)
    before, after = levels[end // 2 if end > 6 else 0 : end], levels[end:]
    if len(before) < 3:
        return None
    usual = average(before)
    latest = after[len(after) // 2 :] if len(after) > 6 else track.values[-3:]
    now = average(latest)
    deviation = 1.25 * mean([abs(level - usual) for level in before])
    if is_reward:
        reach = _DEVIATIONS * deviation * (1 / len(latest) + 1 / len(before)) ** 0.5
    else:
        reach = max(
            _DEVIATIONS * 1.48 * median([abs(level - usual) for level in before]),
            (_LEAST_FACTOR - 1) * abs(usual),
        )
        if now < usual > 0:
            reach = min(reach, 0.9 * usual)
    sign = 1 if now > usual else -1
    if sign * (now - usual) <= reach:
        return None
    since = track.since(lambda value: sign * (value - usual) > reach)
    return _Move(Signal(track.metric, track.role, since, "rose" if sign > 0 else "fell"), usual, now)
