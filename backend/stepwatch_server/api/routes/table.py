"""The runs table as a whole: its counts, its columns, its groups, and its rows as a plot or a file."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import chain
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from stepwatch_server.api.replies import StrictJSON
from stepwatch_server.api.routes.run_list import page_of_runs
from stepwatch_server.api.run_queries import MAX_PAGE, Columns, FieldName, RunFilter, Sorted
from stepwatch_server.api.services import App
from stepwatch_server.api.spreadsheets import csv_text, inert
from stepwatch_server.store.table import fields, groups, search, survey
from stepwatch_server.store.table.descriptions import as_text, flat
from stepwatch_server.store.table.fields import Standing

router = APIRouter(prefix="/table", tags=["Runs"])

_EXPORTED = ("id", "name", "project", "group", "owner", "status", "health", "step", "created", "tags")
_STATISTIC = {"metric": "last", "min": "min", "max": "max"}


class Counts(BaseModel):
    matching: int
    running: int
    health: dict[Standing, int] = Field(description="Under every filter but `health`")


class Choices(BaseModel):
    projects: list[str]
    groups: list[str]
    owners: list[str]
    tags: list[str]
    config: list[str] = Field(description="The keys that they have, the commonest first")
    differing: list[str] = Field(
        description=f"Those in which they differ, judged on {survey.SAMPLED_RUNS} of them"
    )
    metrics: list[str]
    defaults: list[str] = Field(description="The columns that tell most about these runs")
    unknown: list[str] = Field(description="Keys in `q` that no run has")


class ChoicesQuery(RunFilter):
    quick: bool = Field(False, description="May leave out keys and metrics that few of many runs have")


class GroupsQuery(Sorted):
    by: list[FieldName] = Field(min_length=1, max_length=8, description="`config:KEY`, or such as `group`")
    column: Columns = Field([])


class SpreadReply(BaseModel):
    count: int = Field(description="Of the runs with a finite value")
    mean: float
    deviation: float | None
    min: float
    max: float


class GroupReply(BaseModel):
    values: list[float | str | None]
    count: int
    health: dict[Standing, int]
    columns: dict[str, SpreadReply | None]


class Groups(BaseModel):
    groups: list[GroupReply] = Field(description=f"The first {MAX_PAGE:,}")
    count: int


class ValuesQuery(RunFilter):
    column: Columns = Field(min_length=1)


class Values(BaseModel):
    rows: list[list[float | str | None]]


class TableExportQuery(Sorted):
    column: Columns = Field([])


@router.get("/counts")
def count_runs(query: Annotated[RunFilter, Query()], app: App) -> Counts:
    wanted = query.listing()
    with app.indexer.read(wanted) as reader:
        counted = survey.counts(reader, wanted)
    health: Counter[str] = Counter()
    statuses: Counter[str] = Counter()
    for (standing, status), count in counted.items():
        health[standing] += count
        statuses[status] += count if wanted.health in (None, standing) else 0
    by_health = {standing: health[standing] for standing in get_args(Standing)}
    return Counts(matching=statuses.total(), running=statuses["running"], health=by_health)


@router.get("/choices")
def list_choices(query: Annotated[ChoicesQuery, Query()], app: App) -> Choices:
    """What these runs can be filtered by, and which columns they have."""
    wanted = query.listing()
    with app.indexer.read(wanted, configs=True, names=True) as reader:
        columns = survey.columns(reader, wanted, only_sampled=query.quick)
        return Choices(
            **survey.choices(reader, wanted),
            **{**columns._asdict(), "defaults": list(map(str, columns.defaults))},
            unknown=search.unknown_keys(reader, wanted.search),
        )


@router.get("/groups", response_model=Groups)
def group_runs(query: Annotated[GroupsQuery, Query()], app: App) -> Response:
    """A row for each combination of the values of `by`. `sort` is `count`, or one of `by` or `column`."""
    wanted = query.model_copy(update={"sort": ""}).listing()
    by = [fields.own_or_indexed(text, "by") for text in query.by]
    columns = [fields.Field.required(text, "column") for text in query.column]
    with app.indexer.read(wanted, configs=True, columns=columns) as reader:
        found = groups.of_runs(reader, wanted, by, columns, query.sort)
    return StrictJSON({"groups": [group.described() for group in found[:MAX_PAGE]], "count": len(found)})


@router.get("/values", response_model=Values)
def list_values(query: Annotated[ValuesQuery, Query()], app: App) -> Response:
    """A row for every run that matches, newest first, with only its value in each `column`."""
    wanted = query.listing()
    columns = [fields.own_or_indexed(text, "column") for text in query.column]
    with app.indexer.read(wanted, configs=True, columns=columns) as reader:
        return StrictJSON({"rows": survey.values(reader, wanted, columns)})


@router.get("/export", response_class=StreamingResponse, responses={200: {"content": {"text/csv": {}}}})
def export_table(query: Annotated[TableExportQuery, Query()], app: App) -> StreamingResponse:
    """Every run that matches, as CSV."""
    wanted = query.listing()
    columns = [fields.Field.required(text, "column") for text in query.column]
    # Before the reply begins, so that a failure has a status.
    first = page_of_runs(app, wanted, columns, MAX_PAGE, None)

    def pages() -> Iterator[str]:
        rows, cursor = first
        yield csv_text([[*_EXPORTED, *map(str, columns)], *(_cells(row, columns) for row in rows)])
        while cursor:
            rows, cursor = page_of_runs(app, wanted, columns, MAX_PAGE, cursor)
            yield csv_text([_cells(row, columns) for row in rows])

    headers = {"Content-Disposition": 'attachment; filename="runs.csv"'}
    return StreamingResponse(pages(), media_type="text/csv", headers=headers)


def _cells(row: dict[str, Any], columns: list[fields.Field]) -> list[Any]:
    own = {
        **row,
        "health": "unjudged" if row["health"] == "ok" and not row["judged"] else row["health"],
        "created": datetime.fromtimestamp(row["created"], timezone.utc).isoformat(timespec="seconds"),
        "tags": row["tags"] or None,
    }
    config = flat(row["config"])
    chosen = (
        config.get(name) if kind == "config" else row["summary"].get(name, {}).get(_STATISTIC[kind])
        for kind, name in columns
    )
    return [
        "" if value is None else inert(as_text(value)) for value in chain(map(own.get, _EXPORTED), chosen)
    ]
