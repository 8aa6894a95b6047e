"""Adding a batch's points to the store."""

import operator
from array import array
from typing import NamedTuple

import msgspec

from stepwatch.limits import MAX_METRICS_PER_RUN
from stepwatch.wire import Frame
from stepwatch_server.errors import TooLarge
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store.points import catalog, journal
from stepwatch_server.store.points.catalog import Entry, SeriesKey
from stepwatch_server.store.points.columns import StepRange

# Samples of the machine go on while the trainer hangs, and MLflow numbers its own by a counter.
_MACHINE_METRICS = ("system/", "gpu/")


class Appended(NamedTuple):
    entry: journal.Entry
    points: int
    span: StepRange
    training_step: int | None  # the highest, leaving out samples of the machine
    last_time: float | None  # by the sender's clock; None if a row has no time, and so is from now
    supersedes: bool  # it may take the place of another attempt's points
    is_first: bool  # of its attempt


def append(locked: LockedRun, frames: list[Frame], attempt_pk: int, rank: int) -> Appended:
    """Journal the frames as batch `run.last_batch + 1`. The caller moves the run's counters."""
    sent, frames = frames, [timed(frame, locked.now) for frame in frames]
    has_times = all(map(operator.is_, sent, frames))
    spans = [StepRange(min(steps), max(steps)) for steps in (array("q", frame.steps) for frame in frames)]
    span = StepRange(min(first for first, _ in spans), max(last for _, last in spans))
    is_first = attempt_pk not in locked.live.lowest_rank
    entry = journal.Entry(attempt_pk, rank, frames)
    supersedes = _catalogue(locked, entry, spans)
    journal.append(locked.tx, locked.run, locked.run.last_batch + 1, entry, span)
    training = (last for frame, (_, last) in zip(frames, spans, strict=True) if _shows_training(frame))
    return Appended(
        entry,
        points=sum(len(frame.values) for frame in frames) // 8,
        span=span,
        training_step=max(training, default=None),
        last_time=max(max(array("d", frame.times)) for frame in frames) if has_times else None,
        supersedes=supersedes,
        is_first=is_first,
    )


def timed(frame: Frame, now: float) -> Frame:
    """The frame with the time `now` on rows that have no time of their own."""
    times = array("d", frame.times)
    total = sum(times)
    if times and total == total:
        return frame
    filled = [time if time == time else now for time in times] or [now] * len(frame)
    return msgspec.structs.replace(frame, times=array("d", filled).tobytes())


def _shows_training(frame: Frame) -> bool:
    return not all(name.startswith(_MACHINE_METRICS) for name in frame.names)


def _catalogue(locked: LockedRun, entry: journal.Entry, spans: list[StepRange]) -> bool:
    """Note new series and earlier first steps. True if that may supersede another attempt's points."""
    tx, run, live = locked.tx, locked.run, locked.live
    attempt_pk, rank, frames = entry
    starts: dict[SeriesKey, int] = {}
    for frame, (first, _) in zip(frames, spans, strict=True):
        for name in frame.names:
            # A plain tuple finds the same key, and this runs for every name of every batch.
            known = live.series.get((name, attempt_pk, rank))  # type: ignore[call-overload]
            if known is None or first < known.first_step:
                key = SeriesKey(name, attempt_pk, rank)
                starts[key] = min(first, starts.get(key, first))
    if not starts:
        return False

    supersedes = any(
        _supersedes(live.first_steps.get(key.name, {}), key, step) for key, step in starts.items()
    )
    if moved := [Entry(live.series[key].pk, key, step) for key, step in starts.items() if key in live.series]:
        catalog.move_first_steps(tx, moved)
        live.note_series(moved)
    if new := {key: step for key, step in starts.items() if key not in live.series}:
        names = len(live.first_steps) + sum(key.name not in live.first_steps for key in new)
        if names > MAX_METRICS_PER_RUN:
            raise TooLarge(f"metrics: {names:,} names is over the limit of {MAX_METRICS_PER_RUN:,} per run")
        live.note_series(catalog.add(tx, run, new))
        tx.announce("metrics", run.id)
    locked.invalidate_others()
    return supersedes


def _supersedes(first_steps: dict[int, int], key: SeriesKey, step: int) -> bool:
    """Once one rank has begun a metric, the others that begin it at that step change nothing."""
    own = first_steps.get(key.attempt_pk)
    return bool(first_steps) if own is None else step < own and len(first_steps) > 1
