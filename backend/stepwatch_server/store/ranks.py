"""The ranks of an attempt that have sent heartbeats, and how each one ended."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import select

from stepwatch_server.store.runs import Attempt, Run, Status
from stepwatch_server.store.schema.runs import ranks
from stepwatch_server.store.transaction import Reader, Transaction


class Rank(NamedTuple):
    launch_time: float | None  # by its own clock
    ending: Status | None = None


def of_run(reader: Reader, run: Run) -> defaultdict[int, dict[int, Rank]]:
    """By attempt, then by number."""
    found: defaultdict[int, dict[int, Rank]] = defaultdict(dict)
    for row in reader.execute(select(ranks).where(ranks.c.run_pk == run.pk)):
        found[row.attempt_pk][row.rank] = Rank(row.launch_time, row.ending)
    return found


def save(tx: Transaction, run: Run, attempt: Attempt, number: int, rank: Rank) -> None:
    key = {"run_pk": run.pk, "attempt_pk": attempt.pk, "rank": number}
    new = tx.insert(ranks).values(**key, **rank._asdict())
    tx.execute(new.on_conflict_do_update(index_elements=list(key), set_=rank._asdict()))
