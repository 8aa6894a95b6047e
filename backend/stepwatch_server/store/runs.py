"""Runs, their details and their attempts."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, and_, bindparam, delete, or_, select, update

from stepwatch.wire import StopCause
from stepwatch_server.errors import NotFound
from stepwatch_server.store.prepared import Prepared
from stepwatch_server.store.schema.runs import attempts, run_details, runs
from stepwatch_server.store.transaction import Reader, Transaction

Status = Literal["running", "finished", "failed", "stopped", "lost"]
Source = Literal["client", "rest", "import", "watch", "mlflow", "wandb", "demo"]

DEFAULT_PROJECT = "default"
QUIET_SOURCES = ("import", "demo")  # their runs notify nobody


@dataclass(slots=True)
class Run:
    """A row of `runs`, in the table's order."""

    pk: int
    id: str
    name: str
    project: str
    source: Source
    status: Status
    status_reason: str | None
    archived: bool
    created: float
    ended: float | None
    last_seen: float
    sends_heartbeats: bool
    step: int | None
    total_steps: int | None
    pace: bytes | None
    point_count: int
    last_batch: int
    sealed_batch: int
    journal_points: int
    generation: int
    replay_due: bool
    group_name: str | None
    owner: str | None
    judged: bool
    news_from: int | None
    stop_cause: StopCause | None
    exit_code: int | None
    rivals: bytes | None
    awaited: bool

    @property
    def has_ended(self) -> bool:
        return self.status not in ("running", "lost")


@dataclass(slots=True)
class Details:
    host: str | None
    tags: list[str]
    config: dict[str, Any]
    roles: dict[str, str]
    environment: dict[str, Any]
    notes: str
    pinned: list[str]


class Listed(NamedTuple):
    """A run with the details that lists show."""

    run: Run
    host: str | None
    tags: list[str]
    config: dict[str, Any]
    notes: str


@dataclass(slots=True)
class Attempt:
    """One launch of a run. The schema explains the fields."""

    pk: int
    launch: str
    started: float
    source: Source | None = None
    clock_offset: float | None = None
    ending: Status | None = None
    outlived_pk: int | None = None
    outlived_from: int | None = None
    resumed_from: int | None = None


_BY_ID = select(runs).where(runs.c.id == bindparam("run_id"))
_LOCK_BY_ID = Prepared(_BY_ID.with_for_update(key_share=True))
_UPDATE = Prepared(update(runs).where(runs.c.pk == bindparam("run_pk")))
_DETAILS = select(*(run_details.c[field.name] for field in fields(Details))).where(
    run_details.c.run_pk == bindparam("run_pk")
)
_ATTEMPTS = (
    select(*(attempts.c[field.name] for field in fields(Attempt)))
    .where(attempts.c.run_pk == bindparam("run_pk"))
    .order_by(attempts.c.started, attempts.c.pk)
)


def find(reader: Reader, run_id: str) -> Run | None:
    row = reader.execute(_BY_ID, {"run_id": run_id}).first()
    return Run(*row) if row else None


def get(reader: Reader, run_id: str) -> Run:
    return _required(find(reader, run_id), run_id)


def try_lock(tx: Transaction, run_id: str) -> Run | None:
    rows = _LOCK_BY_ID.run(tx.connection, {"run_id": run_id})
    return Run(*rows[0]) if rows else None


def lock(tx: Transaction, run_id: str) -> Run:
    """The run, held against other replicas until the commit. Whatever writes to a run starts here."""
    return _required(try_lock(tx, run_id), run_id)


def lock_or_create(tx: Transaction, run_id: str, now: float) -> Run:
    if run := try_lock(tx, run_id):
        return run
    counters = ("point_count", "last_batch", "sealed_batch", "journal_points", "generation")
    new = tx.insert(runs).values(
        id=run_id,
        name=run_id,
        project=DEFAULT_PROJECT,
        source="rest",
        status="running",
        archived=False,
        created=now,
        last_seen=now,
        sends_heartbeats=False,
        replay_due=False,
        judged=False,
        **dict.fromkeys(counters, 0),
    )
    # Another replica may be creating it at this moment.
    if pk := tx.execute(new.on_conflict_do_nothing().returning(runs.c.pk)).scalar():
        blank = {"tags": [], "config": {}, "roles": {}, "environment": {}, "notes": "", "pinned": []}
        tx.execute(run_details.insert(), {"run_pk": pk, **blank})
        tx.announce("run", run_id)
    return lock(tx, run_id)


def _required(run: Run | None, run_id: str) -> Run:
    if run is None:
        raise NotFound(f"there is no run {run_id!r}")
    return run


def change(tx: Transaction, run: Run, **values: object) -> None:
    """Set fields, in the database and on `run`."""
    _UPDATE.run(tx.connection, {"run_pk": run.pk, **values})
    for name, value in values.items():
        setattr(run, name, value)


def remove(tx: Transaction, run: Run) -> None:
    tx.execute(delete(runs).where(runs.c.pk == run.pk))
    tx.announce("deleted", run.id)


def details(reader: Reader, run: Run) -> Details:
    return Details(*reader.execute(_DETAILS, {"run_pk": run.pk}).one())


def change_details(tx: Transaction, run: Run, **values: object) -> None:
    tx.execute(update(run_details).where(run_details.c.run_pk == run.pk).values(values))


def listed(
    reader: Reader, project: str | None = None, archived: bool | None = None, ids: Collection[str] = ()
) -> list[Listed]:
    extra = [run_details.c[name] for name in Listed._fields[1:]]
    query = select(runs, *extra).join(run_details)
    if project is not None:
        query = query.where(runs.c.project == project)
    if archived is not None:
        query = query.where(runs.c.archived == archived)
    if ids:
        query = query.where(runs.c.id.in_(ids))
    width = len(runs.c)
    return [Listed(Run(*row[:width]), *row[width:]) for row in reader.execute(query)]


def running_or_awaited(reader: Reader) -> list[Run]:
    return _where(reader, or_(runs.c.status == "running", runs.c.awaited))


def due_for_replay(reader: Reader) -> list[Run]:
    return _where(reader, runs.c.replay_due)


def due_for_sealing(reader: Reader, batches: int, points: int, idle_since: float) -> list[Run]:
    """Runs whose journal is this long, or has stopped growing. A replay seals its run itself."""
    ripe = or_(
        runs.c.last_batch - runs.c.sealed_batch >= batches,
        runs.c.journal_points >= points,
        runs.c.last_seen < idle_since,
        runs.c.status != "running",
    )
    return _where(reader, and_(runs.c.journal_points > 0, ripe, ~runs.c.replay_due))


def _where(reader: Reader, condition: ColumnElement[bool]) -> list[Run]:
    return [Run(*row) for row in reader.execute(select(runs).where(condition))]


def attempts_of(reader: Reader, run: Run) -> list[Attempt]:
    """Oldest first, by start time and not by arrival: an old spool can be synced late."""
    return [Attempt(*row) for row in reader.execute(_ATTEMPTS, {"run_pk": run.pk})]


def add_attempt(
    tx: Transaction, run: Run, launch: str, started: float, source: Source | None = None
) -> Attempt:
    new = attempts.insert().values(run_pk=run.pk, launch=launch, started=started, source=source)
    return Attempt(tx.execute(new.returning(attempts.c.pk)).scalar_one(), launch, started, source)


def change_attempt(tx: Transaction, attempt: Attempt, **values: object) -> None:
    """Set fields, in the database and on `attempt`."""
    _write(tx, attempt, **values)
    for name, value in values.items():
        setattr(attempt, name, value)


def output_of(reader: Reader, attempt_pks: Collection[int]) -> dict[int, str]:
    """The last of what each attempt's program printed, for those that reported it."""
    query = select(attempts.c.pk, attempts.c.output).where(attempts.c.pk.in_(attempt_pks))
    return {pk: output for pk, output in reader.execute(query) if output}


def set_output(tx: Transaction, attempt: Attempt, output: str) -> None:
    _write(tx, attempt, output=output)


def deferred_of(reader: Reader, attempt: Attempt) -> bytes | None:
    return reader.execute(select(attempts.c.deferred).where(attempts.c.pk == attempt.pk)).scalar()


def set_deferred(tx: Transaction, attempt: Attempt, description: bytes | None) -> None:
    _write(tx, attempt, deferred=description)


def _write(tx: Transaction, attempt: Attempt, **values: object) -> None:
    tx.execute(update(attempts).where(attempts.c.pk == attempt.pk).values(values))
