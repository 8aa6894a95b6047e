"""Reading whole runs back as rows, a window of steps at a time, for exports and replays."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from stepwatch.wire import Frame
from stepwatch_server.store.points import chunks, journal
from stepwatch_server.store.points.catalog import Segment
from stepwatch_server.store.points.columns import MAX_STEP, MIN_STEP, NO_POINTS, Points, StepRange, merge
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader

WINDOW_POINTS = 500_000


def windows(reader: Reader, run: Run, of: Collection[int] | None = None) -> list[StepRange]:
    """Ranges that cover every step, each with about WINDOW_POINTS sealed points `of` these series."""
    spans = []
    first, size = MIN_STEP, 0
    for extent in sorted(chunks.extents(reader, run, of=of), key=lambda extent: extent.last_step):
        size += extent.size
        if size >= WINDOW_POINTS and first <= extent.last_step < MAX_STEP:
            spans.append(StepRange(first, extent.last_step))
            first, size = extent.last_step + 1, 0
    return [*spans, StepRange(first, MAX_STEP)]


def read(reader: Reader, run: Run, segments: Sequence[Segment], window: StepRange) -> list[Points]:
    """Each segment's raw points in the window."""
    sealed = defaultdict(list)
    for extent in chunks.extents(reader, run, window, of={segment.series.pk for segment in segments}):
        sealed[extent.series_pk].append(extent.pk)
    decoded = chunks.load(reader, [pk for pks in sealed.values() for pk in pks])
    names = {segment.series.key.name for segment in segments}
    ranks = {segment.series.key.rank for segment in segments}
    unsealed = journal.by_series(journal.read(reader, run, window, ranks=ranks), names, reader.paced)
    return [
        merge([*(decoded[pk] for pk in sealed[series.pk]), unsealed.get(series.key, NO_POINTS)])
        .within(window)
        .within(span)
        for series, span in reader.paced(segments)
    ]


def join_by_name(segments: Iterable[Segment], contents: Iterable[Points]) -> dict[str, Points]:
    parts = defaultdict(list)
    for segment, points in zip(segments, contents, strict=True):
        parts[segment.series.key.name].append(points)
    return {name: merge(pieces) for name, pieces in parts.items()}


def to_frames(columns: Mapping[str, Points]) -> list[Frame]:
    """Rows in step order: one per step, and further ones where a metric has several points at that step."""
    # Metrics that were logged together share their steps, and are placed as one.
    groups: dict[bytes, list[str]] = defaultdict(list)
    for name, points in columns.items():
        if len(points):
            groups[points.steps.tobytes()].append(name)
    if not groups:
        return []
    members = list(groups.values())
    leaders = [columns[names[0]] for names in members]

    steps = np.concatenate([leader.steps for leader in leaders])
    repeats = np.concatenate([np.arange(len(p)) - np.searchsorted(p.steps, p.steps) for p in leaders])
    order = np.lexsort((repeats, steps))
    starts_row = np.ones(len(order), dtype=bool)
    starts_row[1:] = (np.diff(steps[order]) != 0) | (np.diff(repeats[order]) != 0)
    row_of_point = np.empty(len(order), np.int64)
    row_of_point[order] = np.cumsum(starts_row) - 1
    rows_of_group = np.split(row_of_point, np.cumsum([len(leader) for leader in leaders])[:-1])

    # Rows that hold the same groups get the same shape number.
    shapes = np.zeros(int(starts_row.sum()), np.int64)
    groups_of_shape: list[tuple[int, ...]] = [()]
    for group, rows in enumerate(rows_of_group):
        before, index = np.unique(shapes[rows], return_inverse=True)
        shapes[rows] = len(groups_of_shape) + index
        groups_of_shape.extend([(*groups_of_shape[shape], group) for shape in before.tolist()])

    frames = []
    by_shape = np.argsort(shapes, kind="stable")
    for rows in np.split(by_shape, np.flatnonzero(np.diff(shapes[by_shape])) + 1):
        picks = [(g, np.searchsorted(rows_of_group[g], rows)) for g in groups_of_shape[shapes[rows[0]]]]
        values = {name: columns[name].values[index] for group, index in picks for name in members[group]}
        lead = leaders[picks[0][0]][picks[0][1]]
        frames.append(
            Frame(
                names=tuple(values),
                steps=lead.steps.tobytes(),
                values=np.column_stack(list(values.values())).tobytes(),
                times=(lead.millis / 1000).tobytes(),
                positions=rows.astype(np.uint32).tobytes(),
            )
        )
    return frames
