"""Reading runs: the list, and one run's description."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from stepwatch.wire import StopCause
from stepwatch_server.api.fields import Number, RunId, Text
from stepwatch_server.api.replies import TrustedJSON, strict
from stepwatch_server.api.run_queries import MAX_PAGE, Columns, Sorted
from stepwatch_server.api.services import App, Services
from stepwatch_server.detect.finding import Severity
from stepwatch_server.ingest import pace
from stepwatch_server.store import alerts, runs
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.runs import Run, Source, Status
from stepwatch_server.store.table import fields, listing, summaries
from stepwatch_server.store.table.descriptions import picked
from stepwatch_server.store.table.listing import Listing, Shown
from stepwatch_server.store.table.summaries import Summary
from stepwatch_server.store.transaction import Reader

router = APIRouter(tags=["Runs"])

Health = Literal["critical", "warning", "ok"]


class WorstAlert(BaseModel):
    id: int
    rule: str
    severity: Severity
    title: str
    message: str
    step: int
    onset_step: int


class MetricSummary(BaseModel):
    last: Number = Field(description="The value at the highest step")
    min: float | None = Field(description="Of the finite values, like `max`")
    max: float | None
    count: int


class RunSummary(BaseModel):
    id: str
    name: str
    project: str
    group: str | None
    owner: str | None
    config: dict[str, Any]
    summary: dict[str, MetricSummary]
    tags: list[str]
    notes: str
    status: Status
    status_reason: str | None
    stop_cause: StopCause | None
    exit_code: int | None
    health: Health
    judged: bool = Field(description="False if the rules can only check that its metrics are finite")
    worst_alert: WorstAlert | None
    source: Source
    archived: bool
    created: float
    last_seen: float
    ended: float | None
    step: int | None
    total_steps: int | None
    pace: float | None = Field(description="Steps per second")
    host: str | None


class RunReply(RunSummary):
    environment: dict[str, Any]
    role_overrides: dict[str, str]


class RunList(BaseModel):
    runs: list[RunSummary]
    next: str | None = Field(description="The `cursor` of the next page, if there is one")


class ListQuery(Sorted):
    limit: int | None = Field(None, ge=1, le=MAX_PAGE, description="By default, every run")
    cursor: Text | None = None
    column: Columns = Field(
        [], description="With this or `limit`, `config` and `summary` hold only what this and `sort` name"
    )


_FROM_RUN = [name for name in RunSummary.model_fields if name in Run.__dataclass_fields__]
_FROM_ALERT = list(WorstAlert.model_fields)


@router.get("/runs", response_model=RunList)
def list_runs(query: Annotated[ListQuery, Query()], app: App) -> Response:
    """By default the worst health first, then live runs, then the newest."""
    wanted = query.listing()
    columns = [fields.Field.required(text, "column") for text in query.column]
    if not query.limit and not columns:
        columns = [fields.Field("config", "*"), fields.Field("metric", "*")]
    if isinstance(wanted.sorted_by, fields.Field):
        columns.append(wanted.sorted_by)
    rows, following = page_of_runs(app, wanted, columns, query.limit, query.cursor)
    return TrustedJSON({"runs": rows, "next": following})


@router.get("/runs/{run_id}", response_model=RunReply)
def get_run(run_id: RunId, app: App) -> Response:
    return described(app, run_id)


def described(app: Services, run_id: str, with_summary: bool = True) -> Response:
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        details = runs.details(reader, run)
        firing = alerts.firing(reader, [run.pk]).get(run.pk, ())
        summary = summaries.current(reader, [run.pk])[run.pk] if with_summary else {}
    row = _row(run, Shown(details.host, details.tags, details.notes, details.config), firing, summary)
    return TrustedJSON({**row, "environment": details.environment, "role_overrides": details.roles})


def page_of_runs(
    app: Services, wanted: Listing, columns: Sequence[fields.Field], limit: int | None, cursor: str | None
) -> tuple[list[dict[str, Any]], str | None]:
    """The rows, with the config keys and metrics in `columns`, and the next page's cursor."""
    keys = {column.name for column in columns if column.kind == "config"}
    metrics = {column.name for column in columns if column.kind != "config"}
    with app.indexer.read(wanted) as reader:
        found, following = listing.page(reader, wanted, limit, cursor)
        pks = [run.pk for run in found]
        shown = listing.shown(reader, pks, with_config=bool(keys))
        firing = alerts.firing(reader, pks)
        summary = _summaries(app, reader, wanted, pks, None if "*" in metrics else metrics) if metrics else {}
    rows = [_row(run, shown[run.pk], firing.get(run.pk, ()), summary.get(run.pk, {})) for run in found]
    if "*" not in keys:
        for row in rows:
            row["config"] = picked(row["config"], keys)
    return rows, following


def _summaries(
    app: Services, reader: Reader, wanted: Listing, run_pks: list[int], metrics: set[str] | None
) -> dict[int, dict[str, Summary]]:
    """What is shown must be what was sorted and filtered by, though a batch may have come since."""
    ranked = summaries.stored(reader, run_pks, metrics, listing.metrics_read(reader, wanted))
    if metrics is None:
        current = summaries.current(reader, run_pks)
    else:
        others = metrics.difference(*ranked.values())
        current = app.indexer.current(reader, run_pks, others) if others else {}
    return {pk: current.get(pk, {}) | ranked[pk] for pk in run_pks}


def _row(run: Run, shown: Shown, firing: Sequence[Alert], summary: Mapping[str, Summary]) -> dict[str, Any]:
    worst = firing[0] if firing and firing[0].severity != "info" else None
    return {
        **{name: getattr(run, name) for name in _FROM_RUN},
        **shown._asdict(),
        "group": run.group_name,
        "summary": {
            name: {"last": strict(one.last), "min": one.least, "max": one.greatest, "count": one.size}
            for name, one in summary.items()
        },
        "pace": pace.of_run(run).steps_per_second,
        "health": worst.severity if worst else "ok",
        "worst_alert": {name: getattr(worst, name) for name in _FROM_ALERT} if worst else None,
    }
