"""A run's points as a file."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from stepwatch_server.api.fields import Name, Rank, RunId
from stepwatch_server.api.replies import strict
from stepwatch_server.api.services import App
from stepwatch_server.api.spreadsheets import csv_text, inert
from stepwatch_server.store.export import Export
from stepwatch_server.store.series import Selection

router = APIRouter(tags=["Series"])

_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv"}
_CSV_CELLS_AT_ONCE = 200_000


class ExportQuery(BaseModel):
    format: Literal["jsonl", "csv"] = "jsonl"
    view: Literal["all", "current"] = Field(
        "all", description="`current` leaves out superseded points and all but each metric's lowest rank"
    )
    times: bool = Field(False, description="Add each row's Unix time")
    rank: Rank | None = None
    attempt: int | None = Field(None, ge=1)
    metric: list[Name] = Field([], max_length=1000, description="By default, all")


@router.get(
    "/runs/{run_id}/export",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
def export_run(run_id: RunId, query: Annotated[ExportQuery, Query()], app: App) -> StreamingResponse:
    """Every point, a row per step. Rows state their `attempt` and `rank` if there is more than one."""
    selection = Selection(rank=query.rank, attempt=query.attempt)
    export = Export(app.db, run_id, selection, query.view == "current", query.metric or None)
    write = _csv if query.format == "csv" else _json_lines
    return StreamingResponse(
        write(export, query.times),
        media_type=_MEDIA_TYPES[query.format],
        headers={"Content-Disposition": f'attachment; filename="{run_id}.{query.format}"'},
    )


def _blocks(export: Export, times: bool) -> Iterator[Iterator[dict[str, Any]]]:
    for origin, rows in export.blocks():
        labels = {name: getattr(origin, name) for name in export.labels}
        yield (
            {"step": step, **({"time": time} if times else {}), **labels, "metrics": _strict_metrics(metrics)}
            for step, metrics, time in rows
        )


def _strict_metrics(metrics: Any) -> Any:
    # The sum is finite only if every value is, and is far quicker than a look at each.
    return metrics if sum(metrics.values()) * 0 == 0 else strict(metrics)


def _json_lines(export: Export, times: bool) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    return (encoder.encode_lines(lines) for lines in _blocks(export, times))


def _csv(export: Export, times: bool) -> Iterator[str]:
    leading = ["step", *(["time"] if times else []), *export.labels]
    names = _headings(export.names, leading)
    yield csv_text([[*leading, *names]])
    rows = (
        [*(line[name] for name in leading), *map(line["metrics"].get, export.names)]
        for lines in _blocks(export, times)
        for line in lines
    )
    # Counted in cells, since a block of sparse rows has thousands of them for each of its points.
    while lot := list(islice(rows, _CSV_CELLS_AT_ONCE // (len(leading) + len(names)))):
        yield csv_text(lot)


def _headings(names: list[str], leading: list[str]) -> list[str]:
    """A column's heading is its metric's name, unless that is another column's or would run as a formula."""
    taken = {*leading, *names}
    headings = []
    for name in names:
        heading = inert(name)
        while heading in taken and (heading != name or name in leading):
            heading = f"metrics.{heading}"
        taken.add(heading)
        headings.append(heading)
    return headings
