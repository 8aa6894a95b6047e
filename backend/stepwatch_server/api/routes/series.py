"""A run's metrics, sized for charts."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field, field_validator

from stepwatch.limits import MAX_POINTS_PER_QUERY
from stepwatch_server.api.fields import Name, Number, Rank, RunId, Step
from stepwatch_server.api.replies import StrictJSON, TrustedJSON, strict_numbers
from stepwatch_server.api.services import App
from stepwatch_server.errors import InvalidInput, NotFound
from stepwatch_server.store import runs, series, x_axes
from stepwatch_server.store.points import means
from stepwatch_server.store.points.columns import MAX_STEP, MIN_STEP, Points
from stepwatch_server.store.points.downsample import MAX_WIDTH
from stepwatch_server.store.runs import Run
from stepwatch_server.store.series import Selection, Series, Stat
from stepwatch_server.store.transaction import Reader

router = APIRouter(tags=["Series"])


class _ChartQuery(BaseModel):
    max_points: int = Field(2000, ge=1, le=MAX_POINTS_PER_QUERY)
    from_step: Step | None = None
    to_step: Step | None = None
    rank: Rank | None = Field(None, description="By default, the lowest that logs the metric")
    attempt: int | None = Field(None, ge=1, description="All of one attempt's points, superseded or not")
    x: Name | None = Field(
        None, pattern="^(step|time|elapsed|metric:.+)$", description="`time`, `elapsed` or `metric:<name>`"
    )
    bucket_width: int = Field(0, ge=0, le=MAX_WIDTH, description="Thin with buckets at least this wide")
    stat: Stat = Field("extremes", description="What a bucket is thinned to. `both` adds `means` to extremes")
    since: int | None = Field(
        None, ge=0, le=MAX_STEP, description="A `revision`: `from_step` moves back to take in later arrivals"
    )

    @field_validator("bucket_width")
    @classmethod
    def _to_power_of_two(cls, width: int) -> int:
        return width and 1 << (width - 1).bit_length()

    def selection(self) -> Selection:
        return Selection(self.from_step, self.to_step, self.rank, self.attempt)

    @property
    def x_metric(self) -> str | None:
        return self.x.removeprefix("metric:") if self.x and self.x.startswith("metric:") else None


class OneSeriesQuery(_ChartQuery):
    metric: Name


class ManySeriesQuery(_ChartQuery):
    metric: list[Name] = Field(max_length=100)


class Curve(BaseModel):
    steps: list[int]
    values: list[Number]
    x: list[Number] | None = Field(description="Each point's place on the `x` axis; NaN if it has none")


class MeansReply(Curve):
    first_steps: list[int]
    last_steps: list[int]
    counts: list[int] = Field(description="How many finite values each mean is of")


class Source(BaseModel):
    attempt: int
    rank: int
    from_step: int
    to_step: int


class SeriesReply(Curve):
    metric: str
    rank: int | None
    count: int = Field(description="Points in range before thinning")
    bucket_width: int = Field(description="Steps per bucket; 0 for raw points")
    means: MeansReply | None = Field(description="With `stat=both`, for a series that is thinned")
    sources: list[Source] = Field(description="Whose points stand at which steps, over the whole run")
    from_step: int | None = Field(description="Where the range begins, which `since` may have moved")
    revision: int = Field(description="Grows with each batch that the run receives")


class ManySeriesReply(BaseModel):
    series: list[SeriesReply]


class Gain(BaseModel):
    first: Number | None
    last_mean: Number | None
    gain: Number | None
    count: int = Field(description="Finite points")
    broke_at: int | None = Field(description="If the last points are not all finite, the step since which")


@router.get("/runs/{run_id}/series", response_model=SeriesReply)
def get_series(run_id: RunId, query: Annotated[OneSeriesQuery, Query()], app: App) -> Response:
    """Raw points if they fit; otherwise each bucket's extremes and non-finite values, or its mean."""
    with app.db.read() as reader:
        [chart] = _charts(reader, runs.get(reader, run_id), [query.metric], query, required=True)
    app.ingest.cadence.note_read(run_id)
    return TrustedJSON(chart)


@router.get("/runs/{run_id}/series/batch", response_model=ManySeriesReply)
def get_many_series(run_id: RunId, query: Annotated[ManySeriesQuery, Query()], app: App) -> Response:
    """Several metrics at once. One that the run lacks comes back empty."""
    if query.max_points * len(query.metric) > MAX_POINTS_PER_QUERY:
        raise InvalidInput(f"max_points: over the limit of {MAX_POINTS_PER_QUERY:,} points for all metrics")
    with app.db.read() as reader:
        charts = _charts(reader, runs.get(reader, run_id), query.metric, query, required=False)
    app.ingest.cadence.note_read(run_id)
    return TrustedJSON({"series": charts})


@router.get("/runs/{run_id}/gain", response_model=Gain)
def get_gain(run_id: RunId, metric: Name, app: App, last: Annotated[int, Query(ge=1)] = 10) -> Response:
    """The mean of the metric's last `last` finite points, minus its first, which is never among them."""
    with app.db.read() as reader:
        [found] = series.query(reader, runs.get(reader, run_id), [metric])
    points = _required(found).points
    finite = np.isfinite(points.values)
    values = points.values[finite]
    first = float(values[0]) if len(values) else None
    latest = values[max(1, len(values) - last) :]
    with np.errstate(all="ignore"):
        mean = float((latest / len(latest)).sum()) if len(latest) else None
    gain = None if first is None or mean is None else mean - first
    broke_at = _broke_at(points, last)
    return StrictJSON(
        {"first": first, "last_mean": mean, "gain": gain, "count": len(values), "broke_at": broke_at}
    )


def _broke_at(points: Points, last: int) -> int | None:
    """The start of the stretch of non-finite values that reaches into the last points, if there is one."""
    finite = np.isfinite(points.values)
    # Many metrics are NaN until their first episode ends, which is no break.
    begun = int(finite.argmax())
    window = max(begun, len(points) - last)
    if finite[window:].all():
        return None
    before = np.flatnonzero(finite[: window + int(finite[window:].argmin())])
    return int(points.steps[before[-1] + 1 if len(before) else 0])


def _required(found: Series) -> Series:
    if not found.known:
        raise NotFound(f"metric: the run has not logged {found.metric!r}")
    return found


def _charts(
    reader: Reader, run: Run, names: list[str], query: _ChartQuery, required: bool
) -> list[dict[str, Any]]:
    selection = _with_late_points(reader, run, names, query)
    found = series.query(reader, run, names, selection, query.max_points, query.bucket_width, query.stat)
    axis = _axis(reader, run, query, selection)

    def curve(points: Points) -> dict[str, Any]:
        x = strict_numbers(axis(points)) if axis else None
        return {"steps": points.steps.tolist(), "values": strict_numbers(points.values), "x": x}

    def means_of(one: Series) -> dict[str, Any] | None:
        if query.stat != "both" or not one.bucket_width:
            return None
        extents = {f"{name}s": one.means[name].tolist() for name in ("first_step", "last_step", "count")}
        return {**curve(means.as_points(one.means)), **extents}

    return [
        {
            "metric": one.metric,
            "rank": one.rank,
            **curve(one.points),
            "count": one.count,
            "bucket_width": one.bucket_width,
            "means": means_of(one),
            "sources": [
                {**origin._asdict(), "from_step": span.first, "to_step": span.last}
                for origin, span in one.sources
            ],
            "from_step": selection.from_step,
            "revision": run.last_batch,
        }
        for one in (map(_required, found) if required else found)
    ]


def _with_late_points(reader: Reader, run: Run, names: list[str], query: _ChartQuery) -> Selection:
    """The selection, from the start of the first bucket that has changed if that is earlier."""
    selection = query.selection()
    if query.since is None or query.from_step is None:
        return selection
    changed = series.changed_from(reader, run, names, selection, query.since)
    if query.x_metric:
        changed = min(changed, x_axes.moved_from(reader, run, query.x_metric, selection, query.since))
    if changed >= query.from_step:
        return selection
    start = changed - changed % (query.bucket_width or 1)
    return replace(selection, from_step=None if start == MIN_STEP else start)


def _axis(reader: Reader, run: Run, query: _ChartQuery, selection: Selection) -> x_axes.Axis | None:
    if query.x_metric:
        return x_axes.metric(reader, run, query.x_metric, selection)
    if query.x == "elapsed":
        return x_axes.elapsed(reader, run)
    return x_axes.clock() if query.x == "time" else None
