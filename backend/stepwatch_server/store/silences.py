"""Silences: they stop notifications for a while, and nothing else."""

from typing import NamedTuple

from sqlalchemy import delete, select

from stepwatch_server.errors import NotFound
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.alerts import silences
from stepwatch_server.store.schema.runs import runs
from stepwatch_server.store.transaction import Reader, Transaction


class Silence(NamedTuple):
    id: int
    run: str | None
    project: str | None
    rule: str | None
    reason: str
    author: str | None
    created: float
    expires: float

    def covers(self, run: Run, rule: str | None) -> bool:
        return (
            self.run in (None, run.id) and self.project in (None, run.project) and self.rule in (None, rule)
        )


def add(
    tx: Transaction,
    *,
    run: Run | None = None,
    project: str | None = None,
    rule: str | None = None,
    reason: str = "",
    author: str | None = None,
    now: float,
    duration: float,
) -> Silence:
    tx.execute(delete(silences).where(silences.c.expires <= now))
    silence = Silence(0, run.id if run else None, project, rule, reason, author, now, now + duration)
    values = {name: value for name, value in silence._asdict().items() if name not in ("id", "run")}
    new = silences.insert().values(run_pk=run.pk if run else None, **values)
    tx.announce("settings")
    return silence._replace(id=tx.execute(new.returning(silences.c.pk)).scalar_one())


def active(reader: Reader, now: float) -> list[Silence]:
    """Newest first."""
    rest = [silences.c[name] for name in Silence._fields[2:]]
    query = select(silences.c.pk, runs.c.id, *rest).outerjoin_from(silences, runs)
    query = query.where(silences.c.expires > now).order_by(silences.c.pk.desc())
    return [Silence(*row) for row in reader.execute(query)]


def has_runs(reader: Reader, project: str) -> bool:
    return reader.execute(select(runs.c.pk).where(runs.c.project == project).limit(1)).first() is not None


def remove(tx: Transaction, silence_id: int) -> None:
    if not tx.execute(delete(silences).where(silences.c.pk == silence_id)).rowcount:
        raise NotFound(f"there is no silence {silence_id}")
    tx.announce("settings")
