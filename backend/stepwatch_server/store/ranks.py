"""The ranks of an attempt that have sent heartbeats, and how each one ended."""

from sqlalchemy import select, update

from stepwatch_server.store.runs import Attempt, Run, Status
from stepwatch_server.store.schema.runs import ranks
from stepwatch_server.store.transaction import Transaction


def enrol(tx: Transaction, run: Run, attempt: Attempt, rank: int) -> None:
    tx.execute(
        tx.insert(ranks).values(run_pk=run.pk, attempt_pk=attempt.pk, rank=rank).on_conflict_do_nothing()
    )


def any_enrolled(tx: Transaction, run: Run, attempt: Attempt) -> bool:
    query = select(ranks.c.rank).where(ranks.c.run_pk == run.pk, ranks.c.attempt_pk == attempt.pk)
    return tx.execute(query).first() is not None


def end(tx: Transaction, run: Run, attempt: Attempt, rank: int, ending: Status) -> list[Status | None]:
    """Note one rank's ending. Returns every enrolled rank's, with None for those that have not said."""
    own = (ranks.c.run_pk == run.pk, ranks.c.attempt_pk == attempt.pk)
    tx.execute(update(ranks).where(*own, ranks.c.rank == rank).values(ending=ending))
    return list(tx.execute(select(ranks.c.ending).where(*own)).scalars())
