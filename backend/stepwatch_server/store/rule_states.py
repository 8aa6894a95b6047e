"""The rule engine's last snapshot of each run, and the batch that it had reached."""

from typing import NamedTuple

from sqlalchemy import bindparam, select

from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.runs import rule_states
from stepwatch_server.store.transaction import Reader, Transaction


class RuleState(NamedTuple):
    batch: int
    snapshot: bytes


_LOAD = select(rule_states.c.batch, rule_states.c.snapshot).where(
    rule_states.c.run_pk == bindparam("run_pk"), rule_states.c.batch > bindparam("after")
)


def load(reader: Reader, run: Run, after: int = -1) -> RuleState | None:
    """None too if it is of no batch later than `after`."""
    row = reader.execute(_LOAD, {"run_pk": run.pk, "after": after}).first()
    return RuleState(*row) if row else None


def save(tx: Transaction, run: Run, snapshot: bytes) -> None:
    values = {"batch": run.last_batch, "snapshot": snapshot}
    insert = tx.insert(rule_states).values(run_pk=run.pk, **values)
    tx.execute(insert.on_conflict_do_update(index_elements=["run_pk"], set_=values))
