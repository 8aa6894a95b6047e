"""Adding a batch's points to the store."""

from array import array
from typing import NamedTuple

import msgspec

from stepwatch.limits import MAX_METRICS_PER_RUN
from stepwatch.wire import Frame
from stepwatch_server.errors import TooLarge
from stepwatch_server.ingest.live import LiveRun
from stepwatch_server.store.points import catalog, journal
from stepwatch_server.store.points.catalog import SeriesKey
from stepwatch_server.store.points.columns import StepRange
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

_NAMES_PER_QUERY = 1000  # both databases limit how many parameters one query may have


class Appended(NamedTuple):
    entry: journal.Entry
    points: int
    span: StepRange
    last_time: float
    rewrites_history: bool  # it may supersede points, or comes from an attempt that has been succeeded


def append(
    tx: Transaction, run: Run, live: LiveRun, frames: list[Frame], attempt_pk: int, rank: int, now: float
) -> Appended:
    """Journal the frames as batch `run.last_batch + 1`. The caller moves the run's counters."""
    frames = [timed(frame, now) for frame in frames]
    spans = [StepRange(min(steps), max(steps)) for steps in (array("q", frame.steps) for frame in frames)]
    span = StepRange(min(first for first, _ in spans), max(last for _, last in spans))
    supersedes = _catalogue(tx, run, live, frames, spans, attempt_pk, rank)
    entry = journal.Entry(attempt_pk, rank, frames)
    journal.append(tx, run, run.last_batch + 1, entry, span)
    return Appended(
        entry,
        points=sum(len(frame.values) for frame in frames) // 8,
        span=span,
        last_time=max(max(array("d", frame.times)) for frame in frames),
        rewrites_history=supersedes or attempt_pk != live.attempts[-1].pk,
    )


def timed(frame: Frame, now: float) -> Frame:
    """The frame with the time `now` on rows that have no time of their own."""
    times = array("d", frame.times)
    total = sum(times)
    if times and total == total:
        return frame
    filled = [time if time == time else now for time in times] or [now] * len(frame)
    return msgspec.structs.replace(frame, times=array("d", filled).tobytes())


def _catalogue(
    tx: Transaction,
    run: Run,
    live: LiveRun,
    frames: list[Frame],
    spans: list[StepRange],
    attempt_pk: int,
    rank: int,
) -> bool:
    """Note new series and earlier first steps. True if that may supersede another attempt's points."""
    starts: dict[SeriesKey, int] = {}
    for frame, (first, _) in zip(frames, spans, strict=True):
        for name in frame.names:
            # A plain tuple finds the same key, and this runs for every name of every batch.
            entry = live.series.get((name, attempt_pk, rank))  # type: ignore[call-overload]
            if entry is None or first < entry.first_step:
                key = SeriesKey(name, attempt_pk, rank)
                starts[key] = min(first, starts.get(key, first))
    if not starts:
        return False

    if moved := {live.series[key].pk: step for key, step in starts.items() if key in live.series}:
        catalog.move_first_steps(tx, moved)
    if new := {key: step for key, step in starts.items() if key not in live.series}:
        names = len({key.name for key in (*live.series, *new)})
        if names > MAX_METRICS_PER_RUN:
            raise TooLarge(f"metrics: {names:,} names is over the limit of {MAX_METRICS_PER_RUN:,} per run")
        catalog.add(tx, run, new)
        tx.announce("metrics", run.id)
    touched = {key.name for key in starts}
    reread = catalog.of_run(tx, run, touched if len(touched) <= _NAMES_PER_QUERY else None)
    live.series.update((entry.key, entry) for entry in reread)
    live.invalidate_others(tx, run)

    return any(entry.key.attempt_pk != attempt_pk and entry.key.name in touched for entry in reread)
