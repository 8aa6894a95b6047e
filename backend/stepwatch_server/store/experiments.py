"""MLflow's experiments. Each is a project with an id."""

import hashlib

from sqlalchemy import select

from stepwatch_server.store.runs import DEFAULT_PROJECT
from stepwatch_server.store.schema.experiments import experiments
from stepwatch_server.store.transaction import Reader, Transaction

DEFAULT_ID = "0"


def id_of(project: str) -> str:
    """A function of the name, so that ranks which create one experiment together agree on it."""
    if project == DEFAULT_PROJECT:
        return DEFAULT_ID
    return str(int.from_bytes(hashlib.sha256(project.encode()).digest()[:7], "big"))


def project_of(reader: Reader, experiment_id: str) -> str | None:
    if experiment_id == DEFAULT_ID:
        return DEFAULT_PROJECT
    return reader.execute(select(experiments.c.project).where(experiments.c.id == experiment_id)).scalar()


def add(tx: Transaction, project: str) -> str:
    """Returns the id. Adding one twice is harmless."""
    tx.execute(tx.insert(experiments).values(id=id_of(project), project=project).on_conflict_do_nothing())
    return id_of(project)


def listed(reader: Reader) -> dict[str, str]:
    """Projects by id."""
    stored = reader.execute(select(experiments).order_by(experiments.c.project))
    return {DEFAULT_ID: DEFAULT_PROJECT} | {row.id: row.project for row in stored}
