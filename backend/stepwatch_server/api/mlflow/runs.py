"""Starting, feeding, ending and reading back a run."""

import uuid
from asyncio import wrap_future
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import Query
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from stepwatch_server.api.access import Caller
from stepwatch_server.api.fields import Name
from stepwatch_server.api.mlflow import inference, translation
from stepwatch_server.api.mlflow.experiments import project_of
from stepwatch_server.api.mlflow.protocol import AnyText, LoggedMetric, OnRun, Pair, new_router
from stepwatch_server.api.replies import StrictJSON
from stepwatch_server.api.services import App, Services
from stepwatch_server.errors import Gone
from stepwatch_server.ingest.attempts import Sender
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.ingest.status import StatusReport
from stepwatch_server.store import deletions, experiments, runs, series
from stepwatch_server.store.points import catalog
from stepwatch_server.store.points.columns import Points
from stepwatch_server.store.transaction import Reader

router = new_router()

_HISTORY_PAGE = 25_000


class NewRun(BaseModel):
    experiment_id: Name = experiments.DEFAULT_ID
    run_name: AnyText | None = None
    tags: list[Pair] = []


class RunUpdate(OnRun):
    status: Literal["SCHEDULED", "RUNNING", "FINISHED", "FAILED", "KILLED"] | None = None
    run_name: AnyText | None = None


class LogBatch(OnRun):
    metrics: list[LoggedMetric] = Field(default_factory=list)
    params: list[Pair] = Field(default_factory=list)
    tags: list[Pair] = Field(default_factory=list)


class RunMetric(OnRun, LoggedMetric):
    pass


class RunPair(OnRun, Pair):
    pass


class HistoryQuery(OnRun):
    metric_key: Name
    page_token: Annotated[int, Field(ge=0)] | Literal[""] = ""


@router.post("/mlflow/runs/log-batch")
async def log_batch(body: LogBatch, app: App) -> Any:
    if body.params or body.tags:
        await run_in_threadpool(
            lambda: _report(app, body.run_id, translation.edit_of(body.params, body.tags))
        )
    return await _add_metrics(app, body.run_id, body.metrics)


@router.post("/mlflow/runs/log-metric")
async def log_metric(body: RunMetric, app: App) -> Any:
    return await _add_metrics(app, body.run_id, [body])


@router.post("/mlflow/runs/log-parameter")
def log_parameter(body: RunPair, app: App) -> Any:
    return _report(app, body.run_id, translation.edit_of(params=[body]))


@router.post("/mlflow/runs/set-tag")
def set_tag(body: RunPair, app: App) -> Any:
    return _report(app, body.run_id, translation.edit_of(tags=[body]))


@router.post("/mlflow/runs/delete-tag")
def delete_tag(body: RunPair, app: App) -> Any:
    return _report(app, body.run_id, Edit(labels={body.key: None}))


@router.post("/mlflow/runs/create")
def create_run(body: NewRun, app: App) -> Any:
    tags = [*body.tags, Pair(key=translation.EXPERIMENT_ID, value=body.experiment_id)]
    edit = translation.edit_of(tags=tags, name=body.run_name)
    run_id = uuid.uuid4().hex
    _report(app, run_id, replace(edit, project=project_of(app, body.experiment_id)))
    return {"run": _described(app, run_id)}


@router.post("/mlflow/runs/update")
def update_run(body: RunUpdate, app: App) -> Any:
    # This is how `start_run(run_id=...)` arrives. Steps that it logs again supersede the old ones.
    sender = Sender(launch=f"mlflow-{uuid.uuid4().hex[:12]}") if body.status == "RUNNING" else Sender()
    edit = translation.edit_of(name=body.run_name)
    told = StatusReport(translation.STATUS_OF[body.status]) if body.status else None
    if body.status == "FINISHED":
        with app.db.read() as reader:
            finish = inference.finish_of(reader, body.run_id)
        edit = replace(edit, total_steps=finish.total_steps)
        told = StatusReport("finished", is_deliberate=finish.is_deliberate)
    with suppress(Gone):
        app.ingest.report(body.run_id, edit, sender, told).result()
    return {"run_info": _described(app, body.run_id)["info"]}


@router.get("/mlflow/runs/get")
def get_run(query: Annotated[OnRun, Query()], app: App, caller: Caller) -> Any:
    return StrictJSON({"run": _described(app, query.run_id, with_metrics=caller.scope != "ingest")})


@router.get("/mlflow/metrics/get-history")
def get_history(query: Annotated[HistoryQuery, Query()], app: App, caller: Caller) -> Any:
    if caller.scope == "ingest":
        return {}
    with app.db.read() as reader:
        if _was_deleted(reader, query.run_id):
            return {}
        [found] = series.query(reader, runs.get(reader, query.run_id), [query.metric_key])
    start = min(query.page_token or 0, found.count)
    end = start + _HISTORY_PAGE
    more = {"next_page_token": str(end)} if end < found.count else {}
    return StrictJSON({"metrics": _metrics(found.metric, found.points[start:end]), **more})


def _report(app: Services, run_id: str, edit: Edit) -> dict[str, Any]:
    app.ingest.report(run_id, edit).result()
    return {}


async def _add_metrics(app: Services, run_id: str, metrics: list[LoggedMetric]) -> dict[str, Any]:
    """Holds no thread while it waits: each client sends from ten at once."""
    if any(metric.model_id for metric in metrics):
        metrics = await run_in_threadpool(_without_echoes, app, run_id, metrics)
    if any(metric.key == inference.EPOCH for metric in metrics):
        await run_in_threadpool(_notice_resume, app, run_id, metrics)
    if metrics:
        await wrap_future(app.ingest.add_batch(run_id, translation.batch_of(metrics)))
    return {}


def _notice_resume(app: Services, run_id: str, metrics: list[LoggedMetric]) -> None:
    with app.db.read() as reader:
        launch = inference.resumed_launch(reader, run_id, metrics)
    if launch:
        app.ingest.report(run_id, translation.edit_of(), Sender(launch)).result()


def _without_echoes(app: Services, run_id: str, metrics: list[LoggedMetric]) -> list[LoggedMetric]:
    """`log_model` reads old points and logs them again for the model. After a resume that is no rewind."""
    steps = [metric.step for metric in metrics if metric.model_id]
    with app.db.read() as reader:
        run = runs.find(reader, run_id)
        names = list({metric.key for metric in metrics})
        found = series.query(reader, run, names, series.Selection(min(steps), max(steps))) if run else []
    stored = {
        (point["key"], point["step"], point["timestamp"], point["value"].hex())
        for one in found
        for point in _metrics(one.metric, one.points)
    }
    return [m for m in metrics if (m.key, m.step, m.timestamp, m.value.hex()) not in stored]


def _described(app: Services, run_id: str, with_metrics: bool = False) -> dict[str, Any]:
    with app.db.read() as reader:
        if _was_deleted(reader, run_id):
            return translation.deleted_run(run_id)
        run = runs.get(reader, run_id)
        names = list(catalog.by_name(catalog.of_run(reader, run))) if with_metrics else []
        last = inference.last_points(reader, run, names)
        latest = [point for name, points in last.items() for point in _metrics(name, points)]
        return translation.run_of(run, runs.details(reader, run), latest)


def _was_deleted(reader: Reader, run_id: str) -> bool:
    """While it was live. Its client reads it back before it logs a model, and must not meet an error."""
    return deletions.covers(reader, run_id, None) and runs.find(reader, run_id) is None


def _metrics(key: str, points: Points) -> list[dict[str, Any]]:
    columns = zip(points.values.tolist(), points.millis.tolist(), points.steps.tolist(), strict=True)
    return [
        {"key": key, "value": value, "timestamp": millis, "step": step} for value, millis, step in columns
    ]
