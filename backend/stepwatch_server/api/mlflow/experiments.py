"""Experiments, which are Stepwatch's projects."""

from typing import Any

from pydantic import BaseModel

from stepwatch_server.api.fields import Name
from stepwatch_server.api.mlflow.protocol import new_router
from stepwatch_server.api.services import App, Services
from stepwatch_server.errors import InvalidInput, NotFound
from stepwatch_server.store import experiments

router = new_router()


class NewExperiment(BaseModel):
    name: Name


class ExperimentSearch(BaseModel):
    filter: str = ""


def project_of(app: Services, experiment_id: str) -> str:
    """An id from another server, left in a job's script, gets a project named after it."""
    with app.db.read() as reader:
        return experiments.project_of(reader, experiment_id) or f"experiment {experiment_id[:64]}"


@router.post("/mlflow/experiments/create")
def create_experiment(body: NewExperiment, app: App) -> Any:
    return {"experiment_id": app.db.write(lambda tx: experiments.add(tx, body.name))}


@router.get("/mlflow/experiments/get")
def get_experiment(experiment_id: Name, app: App) -> Any:
    return {"experiment": _described(experiment_id, project_of(app, experiment_id))}


@router.get("/mlflow/experiments/get-by-name")
def get_experiment_by_name(experiment_name: Name, app: App) -> Any:
    experiment_id = experiments.id_of(experiment_name)
    if project_of(app, experiment_id) != experiment_name:
        raise NotFound(f"there is no experiment {experiment_name!r}")
    return {"experiment": _described(experiment_id, experiment_name)}


@router.post("/mlflow/experiments/search")
def search_experiments(body: ExperimentSearch, app: App) -> Any:
    if body.filter.strip():
        raise InvalidInput("filter: Stepwatch lists experiments, but does not filter them")
    with app.db.read() as reader:
        return {"experiments": [_described(*known) for known in experiments.listed(reader).items()]}


def _described(experiment_id: str, project: str) -> dict[str, str]:
    return {
        "experiment_id": experiment_id,
        "name": project,
        "artifact_location": "mlflow-artifacts:/",
        "lifecycle_stage": "active",
    }
