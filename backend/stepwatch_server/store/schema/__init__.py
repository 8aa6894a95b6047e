"""The tables. Any change here needs a migration in alembic/versions."""

from stepwatch_server.store.schema import (
    access,
    alerts,
    experiments,
    media,
    points,
    recoveries,
    runs,
    table,
    wandb,
)
from stepwatch_server.store.schema.base import metadata

__all__ = [
    "access",
    "alerts",
    "experiments",
    "media",
    "metadata",
    "points",
    "recoveries",
    "runs",
    "table",
    "wandb",
]
