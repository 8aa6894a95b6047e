"""Artifacts, models and datasets: taken and thrown away, since a refusal would end the training.

The run's timeline says so.
"""

import time
from contextlib import suppress
from typing import Any, Literal

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from stepwatch_server.api.fields import Name, RunId
from stepwatch_server.api.mlflow.protocol import new_router
from stepwatch_server.api.mlflow.translation import artifact_uri
from stepwatch_server.api.services import App, Services
from stepwatch_server.errors import Busy, Unavailable
from stepwatch_server.store import events, runs
from stepwatch_server.store.events import Event
from stepwatch_server.store.transaction import Transaction

router = new_router()

_NOT_KEPT = "MLflow artifacts and models are discarded: Stepwatch stores none"
# A model's id holds its run's, so that nothing about models need be stored.
_MODEL_PREFIX = "m-"


class NewModel(BaseModel):
    source_run_id: RunId | Literal[""] = ""


class Registration(BaseModel):
    name: Name


@router.put("/mlflow-artifacts/artifacts/{run_id}/{path:path}")
async def discard_artifact(run_id: RunId, request: Request, app: App) -> Any:
    with suppress(ClientDisconnect):
        async for _ in request.stream():
            pass
    await run_in_threadpool(_note_on_timeline, app, run_id)
    return {}


@router.post("/mlflow/logged-models")
def create_model(body: NewModel) -> Any:
    return _placeholder(_MODEL_PREFIX + (body.source_run_id or "none"))


@router.api_route("/mlflow/logged-models/{model_id}", methods=["GET", "PATCH"])
def get_or_finalize_model(model_id: Name) -> Any:
    return _placeholder(model_id)


@router.post("/mlflow/model-versions/create")
def register_model(body: Registration) -> Any:
    return {"model_version": {"name": body.name, "version": "0", "status": "READY"}}


@router.get("/mlflow-artifacts/artifacts")
@router.get("/mlflow/artifacts/list")
@router.post("/mlflow/experiments/set-experiment-tag")
@router.post("/mlflow/logged-models/{model_id}/params")
@router.patch("/mlflow/logged-models/{model_id}/tags")
@router.post("/mlflow/registered-models/create")
@router.post("/mlflow/runs/log-inputs")
@router.post("/mlflow/runs/log-model")
@router.post("/mlflow/runs/outputs")
async def nothing() -> Any:
    return {}


def _placeholder(model_id: str) -> dict[str, Any]:
    run_id = model_id.removeprefix(_MODEL_PREFIX)
    info = {"model_id": model_id, "source_run_id": run_id, "artifact_uri": f"{artifact_uri(run_id)}/model"}
    return {"model": {"info": {**info, "name": "discarded", "status": "LOGGED_MODEL_READY"}}}


def _note_on_timeline(app: Services, run_id: str) -> None:
    def note(tx: Transaction) -> None:
        if run := runs.try_lock(tx, run_id):
            events.add(
                tx, run, Event("mlflow-artifacts", None, "annotation", run.step, time.time(), _NOT_KEPT, None)
            )

    with suppress(Busy, Unavailable):
        app.db.write(note, run_id=run_id)
