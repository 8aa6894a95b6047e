"""Dropping points that are stored already, for senders that cannot number their batches."""

import struct
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from stepwatch.wire import Batch, Frame, Row, frames_of, rows_of
from stepwatch_server.ingest.appending import Survey, survey, timed
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store import scan
from stepwatch_server.store.points import journal
from stepwatch_server.store.points.catalog import KnownSeries, Segment, SeriesKey
from stepwatch_server.store.points.columns import Points, StepRange, to_millis
from stepwatch_server.store.runs import Attempt, Run
from stepwatch_server.store.transaction import Reader

_BITS = struct.Struct("<d").pack


def survey_of_new(reader: Reader, locked: LockedRun, attempt: Attempt, batch: Batch) -> Survey | None:
    """None if the batch leaves nothing to store."""
    frames = batch.frames
    if batch.skip_known:
        frames = _without_known(reader, locked.run, frames, locked.live.series, attempt.pk, batch.rank)
    return survey(frames, locked.now) if frames else None


def _without_known(
    reader: Reader,
    run: Run,
    frames: list[Frame],
    series: Mapping[SeriesKey, KnownSeries],
    attempt_pk: int,
    rank: int,
) -> list[Frame]:
    """A point is known if one with its metric, step, value and, where it has one, time is stored.

    Each stored point cancels one incoming point, so a value that really repeats at a step is kept.
    """
    keys = {SeriesKey(name, attempt_pk, rank) for frame in frames for name in frame.names}
    if not (entries := [series[key] for key in keys if key in series]):
        return frames
    steps = [step for frame in frames for step in memoryview(frame.steps).cast("q")]
    span = StepRange(min(steps), max(steps))
    segments = [Segment(entry, span) for entry in entries]
    earliest = _earliest_millis(frames)

    found = dict(zip((entry.key for entry in entries), scan.read(reader, run, segments, span), strict=True))
    if len(found) == len(keys) and _repeats(journal.StoredBatch(attempt_pk, rank, frames), found):
        return []

    stored: dict[tuple[str, int, bytes], Counter[int]] = defaultdict(Counter)
    for key, points in found.items():
        # A metric that is logged with no step has its whole history at step 0.
        recent = points[points.millis >= earliest]
        columns = recent.steps.tolist(), recent.values.tolist(), recent.millis.tolist()
        for step, value, millis in zip(*columns, strict=True):
            stored[key.name, step, _identity(value)][millis] += 1
    if not stored:
        return frames

    def is_new(name: str, value: float, row: Row) -> bool:
        times = +stored.get((name, row.step, _identity(value)), Counter())
        millis = next(iter(times), None) if row.time is None else round(row.time * 1000)
        if millis is None or millis not in times:
            return True
        stored[name, row.step, _identity(value)][millis] -= 1
        return False

    return frames_of(
        row._replace(metrics={name: value for name, value in row.metrics.items() if is_new(name, value, row)})
        for row in rows_of(frames)
    )


def _repeats(batch: journal.StoredBatch, stored: Mapping[SeriesKey, Points]) -> bool:
    """The quick answer for a log that is sent again: each series is, point for point, a stored stretch."""
    untimed = batch._replace(frames=[timed(frame, 0.0) for frame in batch.frames])
    for key, sent in journal.by_series([untimed]).items():
        held = stored[key].within(StepRange(int(sent.steps[0]), int(sent.steps[-1])))
        if (held.steps.tobytes(), held.values.tobytes()) != (sent.steps.tobytes(), sent.values.tobytes()):
            return False
        if not ((sent.millis == held.millis) | (sent.millis == 0)).all():
            return False
    return True


def _earliest_millis(frames: list[Frame]) -> int:
    """No stored point from before this can equal one of the frames'. A row with no time may equal any."""
    if not all(frame.times for frame in frames):
        return 0
    return int(to_millis(np.nan_to_num(np.frombuffer(b"".join(frame.times for frame in frames)))).min())


def _identity(value: float) -> bytes:
    return _BITS(value) if value == value else b"NaN"
