"""A run's timeline: annotations, checkpoints, requests and changes of status."""

import uuid
from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import select, update

from stepwatch_server.store import runs
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.runs import events
from stepwatch_server.store.transaction import Reader, Transaction

EventKind = Literal[
    "annotation", "checkpoint", "stop_request", "checkpoint_request", "status", "alert", "expected_change"
]
Action = Literal["stop", "checkpoint"]

REQUEST_KINDS: dict[Action, EventKind] = {"stop": "stop_request", "checkpoint": "checkpoint_request"}


class Event(NamedTuple):
    id: str
    attempt_pk: int | None
    kind: EventKind
    step: int | None
    time: float
    text: str
    author: str | None


def new_id() -> str:
    return uuid.uuid4().hex


def add(tx: Transaction, run: Run, event: Event) -> bool:
    """Does nothing, and gives False, if the run has an event with this id."""
    new = tx.insert(events).values(run_pk=run.pk, **event._asdict()).on_conflict_do_nothing()
    tx.announce("timeline", run.id)
    return tx.execute(new.returning(events.c.pk)).first() is not None


def request(
    tx: Transaction,
    run: Run,
    action: Action,
    author: str,
    reason: str,
    now: float,
    attempt_pk: int | None = None,
) -> Event:
    """Ask an attempt, by default the newest, to stop or to save a checkpoint. `run` must be locked."""
    if attempt_pk is None and (attempts := runs.attempts_of(tx, run)):
        attempt_pk = attempts[-1].pk
    event = Event(new_id(), attempt_pk, REQUEST_KINDS[action], run.step, now, reason, author)
    add(tx, run, event)
    runs.change(tx, run, generation=run.generation + 1)
    return event


def withdraw_requests(tx: Transaction, run: Run, authors: Collection[str]) -> None:
    """Trainers are no longer handed them, and the timeline keeps them as notes. `run` must be locked."""
    for action, kind in REQUEST_KINDS.items():
        theirs = update(events).where(events.c.run_pk == run.pk, events.c.author.in_(authors))
        text = f"{action} request withdrawn: " + events.c.text
        tx.execute(theirs.where(events.c.kind == kind).values(kind="status", text=text))
    tx.announce("timeline", run.id)
    runs.change(tx, run, generation=run.generation + 1)


def of_run(reader: Reader, run: Run, kinds: Collection[EventKind] = ()) -> list[Event]:
    query = select(*(events.c[name] for name in Event._fields)).where(events.c.run_pk == run.pk)
    if kinds:
        query = query.where(events.c.kind.in_(kinds))
    return [Event(*row) for row in reader.execute(query.order_by(events.c.time, events.c.pk))]
