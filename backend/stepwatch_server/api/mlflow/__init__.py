"""MLflow's tracking protocol: enough that unchanged code can point MLFLOW_TRACKING_URI at Stepwatch.

MLflow's client raises into the training loop at any refusal, so these routes refuse as little as they can.
"""

from fastapi import FastAPI, Request, Response

from stepwatch_server.api.mlflow import artifacts, experiments, runs, search
from stepwatch_server.api.mlflow.protocol import failure

_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]


def install(app: FastAPI) -> None:
    for module in (runs, experiments, search, artifacts):
        app.include_router(module.router, prefix="/api/2.0", include_in_schema=False)
    for root in ("/api/2.0/mlflow", "/api/3.0/mlflow", "/api/2.0/mlflow-artifacts"):
        app.add_route(f"{root}/{{rest:path}}", _unsupported, _METHODS, include_in_schema=False)


async def _unsupported(request: Request) -> Response:
    return failure(
        404,
        "ENDPOINT_NOT_FOUND",
        f"Stepwatch does not support {request.method} {request.scope['path'][:200]}. "
        "It keeps MLflow's metrics, params, tags and status, and no artifacts, models or traces.",
    )
