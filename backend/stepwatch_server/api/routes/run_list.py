"""Reading runs: the list, and one run's description."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from stepwatch.wire import StopCause
from stepwatch_server.api.fields import Name, RunId
from stepwatch_server.api.replies import TrustedJSON
from stepwatch_server.api.services import App, Services
from stepwatch_server.detect.finding import Severity
from stepwatch_server.ingest import pace
from stepwatch_server.store import alerts, runs
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.runs import Listed, Source, Status

router = APIRouter(tags=["Runs"])

Health = Literal["critical", "warning", "ok"]
_HEALTH_ORDER = {"critical": 0, "warning": 1, "ok": 2}


class WorstAlert(BaseModel):
    id: int
    rule: str
    severity: Severity
    title: str
    message: str
    step: int
    onset_step: int


class RunSummary(BaseModel):
    id: str
    name: str
    project: str
    group: str | None
    owner: str | None
    config: dict[str, Any]
    tags: list[str]
    notes: str
    status: Status
    status_reason: str | None
    stop_cause: StopCause | None
    exit_code: int | None
    health: Health
    judged: bool = Field(
        description="False if the rules can only check that its metrics are finite"
    )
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


_FROM_RUN = [name for name in RunSummary.model_fields if name in runs.Run.__dataclass_fields__]
_FROM_ALERT = list(WorstAlert.model_fields)


@router.get("/runs", response_model=RunList)
def list_runs(
    app: App,
    project: Name | None = None,
    archived: bool = False,
    ids: Annotated[list[RunId] | None, Query(alias="id", max_length=1000)] = None,
) -> Response:
    """Worst health first, then live runs, then the newest. Runs asked for by `id` may be archived or not."""
    with app.db.read() as reader:
        listed = runs.listed(reader, project, None if ids else archived, ids or ())
        firing = alerts.firing(reader, [item.run.pk for item in listed] if ids else None)
    summaries = [_summary(item, firing.get(item.run.pk, ())) for item in listed]
    summaries.sort(key=lambda run: (_HEALTH_ORDER[run["health"]], run["ended"] is not None, -run["created"]))
    return TrustedJSON({"runs": summaries})


@router.get("/runs/{run_id}", response_model=RunReply)
def get_run(run_id: RunId, app: App) -> Response:
    return described(app, run_id)


def described(app: Services, run_id: str) -> Response:
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        details = runs.details(reader, run)
        firing = alerts.firing(reader, [run.pk]).get(run.pk, ())
    summary = _summary(Listed(run, details.host, details.tags, details.config, details.notes), firing)
    return TrustedJSON({**summary, "environment": details.environment, "role_overrides": details.roles})


def _summary(item: Listed, firing: Sequence[Alert]) -> dict[str, Any]:
    worst = firing[0] if firing and firing[0].severity != "info" else None
    return {
        **{name: getattr(item.run, name) for name in _FROM_RUN},
        "group": item.run.group_name,
        "config": item.config,
        "tags": item.tags,
        "notes": item.notes,
        "host": item.host,
        "pace": pace.of_run(item.run).steps_per_second,
        "health": worst.severity if worst else "ok",
        "worst_alert": {name: getattr(worst, name) for name in _FROM_ALERT} if worst else None,
    }
