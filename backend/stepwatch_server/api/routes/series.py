"""A run's metrics, sized for charts."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Response
from numpy.typing import NDArray
from pydantic import BaseModel, Field, field_validator

from stepwatch.limits import MAX_POINTS_PER_QUERY
from stepwatch_server.api.fields import Name, Number, Rank, RunId, Step
from stepwatch_server.api.replies import StrictJSON, TrustedJSON, strict_numbers
from stepwatch_server.api.services import App
from stepwatch_server.errors import InvalidInput, NotFound
from stepwatch_server.store import runs, series
from stepwatch_server.store.points.downsample import MAX_WIDTH
from stepwatch_server.store.runs import Run
from stepwatch_server.store.series import Selection, Series
from stepwatch_server.store.transaction import Reader

router = APIRouter(tags=["Series"])

_AXIS_POINTS = 50_000


class _ChartQuery(BaseModel):
    max_points: int = Field(2000, ge=1, le=MAX_POINTS_PER_QUERY)
    from_step: Step | None = None
    to_step: Step | None = None
    rank: Rank | None = Field(None, description="By default, the lowest that logs the metric")
    attempt: int | None = Field(None, ge=1, description="All of one attempt's points, superseded or not")
    x: Name | None = Field(None, pattern="^(step|time|metric:.+)$", description="`time` or `metric:<name>`")
    bucket_width: int = Field(0, ge=0, le=MAX_WIDTH, description="Thin with buckets at least this wide")

    @field_validator("bucket_width")
    @classmethod
    def _to_power_of_two(cls, width: int) -> int:
        return width and 1 << (width - 1).bit_length()

    def selection(self) -> Selection:
        return Selection(self.from_step, self.to_step, self.rank, self.attempt)


class OneSeriesQuery(_ChartQuery):
    metric: Name


class ManySeriesQuery(_ChartQuery):
    metric: list[Name] = Field(max_length=100)


class SeriesReply(BaseModel):
    metric: str
    rank: int | None
    steps: list[int]
    values: list[Number]
    count: int = Field(description="Points in range before thinning")
    bucket_width: int = Field(description="Steps per bucket; 0 for raw points")
    x: list[Number] | None = Field(description="Each point's time, or the `x` metric's value at its step")


class ManySeriesReply(BaseModel):
    series: list[SeriesReply]


class Gain(BaseModel):
    first: Number | None
    last_mean: Number | None
    gain: Number | None
    count: int


@router.get("/runs/{run_id}/series", response_model=SeriesReply)
def get_series(run_id: RunId, query: Annotated[OneSeriesQuery, Query()], app: App) -> Response:
    """Raw points if they fit; otherwise the ends, and each bucket's extremes and non-finite values."""
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        [found] = series.query(
            reader, run, [query.metric], query.selection(), query.max_points, query.bucket_width
        )
        [chart] = _charts(reader, run, [_required(found)], query)
    app.ingest.cadence.note_read(run_id)
    return TrustedJSON(chart)


@router.get("/runs/{run_id}/series/batch", response_model=ManySeriesReply)
def get_many_series(run_id: RunId, query: Annotated[ManySeriesQuery, Query()], app: App) -> Response:
    """Several metrics at once. One that the run lacks comes back empty."""
    if query.max_points * len(query.metric) > MAX_POINTS_PER_QUERY:
        raise InvalidInput(f"max_points: over the limit of {MAX_POINTS_PER_QUERY:,} points for all metrics")
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        found = series.query(
            reader, run, query.metric, query.selection(), query.max_points, query.bucket_width
        )
        charts = _charts(reader, run, found, query)
    app.ingest.cadence.note_read(run_id)
    return TrustedJSON({"series": charts})


@router.get("/runs/{run_id}/gain", response_model=Gain)
def get_gain(run_id: RunId, metric: Name, app: App, last: Annotated[int, Query(ge=1)] = 10) -> Response:
    """The mean of the metric's last `last` finite points, minus its first finite point."""
    with app.db.read() as reader:
        [found] = series.query(reader, runs.get(reader, run_id), [metric])
    values = _required(found).points.values
    values = values[np.isfinite(values)]
    if not len(values):
        return StrictJSON({"first": None, "last_mean": None, "gain": None, "count": 0})
    with np.errstate(all="ignore"):
        first, mean = float(values[0]), float(values[-min(last, len(values)) :].mean())
    return StrictJSON({"first": first, "last_mean": mean, "gain": mean - first, "count": len(values)})


def _required(found: Series) -> Series:
    if not found.known:
        raise NotFound(f"metric: the run has not logged {found.metric!r}")
    return found


def _charts(reader: Reader, run: Run, found: list[Series], query: _ChartQuery) -> list[dict[str, Any]]:
    axis = None
    if query.x and query.x.startswith("metric:"):
        # The whole run's, since a step in range may lie between two of its points that are not.
        selection = replace(query.selection(), from_step=None, to_step=None, rank=None)
        [axis] = series.query(reader, run, [query.x.removeprefix("metric:")], selection, _AXIS_POINTS)

    def x_of(one: Series) -> list[float | str] | None:
        if axis is not None:
            return strict_numbers(_interpolated(axis, one.points.steps))
        return strict_numbers(one.points.millis / 1000) if query.x == "time" else None

    return [
        {
            "metric": one.metric,
            "rank": one.rank,
            "steps": one.points.steps.tolist(),
            "values": strict_numbers(one.points.values),
            "count": one.count,
            "bucket_width": one.bucket_width,
            "x": x_of(one),
        }
        for one in found
    ]


def _interpolated(axis: Series, steps: NDArray[np.int64]) -> NDArray[np.float64]:
    known = axis.points[np.isfinite(axis.points.values)]
    return np.interp(steps, known.steps, known.values) if len(known) else np.full(len(steps), np.nan)
