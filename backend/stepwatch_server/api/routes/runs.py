"""Runs: listing, describing, editing and deleting them."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import AfterValidator, BaseModel, Field

from stepwatch.limits import MAX_TAGS
from stepwatch_server.api.fields import Body, Name, RunId, SenderBody, Step, Text, Tree
from stepwatch_server.api.replies import TrustedJSON
from stepwatch_server.api.services import App, Services
from stepwatch_server.detect.finding import Severity
from stepwatch_server.detect.roles import ROLES
from stepwatch_server.ingest import pace
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.store import alerts, runs
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.runs import Listed, Source, Status

router = APIRouter(tags=["Runs"])

Health = Literal["critical", "warning", "ok"]
_HEALTH_ORDER = {"critical": 0, "warning": 1, "ok": 2}


def _known_role(role: str) -> str:
    if role != "none" and role not in ROLES:
        raise ValueError(f"unknown role; use none or one of {', '.join(ROLES)}")
    return role


class _Description(Body):
    name: Name | None = None
    project: Name | None = None
    tags: list[Name] | None = Field(None, max_length=MAX_TAGS)
    notes: Text | None = None
    roles: dict[Name, Annotated[str, AfterValidator(_known_role)]] | None = Field(
        None, description="Metric names to roles. PUT adds to the overrides, and PATCH replaces them"
    )


class RunReport(_Description, SenderBody):
    config: Tree | None = Field(None, description="Merged into the run's by top-level key")
    environment: Tree | None = Field(None, description="Such as `host` and `git_commit`; merged likewise")
    status: Status | None = None
    status_reason: Text | None = None
    total_steps: Step | None = None
    source: Source | None = Field(None, description="Runs from `import` and `demo` notify nobody")


class RunPatch(_Description):
    archived: bool | None = None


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
    config: dict[str, Any]
    tags: list[str]
    notes: str
    status: Status
    status_reason: str | None
    health: Health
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
    return _described(app, run_id)


@router.put("/runs/{run_id}", response_model=RunReply)
def report_run(run_id: RunId, body: RunReport, app: App) -> Response:
    """Create the run, or update the fields that are given."""
    own = {"status", "status_reason", *SenderBody.model_fields}
    edit = Edit(**body.model_dump(exclude=own, exclude_none=True), rank=body.rank or 0)
    app.ingest.report(run_id, edit, body.sender(), body.status, body.status_reason).result()
    return _described(app, run_id)


@router.patch("/runs/{run_id}", response_model=RunReply)
def edit_run(run_id: RunId, body: RunPatch, app: App) -> Response:
    """Rename, tag, note or archive a run, or set its role overrides."""
    edit = Edit(**body.model_dump(exclude_none=True), replace_roles=body.roles is not None)
    app.ingest.edit(run_id, edit).result()
    return _described(app, run_id)


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(run_id: RunId, app: App) -> None:
    """Delete the run with its points and alerts, for good."""
    app.db.write(lambda tx: runs.remove(tx, runs.lock(tx, run_id)), run_id=run_id)


def _described(app: Services, run_id: str) -> Response:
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
        "config": item.config,
        "tags": item.tags,
        "notes": item.notes,
        "host": item.host,
        "pace": pace.of_run(item.run).steps_per_second,
        "health": worst.severity if worst else "ok",
        "worst_alert": {name: getattr(worst, name) for name in _FROM_ALERT} if worst else None,
    }
