"""Incidents: the alerts of one failure, and what people have made of it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import Executable, and_, or_, select, update

from stepwatch_server.detect.finding import SEVERITY_ORDER, Severity
from stepwatch_server.errors import NotFound
from stepwatch_server.store import alerts as stored_alerts
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.alerts import alerts, incidents, pages
from stepwatch_server.store.schema.runs import run_details, runs
from stepwatch_server.store.transaction import Reader, Transaction

# A silence covers it; the channel that owed it has gone; a second channel waits for an acknowledgement; or a
# roll-back may yet spare everyone the page.
Withheld = Literal["silenced", "no_channel", "escalating", "recovering"]
Verdict = Literal["real", "false_alarm", "expected"]


@dataclass(slots=True)
class Incident:
    """A row of `incidents`, in the table's order, and its alerts."""

    id: int
    run_pk: int
    severity: Severity
    opened_at: float
    resolved_at: float | None = None
    acknowledged_at: float | None = None
    acknowledged_by: str | None = None
    withheld: Withheld | None = None
    withheld_since: float | None = None
    verdict: Verdict | None = None
    verdict_reason: str | None = None
    verdict_by: str | None = None
    alerts: list[Alert] = field(default_factory=list)

    def ranked(self) -> list[Alert]:
        """Its alerts, the leading one first: those that fire, and of those the worst."""
        return sorted(self.worst_first(), key=lambda alert: not alert.is_firing)

    def worst_first(self) -> list[Alert]:
        """Among equals, the latest attempt's come first."""
        return sorted(
            sorted(self.alerts, key=stored_alerts.precedence),
            key=lambda alert: (-SEVERITY_ORDER[alert.severity], -(alert.attempt_pk or 0)),
        )

    @property
    def attempts(self) -> int:
        """How many attempts have failed in this way."""
        return len({alert.attempt_pk for alert in self.alerts if alert.severity == "critical"}) or 1

    @property
    def is_waved_off(self) -> bool:
        return self.verdict in ("false_alarm", "expected")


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
    return load(reader, select(incidents).where(incidents.c.pk.in_(ids)))


def open_on(reader: Reader, run_pks: Collection[int]) -> list[Incident]:
    """Oldest first."""
    query = select(incidents).where(incidents.c.resolved_at.is_(None), incidents.c.run_pk.in_(run_pks))
    return load(reader, query.order_by(incidents.c.pk))


def restarted_since(reader: Reader, run: Run, since: float) -> list[Incident]:
    """Those with a critical alert that a restart has ended since then, newest first."""
    ended = select(alerts.c.incident_pk).where(
        alerts.c.run_pk == run.pk,
        alerts.c.severity == "critical",
        alerts.c.ending == "restarted",
        alerts.c.resolved_at >= since,
    )
    return load(reader, select(incidents).where(incidents.c.pk.in_(ended)).order_by(incidents.c.pk.desc()))


def unsettled(reader: Reader, seen_since: float, run: Run | None = None) -> list[Incident]:
    """Those of which a channel may come to need telling with no new finding. Oldest first."""
    is_open = incidents.c.resolved_at.is_(None)
    recent = select(runs.c.pk).where(runs.c.last_seen >= seen_since)
    told = select(pages.c.incident_pk).where(pages.c.state.in_(("open", "unheard")))
    query = select(incidents).where(
        or_(
            and_(is_open, incidents.c.run_pk.in_(recent)),
            incidents.c.withheld.is_not(None),
            and_(~is_open, incidents.c.pk.in_(told)),
        )
    )
    if run is not None:
        query = query.where(incidents.c.run_pk == run.pk)
    return load(reader, query.order_by(incidents.c.pk))


def load(reader: Reader, query: Executable) -> list[Incident]:
    found = {row.pk: Incident(*row) for row in reader.execute(query)}
    if found:
        for alert in stored_alerts.of_incidents(reader, found.keys()):
            found[alert.incident_id].alerts.append(alert)
    return list(found.values())


def runs_of(reader: Reader, found: Collection[Incident]) -> dict[int, Run]:
    query = select(runs).where(runs.c.pk.in_({incident.run_pk for incident in found}))
    return {row.pk: Run(*row) for row in reader.execute(query)}


def tags_of(reader: Reader, run_pks: Collection[int]) -> dict[int, list[str]]:
    query = select(run_details.c.run_pk, run_details.c.tags).where(run_details.c.run_pk.in_(run_pks))
    return {row.run_pk: row.tags for row in reader.execute(query)}
