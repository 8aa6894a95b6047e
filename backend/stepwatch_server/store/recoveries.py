"""Roll-backs, and the wrappers that carry them out. The schema explains the fields."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Literal

from sqlalchemy import ColumnElement, select, update

from stepwatch.wire import ProgramEnding
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.recoveries import recoveries, wrappers
from stepwatch_server.store.schema.runs import runs
from stepwatch_server.store.transaction import Reader, Transaction

State = Literal[
    "stopping",  # the program has yet to end on every node
    "relaunching",
    "on_trial",  # the new attempt has yet to get past the failure
    "worked",
    "interrupted",  # the job was stopped or replaced while on trial
    "relapsed",
    "cancelled",  # the incident was taken back
    "gave_up",
    "expired",  # the job did not stop, come back or move
]
OPEN: tuple[State, ...] = ("stopping", "relaunching", "on_trial")
FAILED: tuple[State, ...] = ("gave_up", "expired")
GOOD_NEWS: tuple[State, ...] = ("worked", "interrupted")


@dataclass(slots=True, kw_only=True)
class Wrapper:
    run_pk: int
    id: str
    job: int
    attempt_pk: int
    number: int
    tries: int
    grace: float
    rules: list[str]
    ending: ProgramEnding | None = None
    found: list[str] | None = None


@dataclass(slots=True, kw_only=True)
class Recovery:
    pk: int = 0
    run_pk: int
    incident_pk: int
    job: int
    number: int
    attempt_pk: int
    request_id: str
    person: str | None
    title: str
    asked_at: float
    state: State
    reason: str | None = None
    onset_step: int | None = None
    reached_step: int | None = None
    reached_at: float | None = None
    decided_at: float | None = None
    checkpoint_step: int | None = None
    checkpoint_path: str | None = None
    resumed_pk: int | None = None
    resumed_at: float | None = None
    caught_up_at: float | None = None


def wrappers_of(reader: Reader, run: Run) -> list[Wrapper]:
    return [
        Wrapper(**row._mapping) for row in reader.execute(select(wrappers).where(wrappers.c.run_pk == run.pk))
    ]


def save_wrapper(tx: Transaction, wrapper: Wrapper) -> None:
    values = asdict(wrapper)
    tx.execute(
        tx.insert(wrappers).values(values).on_conflict_do_update(index_elements=["run_pk", "id"], set_=values)
    )


def add(tx: Transaction, run: Run, recovery: Recovery) -> None:
    values = {name: value for name, value in asdict(recovery).items() if name != "pk"}
    recovery.pk = tx.execute(recoveries.insert().values(values).returning(recoveries.c.pk)).scalar_one()
    tx.announce("timeline", run.id)


def change(tx: Transaction, run: Run, recovery: Recovery, **values: object) -> None:
    """Set fields, in the database and on `recovery`."""
    tx.execute(update(recoveries).where(recoveries.c.pk == recovery.pk).values(values))
    for name, value in values.items():
        setattr(recovery, name, value)
    tx.announce("timeline", run.id)


def of_run(reader: Reader, run: Run) -> list[Recovery]:
    """Oldest first."""
    return _where(reader, recoveries.c.run_pk == run.pk)


def latest_by_incident(reader: Reader, incident_ids: Collection[int]) -> dict[int, Recovery]:
    return {one.incident_pk: one for one in _where(reader, recoveries.c.incident_pk.in_(incident_ids))}


def runs_recovering(reader: Reader) -> list[Run]:
    recovering = select(recoveries.c.run_pk).where(recoveries.c.state.in_(OPEN))
    return [Run(*row) for row in reader.execute(select(runs).where(runs.c.pk.in_(recovering)))]


def _where(reader: Reader, condition: ColumnElement[bool]) -> list[Recovery]:
    query = select(recoveries).where(condition).order_by(recoveries.c.pk)
    return [Recovery(**row._mapping) for row in reader.execute(query)]
