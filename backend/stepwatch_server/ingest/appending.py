"""Adding a batch's points to the store."""

import operator
from array import array
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from stepwatch.limits import MAX_METRICS_PER_RUN
from stepwatch.wire import Frame
from stepwatch_server.errors import TooLarge
from stepwatch_server.ingest.live import LiveRun, LockedRun
from stepwatch_server.store.points import catalog, journal
from stepwatch_server.store.points.catalog import KnownSeries, SeriesKey
from stepwatch_server.store.points.columns import StepRange
from stepwatch_server.store.runs import Attempt

# Samples of the machine go on while the trainer hangs, and MLflow numbers its own by a counter.
_MACHINE_METRICS = ("system/", "gpu/")


class Survey(NamedTuple):
    """All that storing a batch needs to know of its frames. For a large one, this is the slow part."""

    frames: list[Frame]  # with a time on every row
    encoded: bytes
    first_steps: dict[str, int]
    points: int
    span: StepRange
    training: StepRange | None  # leaving out samples of the machine
    last_time: float | None  # by the sender's clock; None if a row has no time, and so is from now


class Appended(NamedTuple):
    entry: journal.StoredBatch
    points: int
    span: StepRange
    training_step: int | None  # the highest
    last_time: float | None
    supersedes: bool  # it may take the place of another attempt's points


def survey(sent: list[Frame], now: float) -> Survey:
    frames = [timed(frame, now) for frame in sent]
    has_times = all(map(operator.is_, sent, frames))
    spans = [StepRange(min(steps), max(steps)) for steps in (array("q", frame.steps) for frame in frames)]
    first_steps = dict.fromkeys(frames[0].names, spans[0].first)
    for frame, (first, _) in zip(frames[1:], spans[1:], strict=True):
        first_steps.update({name: min(first, first_steps.get(name, first)) for name in frame.names})
    training = [span for frame, span in zip(frames, spans, strict=True) if _shows_training(frame)]
    return Survey(
        frames,
        journal.encode(frames),
        first_steps,
        points=sum(len(frame.values) for frame in frames) // 8,
        span=_covering(spans),
        training=_covering(training) if training else None,
        last_time=max(max(array("d", frame.times)) for frame in frames) if has_times else None,
    )


def append(locked: LockedRun, batch: Survey, attempt_pk: int, rank: int) -> Appended:
    """Journal it as batch `run.last_batch + 1`. The caller moves the run's counters."""
    run = locked.run
    supersedes = _catalogue(locked, batch.first_steps, attempt_pk, rank)
    journal.append(locked.tx, run, run.last_batch + 1, (attempt_pk, rank), batch.span, batch.encoded)
    entry = journal.StoredBatch(attempt_pk, rank, batch.frames)
    training_step = batch.training.last if batch.training else None
    return Appended(entry, batch.points, batch.span, training_step, batch.last_time, supersedes)


def goes_back_to(live: LiveRun, attempt: Attempt, batch: Survey, resumed_from: int | None) -> int | None:
    """For the newest attempt's first batch, before it is appended: the step from which it logs afresh."""
    if attempt is not live.attempts[-1] or attempt.pk in live.lowest_rank:
        return None
    if resumed_from is None and live.first_steps.keys().isdisjoint(batch.first_steps):
        return None
    steps = ((batch.training or batch.span).first, resumed_from, attempt.resumed_from)
    return min(step for step in steps if step is not None)


def check_room(live: LiveRun, names: Iterable[str]) -> None:
    total = len(live.first_steps) + sum(name not in live.first_steps for name in names)
    if total > MAX_METRICS_PER_RUN:
        raise TooLarge(f"metrics: {total:,} names is over the limit of {MAX_METRICS_PER_RUN:,} per run")


def _covering(spans: list[StepRange]) -> StepRange:
    return spans[0] if len(spans) == 1 else StepRange(min(spans).first, max(last for _, last in spans))


def timed(frame: Frame, now: float) -> Frame:
    """The frame with the time `now` on rows that have no time of their own."""
    times = array("d", frame.times)
    total = sum(times)
    if times and total == total:
        return frame
    filled = array("d", [time if time == time else now for time in times]) or array("d", [now]) * len(frame)
    return msgspec.structs.replace(frame, times=filled.tobytes())


def _shows_training(frame: Frame) -> bool:
    return not all(name.startswith(_MACHINE_METRICS) for name in frame.names)


def _catalogue(locked: LockedRun, first_steps: dict[str, int], attempt_pk: int, rank: int) -> bool:
    """Note new series and earlier first steps. True if that may supersede another attempt's points."""
    tx, run, live = locked.tx, locked.run, locked.live
    starts: dict[SeriesKey, int] = {}
    for name, first in first_steps.items():
        # A plain tuple finds the same key, and this runs for every name of every batch.
        known = live.series.get((name, attempt_pk, rank))  # type: ignore[call-overload]
        if known is None or first < known.first_step:
            starts[SeriesKey(name, attempt_pk, rank)] = first
    if not starts:
        return False

    supersedes = any(
        _supersedes(live.first_steps.get(key.name, {}), key, step) for key, step in starts.items()
    )
    if moved := [
        KnownSeries(live.series[key].pk, key, step) for key, step in starts.items() if key in live.series
    ]:
        catalog.move_first_steps(tx, moved)
        live.note_series(moved)
    if new := {key: step for key, step in starts.items() if key not in live.series}:
        check_room(live, (key.name for key in new))
        live.note_series(catalog.add(tx, run, new))
        tx.announce("metrics", run.id)
    locked.invalidate_others()
    return supersedes


def _supersedes(first_steps: dict[int, int], key: SeriesKey, step: int) -> bool:
    """Once one rank has begun a metric, the others that begin it at that step change nothing."""
    own = first_steps.get(key.attempt_pk)
    return bool(first_steps) if own is None else step < own and len(first_steps) > 1
