"""Incidents: the alerts of one failure, and what each channel has been told about them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Executable, delete, exists, select, update

from stepwatch_server.detect.finding import Severity
from stepwatch_server.errors import NotFound
from stepwatch_server.store import alerts as stored_alerts
from stepwatch_server.store.alerts import Alert, Filter
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.alerts import alerts, incidents, pages
from stepwatch_server.store.schema.runs import events, runs
from stepwatch_server.store.transaction import Reader, Transaction


class Page(NamedTuple):
    severity: Severity
    time: float


class Checkpoint(NamedTuple):
    step: int
    path: str
    attempt_pk: int | None


@dataclass(slots=True)
class Incident:
    id: int
    run_pk: int
    severity: Severity
    opened_at: float
    resolved_at: float | None = None
    acknowledged_at: float | None = None
    acknowledged_by: str | None = None
    alerts: list[Alert] = field(default_factory=list)

    def ranked(self) -> list[Alert]:
        """Its alerts, the leading one first."""
        return sorted(self.alerts, key=stored_alerts.precedence)


def add(tx: Transaction, run: Run, severity: Severity, now: float) -> Incident:
    new = incidents.insert().values(run_pk=run.pk, severity=severity, opened_at=now)
    return Incident(tx.execute(new.returning(incidents.c.pk)).scalar_one(), run.pk, severity, now)


def change(tx: Transaction, incident: Incident, **values: object) -> None:
    """Set fields, in the database and on `incident`."""
    tx.execute(update(incidents).where(incidents.c.pk == incident.id).values(values))
    for name, value in values.items():
        setattr(incident, name, value)


def get(reader: Reader, incident_id: int) -> Incident:
    if found := by_id(reader, [incident_id]):
        return found[0]
    raise NotFound(f"there is no incident {incident_id}")


def by_id(reader: Reader, ids: Collection[int]) -> list[Incident]:
    return _load(reader, select(incidents).where(incidents.c.pk.in_(ids)))


def open_on(reader: Reader, run_pks: Collection[int]) -> list[Incident]:
    """Oldest first."""
    query = select(incidents).where(incidents.c.resolved_at.is_(None), incidents.c.run_pk.in_(run_pks))
    return _load(reader, query.order_by(incidents.c.pk))


def listed(reader: Reader, only: Filter) -> list[Incident]:
    """Newest first."""
    query = select(incidents).join(runs).where(*stored_alerts.conditions(incidents.c, only))
    if only.rule is not None:
        query = query.where(
            exists().where(alerts.c.incident_pk == incidents.c.pk, alerts.c.rule == only.rule)
        )
    return _load(reader, query.order_by(incidents.c.pk.desc()).limit(only.limit))


def _load(reader: Reader, query: Executable) -> list[Incident]:
    found = {row.pk: Incident(*row) for row in reader.execute(query)}
    if found:
        for alert in stored_alerts.of_incidents(reader, found.keys()):
            found[alert.incident_id].alerts.append(alert)
    return list(found.values())


def runs_of(reader: Reader, found: Collection[Incident]) -> dict[int, Run]:
    query = select(runs).where(runs.c.pk.in_({incident.run_pk for incident in found}))
    return {row.pk: Run(*row) for row in reader.execute(query)}


def troubled_runs(reader: Reader, seen_since: float) -> list[Run]:
    """Runs with an open incident that have been heard from since then."""
    troubled = select(incidents.c.run_pk).where(incidents.c.resolved_at.is_(None))
    query = select(runs).where(runs.c.pk.in_(troubled), runs.c.last_seen >= seen_since)
    return [Run(*row) for row in reader.execute(query)]


def checkpoints(reader: Reader, run_pks: Collection[int]) -> dict[int, list[Checkpoint]]:
    """Each run's checkpoints, in the order in which they were saved."""
    query = (
        select(events.c.run_pk, events.c.step, events.c.text, events.c.attempt_pk)
        .where(events.c.run_pk.in_(run_pks), events.c.kind == "checkpoint", events.c.step.is_not(None))
        .order_by(events.c.time, events.c.pk)
    )
    by_run = defaultdict(list)
    for run_pk, *checkpoint in reader.execute(query):
        by_run[run_pk].append(Checkpoint(*checkpoint))
    return by_run


def pages_of(reader: Reader, found: Collection[Incident]) -> dict[tuple[int, int], Page]:
    """By incident id and channel id."""
    query = select(pages).where(pages.c.incident_pk.in_([incident.id for incident in found]))
    return {(row.incident_pk, row.channel_pk): Page(row.severity, row.time) for row in reader.execute(query)}


def set_page(tx: Transaction, incident: Incident, channel_id: int, page: Page | None) -> None:
    tx.execute(delete(pages).where(pages.c.incident_pk == incident.id, pages.c.channel_pk == channel_id))
    if page is not None:
        tx.execute(pages.insert(), {"incident_pk": incident.id, "channel_pk": channel_id, **page._asdict()})


def forget_pages(tx: Transaction, channel_id: int) -> None:
    tx.execute(delete(pages).where(pages.c.channel_pk == channel_id))
