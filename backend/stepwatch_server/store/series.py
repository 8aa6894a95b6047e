"""Reading a metric for a chart: attempts resolved, journal and chunks merged, thinned to fit."""

from array import array
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from stepwatch_server.errors import NotFound
from stepwatch_server.store import runs
from stepwatch_server.store.points import catalog, chunks, codec, journal, means
from stepwatch_server.store.points.catalog import KnownSeries, Segment, SeriesKey
from stepwatch_server.store.points.chunks import ChunkSummary
from stepwatch_server.store.points.columns import MAX_STEP, MIN_STEP, NO_POINTS, Points, StepRange, merge
from stepwatch_server.store.points.downsample import MAX_WIDTH, most_telling, thin, width_for
from stepwatch_server.store.points.means import NO_MEANS, Means
from stepwatch_server.store.runs import Attempt, Run
from stepwatch_server.store.transaction import Reader

Stat = Literal["extremes", "mean", "both"]


@dataclass(frozen=True)
class Selection:
    from_step: int | None = None
    to_step: int | None = None
    rank: int | None = None  # by default, the lowest that logs the metric
    attempt: int | None = None  # from 1; by default, all attempts with superseded points left out

    @property
    def span(self) -> StepRange:
        first = MIN_STEP if self.from_step is None else self.from_step
        return StepRange(first, MAX_STEP if self.to_step is None else self.to_step)


class AttemptRank(NamedTuple):
    attempt: int  # from 1
    rank: int


@dataclass(frozen=True)
class Series:
    metric: str
    known: bool  # whether the run has logged this metric at all
    rank: int | None
    points: Points  # raw, or thinned to extremes; for the stat "mean", to means
    count: int  # before thinning
    bucket_width: int  # 0 for raw points
    means: Means  # if they were asked for, and the series is thinned
    sources: list[tuple[AttemptRank, StepRange]]  # whose points stand at which steps, over the whole run


WHOLE_RUN = Selection()


def query(
    reader: Reader,
    run: Run,
    names: Sequence[str],
    selection: Selection = WHOLE_RUN,
    max_points: int | None = None,
    bucket_width: int = 0,
    stat: Stat = "extremes",
) -> list[Series]:
    """One series per name, raw if it fits `max_points` and no `bucket_width` is asked for."""
    attempts = runs.attempts_of(reader, run)
    find = catalog.leading if selection.rank is None else catalog.of_run
    entries = catalog.by_name(find(reader, run, names, attempts if selection.attempt is None else ()))
    shown = {name: segments_of(entries.get(name, []), attempts, selection) for name in names}
    ranks = {segment.series.key.rank for segments in shown.values() for segment in segments}
    unsealed = journal.by_series(journal.read(reader, run, selection.span, ranks=ranks), set(names))
    number_of = {attempt.pk: number for number, attempt in enumerate(attempts, start=1)}
    all_steps = Selection(rank=selection.rank, attempt=selection.attempt)
    results = []
    for name in names:
        segments = shown[name]
        parts = _parts(reader, run, segments, unsealed)
        count = sum(part.size if isinstance(part, ChunkSummary) else len(part) for part in parts)
        points, averages, width = _fit(reader, parts, count, max_points or count, bucket_width, stat)
        rank = segments[-1].series.key.rank if segments else None
        sources = [
            (AttemptRank(number_of[entry.key.attempt_pk], entry.key.rank), span)
            for entry, span in segments_of(entries.get(name, []), attempts, all_steps)
        ]
        results.append(Series(name, name in entries, rank, points, count, width, averages, sources))
    return results


def changed_from(
    reader: Reader, run: Run, names: Collection[str], selection: Selection, revision: int
) -> int:
    """The first step at which these metrics may have gained a point since the run's batch `revision`."""
    if not run.sealed_batch <= revision <= run.last_batch:
        return MIN_STEP
    batches = journal.read(reader, run, StepRange(last=selection.span.last), after=revision)
    wanted = set(names)
    frames = [frame for batch in batches for frame in batch.frames if not wanted.isdisjoint(frame.names)]
    return min((min(array("q", frame.steps)) for frame in frames), default=MAX_STEP)


def segments_of(entries: list[KnownSeries], attempts: list[Attempt], selection: Selection) -> list[Segment]:
    """The stretches of one metric's series that the selection asks for."""
    if selection.attempt is not None:
        attempts = [numbered(attempts, selection.attempt)]
    return catalog.on_rank(catalog.current(entries, attempts, selection.span), selection.rank)


def numbered(attempts: list[Attempt], number: int) -> Attempt:
    if not 1 <= number <= len(attempts):
        raise NotFound(f"there is no attempt {number}; the run has {len(attempts)}")
    return attempts[number - 1]


def _parts(
    reader: Reader, run: Run, segments: list[Segment], unsealed: Mapping[SeriesKey, Points]
) -> list[ChunkSummary | Points]:
    """The segments' contents, oldest first. A chunk that lies wholly inside is not decoded yet."""
    parts: list[ChunkSummary | Points] = []
    for segment in segments:
        span = segment.span
        summaries = chunks.summaries(reader, run, segment) if run.sealed_batch else []
        cut = chunks.load(reader, [s.pk for s in summaries if not span.covers(s.first_step, s.last_step)])
        parts.extend(cut[s.pk].within(span) if s.pk in cut else s for s in summaries)
        parts.append(unsealed.get(segment.series.key, NO_POINTS).within(span))
    return [part for part in parts if len(part)]


def _fit(
    reader: Reader, parts: list[ChunkSummary | Points], count: int, max_points: int, width: int, stat: Stat
) -> tuple[Points, Means, int]:
    if count == 0 or (count <= max_points and not width):
        return _extremes(_opened(reader, parts, 0, stat)), NO_MEANS, 0
    if count > max_points:
        first = min(
            part.first_step if isinstance(part, ChunkSummary) else int(part.steps[0]) for part in parts
        )
        last = max(
            part.last_step if isinstance(part, ChunkSummary) else int(part.steps[-1]) for part in parts
        )
        width = max(width, width_for(first, last, buckets=(max_points - 2) // 2))
    parts = _opened(reader, parts, width, stat)
    if stat == "mean":
        averages = _means(parts, width)[-max_points:]
        return means.as_points(averages), averages, width
    points = thin(_extremes(parts), width)
    # Buckets with non-finite values keep more than two points.
    while len(points) > max_points and width < MAX_WIDTH:
        width *= 2
        points = thin(points, width)
    return most_telling(points, max_points), _means(parts, width) if stat == "both" else NO_MEANS, width


def _opened(
    reader: Reader, parts: list[ChunkSummary | Points], width: int, stat: Stat
) -> list[ChunkSummary | Points]:
    """The parts with each chunk decoded, unless its outline and means can stand in for it at this width."""

    def suffices(chunk: ChunkSummary) -> bool:
        return 0 < (chunk.outline_width or 0) <= width and (stat == "extremes" or chunk.means is not None)

    decoded = chunks.load(reader, [p.pk for p in parts if isinstance(p, ChunkSummary) and not suffices(p)])
    return [decoded.get(part.pk, part) if isinstance(part, ChunkSummary) else part for part in parts]


def _extremes(parts: list[ChunkSummary | Points]) -> Points:
    pieces: list[Points] = []
    for _, alike in groupby(parts, key=type):
        stretch = list(alike)
        if outlines := [part.outline or b"" for part in stretch if isinstance(part, ChunkSummary)]:
            pieces.append(codec.decode_outlines(outlines))
        pieces.extend(part for part in stretch if isinstance(part, Points))
    return merge(pieces)


def _means(parts: list[ChunkSummary | Points], width: int) -> Means:
    stored = means.decode([part.means or b"" for part in parts if isinstance(part, ChunkSummary)])
    return means.merge(
        [stored, *(means.of(part, width) for part in parts if isinstance(part, Points))], width
    )
