"""The rule engine's last snapshot of each run, and the batch that it had reached."""

from typing import NamedTuple

from sqlalchemy import select

from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.runs import rule_states
from stepwatch_server.store.transaction import Reader, Transaction


class RuleState(NamedTuple):
    batch: int
    snapshot: bytes


def load(reader: Reader, run: Run) -> RuleState | None:
    query = select(rule_states.c.batch, rule_states.c.snapshot).where(rule_states.c.run_pk == run.pk)
    row = reader.execute(query).first()
    return RuleState(*row) if row else None


def save(tx: Transaction, run: Run, snapshot: bytes) -> None:
    values = {"batch": run.last_batch, "snapshot": snapshot}
    insert = tx.insert(rule_states).values(run_pk=run.pk, **values)
    tx.execute(insert.on_conflict_do_update(index_elements=["run_pk"], set_=values))
