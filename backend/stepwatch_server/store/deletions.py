"""The launches of runs that were deleted while live. Their trainers must not bring the run back."""

from collections.abc import Collection

from sqlalchemy import delete, select

from stepwatch_server.store.schema.runs import deletions
from stepwatch_server.store.transaction import Reader, Transaction


def add(tx: Transaction, run_id: str, launches: Collection[str]) -> None:
    rows = [{"run_id": run_id, "launch": launch} for launch in launches]
    tx.execute(tx.insert(deletions).on_conflict_do_nothing(), rows)


def covers(reader: Reader, run_id: str, launch: str | None) -> bool:
    """Whether this launch's run was deleted. A sender with no key may belong to any launch."""
    query = select(deletions.c.launch).where(deletions.c.run_id == run_id).limit(1)
    found = reader.execute(query if launch is None else query.where(deletions.c.launch == launch))
    return found.first() is not None


def forget(tx: Transaction, run_id: str) -> None:
    tx.execute(delete(deletions).where(deletions.c.run_id == run_id))
