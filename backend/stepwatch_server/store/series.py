"""Reading a metric for a chart: attempts resolved, journal and chunks merged, thinned to fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from stepwatch_server.errors import NotFound
from stepwatch_server.store import runs
from stepwatch_server.store.points import catalog, chunks, codec, journal
from stepwatch_server.store.points.catalog import Entry, Segment, SeriesKey
from stepwatch_server.store.points.chunks import Summary
from stepwatch_server.store.points.columns import MAX_STEP, MIN_STEP, NO_POINTS, Points, StepRange, merge
from stepwatch_server.store.points.downsample import MAX_WIDTH, most_telling, thin, width_for
from stepwatch_server.store.runs import Attempt, Run
from stepwatch_server.store.transaction import Reader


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


@dataclass(frozen=True)
class Series:
    metric: str
    known: bool  # whether the run has logged this metric at all
    rank: int | None
    points: Points
    count: int  # before thinning
    bucket_width: int  # 0 for raw points


WHOLE_RUN = Selection()


def query(
    reader: Reader,
    run: Run,
    names: Sequence[str],
    selection: Selection = WHOLE_RUN,
    max_points: int | None = None,
    bucket_width: int = 0,
) -> list[Series]:
    """One series per name, raw if it fits `max_points` and no `bucket_width` is asked for."""
    attempts = runs.attempts_of(reader, run)
    entries = catalog.by_name(catalog.of_run(reader, run, names))
    unsealed = journal.by_series(journal.read(reader, run, selection.span), set(names))
    results = []
    for name in names:
        segments = segments_of(entries.get(name, []), attempts, selection)
        parts = _parts(reader, run, segments, unsealed)
        count = sum(part.size if isinstance(part, Summary) else len(part) for part in parts)
        points, width = _fit(reader, parts, count, max_points or count, bucket_width)
        rank = segments[-1].series.key.rank if segments else None
        results.append(Series(name, name in entries, rank, points, count, width))
    return results


def segments_of(entries: list[Entry], attempts: list[Attempt], selection: Selection) -> list[Segment]:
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
) -> list[Summary | Points]:
    """The segments' contents, oldest first. A chunk that lies wholly inside is not decoded yet."""
    parts: list[Summary | Points] = []
    for segment in segments:
        span = segment.span
        summaries = chunks.summaries(reader, run, segment) if run.sealed_batch else []
        cut = chunks.load(reader, [s.pk for s in summaries if not span.covers(s.first_step, s.last_step)])
        parts.extend(cut[s.pk].within(span) if s.pk in cut else s for s in summaries)
        parts.append(unsealed.get(segment.series.key, NO_POINTS).within(span))
    return [part for part in parts if len(part)]


def _fit(
    reader: Reader, parts: list[Summary | Points], count: int, max_points: int, width: int
) -> tuple[Points, int]:
    if count == 0 or (count <= max_points and not width):
        return _assemble(reader, parts, width=0), 0
    if count > max_points:
        first = min(part.first_step if isinstance(part, Summary) else int(part.steps[0]) for part in parts)
        last = max(part.last_step if isinstance(part, Summary) else int(part.steps[-1]) for part in parts)
        width = max(width, width_for(first, last, buckets=(max_points - 2) // 2))
    points = thin(_assemble(reader, parts, width), width)
    # Buckets with non-finite values keep more than two points.
    while len(points) > max_points and width < MAX_WIDTH:
        width *= 2
        points = thin(points, width)
    return most_telling(points, max_points), width


def _assemble(reader: Reader, parts: list[Summary | Points], width: int) -> Points:
    """The parts' points. An outline stands in for its chunk where buckets are at least as wide as its own."""

    def outline_of(part: Summary | Points) -> bytes | None:
        usable = isinstance(part, Summary) and part.outline_width and part.outline_width <= width
        return part.outline if usable and isinstance(part, Summary) else None

    pieces: list[Points] = []
    for outlined, alike in groupby(parts, key=lambda part: outline_of(part) is not None):
        stretch = list(alike)
        if outlined:
            pieces.append(codec.decode_outlines([outline_of(part) or b"" for part in stretch]))
        else:
            decoded = chunks.load(reader, [part.pk for part in stretch if isinstance(part, Summary)])
            pieces.extend(decoded[part.pk] if isinstance(part, Summary) else part for part in stretch)
    return merge(pieces)
