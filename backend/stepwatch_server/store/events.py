"""A run's timeline: annotations, checkpoints, requests and changes of status."""

import uuid
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import select, update

from stepwatch_server.store import runs
from stepwatch_server.store.runs import Attempt, Run
from stepwatch_server.store.schema.runs import events
from stepwatch_server.store.transaction import Reader, Transaction

EventKind = Literal[
    "annotation",
    "checkpoint",
    "stop_request",
    "checkpoint_request",
    "rollback_request",
    "status",
    "alert",
    "expected_change",
]
Action = Literal["stop", "checkpoint"]
# Stored; handed to a process of the attempt; carried out; or taken back, or outlived by its attempt.
RequestState = Literal["asked", "seen", "done", "expired"]

REQUEST_KINDS: dict[Action | Literal["rollback"], EventKind] = {
    "stop": "stop_request",
    "checkpoint": "checkpoint_request",
    "rollback": "rollback_request",
}

_BY_RULE = "rule "


class Event(NamedTuple):
    id: str
    attempt_pk: int | None
    kind: EventKind
    step: int | None
    time: float
    text: str
    author: str | None
    state: RequestState | None = None

    @property
    def is_by_rule(self) -> bool:
        return (self.author or "").startswith(_BY_RULE)

    @property
    def is_settled(self) -> bool:
        return self.state in ("done", "expired")


def rule_author(rule: str) -> str:
    return _BY_RULE + rule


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
    action: Action | Literal["rollback"],
    author: str,
    reason: str,
    now: float,
    attempt_pk: int | None = None,
) -> Event:
    """Ask an attempt, by default the newest, to do something. `run` must be locked."""
    if attempt_pk is None and (attempts := runs.attempts_of(tx, run)):
        attempt_pk = attempts[-1].pk
    event = Event(new_id(), attempt_pk, REQUEST_KINDS[action], run.step, now, reason, author)
    add(tx, run, event)
    runs.change(tx, run, generation=run.generation + 1)
    return event


def move_requests(tx: Transaction, run: Run, ids: Collection[str], state: RequestState) -> None:
    """Trainers are no longer handed those that are settled. `run` must be locked."""
    chosen = update(events).where(events.c.run_pk == run.pk, events.c.id.in_(ids))
    tx.execute(chosen.values(state=state))
    tx.announce("timeline", run.id)
    runs.change(tx, run, generation=run.generation + 1)


def withdraw_requests(tx: Transaction, run: Run, authors: Collection[str]) -> None:
    """Take back what these have asked, and is not yet done. `run` must be locked."""
    happened = of_run(tx, run)
    states = request_states(happened, run, runs.attempts_of(tx, run))
    theirs = [one.id for one in happened if one.author in authors and states.get(one.id) in ("asked", "seen")]
    move_requests(tx, run, theirs, "expired")


def request_states(
    happened: Sequence[Event], run: Run, attempts: Sequence[Attempt]
) -> dict[str, RequestState]:
    """By id, for the requests among a run's events. Most are settled by what their attempt went on to do."""
    endings: dict[int | None, str | None] = {one.pk: one.ending or "replaced" for one in attempts[:-1]}
    last_saved = {event.attempt_pk: event.time for event in happened if event.kind == "checkpoint"}

    def state_of(asked: Event) -> RequestState:
        attempt_pk = asked.attempt_pk or next((one.pk for one in attempts), None)
        ending = endings.get(attempt_pk, run.status if run.has_ended else None)
        # A roll-back outlasts the attempt that it is asked of, and its recovery settles it.
        if asked.is_settled or asked.kind == "rollback_request":
            return asked.state or "asked"
        if asked.kind == "stop_request":
            is_done = ending in ("stopped", "failed")
        else:
            is_done = last_saved.get(attempt_pk, 0) >= asked.time
        return "done" if is_done else "expired" if ending else asked.state or "asked"

    return {event.id: state_of(event) for event in happened if event.kind in REQUEST_KINDS.values()}


def of_run(reader: Reader, run: Run, kinds: Collection[EventKind] = ()) -> list[Event]:
    query = select(*(events.c[name] for name in Event._fields)).where(events.c.run_pk == run.pk)
    if kinds:
        query = query.where(events.c.kind.in_(kinds))
    return [Event(*row) for row in reader.execute(query.order_by(events.c.time, events.c.pk))]
