"""Changing a run's annotations. Its other events are a record of what happened, and stay as they are."""

from collections.abc import Mapping

from sqlalchemy import Delete, Update, delete, update

from stepwatch_server.errors import NotFound
from stepwatch_server.store import runs
from stepwatch_server.store.schema.runs import events
from stepwatch_server.store.transaction import Transaction


def edit(tx: Transaction, run_id: str, event_id: str, changes: Mapping[str, object]) -> None:
    _apply(tx, run_id, event_id, update(events).values({"id": event_id, **changes}))


def remove(tx: Transaction, run_id: str, event_id: str) -> None:
    _apply(tx, run_id, event_id, delete(events))


def _apply(tx: Transaction, run_id: str, event_id: str, statement: Update | Delete) -> None:
    run = runs.lock(tx, run_id)
    named = (events.c.run_pk == run.pk, events.c.id == event_id, events.c.kind == "annotation")
    if not tx.execute(statement.where(*named)).rowcount:
        raise NotFound(f"the run has no annotation {event_id!r}")
    tx.announce("timeline", run.id)
