"""Which checkpoint to go back to: the last sound one among those that a failure's weights descend from."""

import math
from collections.abc import Iterator

from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.checkpoints import Checkpoint, RunHistory

_SAMPLED_BY_THE_CLOCK = "gpu/"  # such series begin before the trainer has said where it resumed


def checkpoint_before(alert: Alert, history: RunHistory) -> Checkpoint | None:
    # A run that only fell silent was sound at its last step.
    last_sound = alert.onset_step if alert.finding.metric is None else alert.onset_step - 1
    return next(sound_checkpoints(history, alert.attempt_pk, last_sound, alert.finding.metric), None)


def good_checkpoints(history: RunHistory) -> Iterator[Checkpoint]:
    """The newest attempt's line, up to where any failure that is still firing began. The latest first."""
    onsets = (one.onset_step for one in history.failures if one.is_firing and one.finding.metric)
    newest = history.attempt_pks[-1] if history.attempt_pks else None
    return sound_checkpoints(history, newest, min(onsets, default=math.inf) - 1)


def sound_checkpoints(
    history: RunHistory, attempt_pk: int | None, last_sound: float, metric: str | None = None
) -> Iterator[Checkpoint]:
    """Those that an attempt's weights at a step descend from, the latest first."""
    in_order = sorted(history.checkpoints, key=lambda saved: _position(saved.attempt_pk, history))
    on_disk = {saved.path: saved for saved in in_order}
    for position, last_step in _ancestry(attempt_pk, metric, history, last_sound):
        for saved in reversed(in_order):
            is_ancestor = _position(saved.attempt_pk, history) == position and saved.step <= last_step
            is_overwritten = saved.path and on_disk[saved.path] != saved
            if is_ancestor and not is_overwritten and not _is_spoilt(saved, history):
                yield saved


def _position(attempt_pk: int | None, history: RunHistory) -> int:
    """What came before any attempt belongs to the first."""
    return history.attempt_pks.index(attempt_pk) if attempt_pk in history.attempt_pks else 0


def _ancestry(
    attempt_pk: int | None, metric: str | None, history: RunHistory, last_step: float
) -> Iterator[tuple[int, float]]:
    """An attempt and those before it, each with the last of its steps that was carried on."""
    for position in range(_position(attempt_pk, history), 0, -1):
        yield position, last_step
        first_steps = history.first_steps.get(history.attempt_pks[position], {})
        last_step = min(last_step, _resumed_at(first_steps, metric))
    yield 0, last_step


def _resumed_at(first_steps: dict[str, int], metric: str | None) -> float:
    """An attempt that logged nothing abandons nothing."""
    trained = [step for name, step in first_steps.items() if not name.startswith(_SAMPLED_BY_THE_CLOCK)]
    # What is logged once at step 0 of every launch, such as a parameter count, is no fresh start.
    moved_on = [step for step in trained if step > 0]
    return 0 if first_steps.get(metric or "") == 0 else min(moved_on or trained, default=math.inf)


def _is_spoilt(saved: Checkpoint, history: RunHistory) -> bool:
    """Whether its attempt was failing when it was saved."""
    return any(
        failure.attempt_pk == saved.attempt_pk
        and failure.finding.metric is not None
        and failure.onset_step <= saved.step
        and not (failure.ending == "recovered" and (failure.finding.resolved_step or 0) <= saved.step)
        for failure in history.failures
    )
