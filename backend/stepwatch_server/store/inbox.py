"""Finding and counting incidents across runs."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, case, exists, func, or_, select

from stepwatch_server.detect.finding import SEVERITY_ORDER
from stepwatch_server.store import alerts as stored_alerts
from stepwatch_server.store.incidents import Incident, Verdict, load
from stepwatch_server.store.outbox import PAGES
from stepwatch_server.store.schema.alerts import alerts, channels, incidents, outbox, silences
from stepwatch_server.store.schema.runs import runs
from stepwatch_server.store.transaction import Reader

Order = Literal["newest", "urgency"]

_OWN_ALERT = alerts.c.incident_pk == incidents.c.pk
_IS_OWED = or_(
    incidents.c.withheld.in_(("silenced", "no_channel")),
    incidents.c.pk.in_(select(outbox.c.incident_pk).where(outbox.c.event.in_(PAGES))),
)
# Neither on its way nor held back on purpose.
_IS_STUCK = or_(
    incidents.c.withheld == "no_channel",
    incidents.c.pk.in_(
        select(outbox.c.incident_pk)
        .join(channels)
        .where(outbox.c.event.in_(PAGES), or_(outbox.c.refusal.is_not(None), ~channels.c.last_ok))
    ),
)


@dataclass(frozen=True)
class IncidentFilter(stored_alerts.AlertFilter):
    owner: str | None = None
    verdict: Verdict | None = None
    owed: bool = False
    search: str = ""
    sort: Order = "newest"


def listed(reader: Reader, only: IncidentFilter, now: float) -> list[Incident]:
    query = select(incidents).join(runs).where(*stored_alerts.conditions(incidents.c, only))
    query = query.where(*map(_mentions, only.search.split()))
    if only.rule is not None:
        query = query.where(exists().where(_OWN_ALERT, alerts.c.rule == only.rule))
    if only.owner is not None:
        query = query.where(runs.c.owner == only.owner)
    if only.verdict is not None:
        query = query.where(incidents.c.verdict == only.verdict)
    if only.owed:
        query = query.where(_IS_OWED)
    if only.sort == "urgency":
        gravity = case(*((incidents.c.severity == name, rank) for name, rank in SEVERITY_ORDER.items()))
        query = query.order_by(gravity.desc(), _needs_attention(now).desc())
    return load(reader, query.order_by(incidents.c.pk.desc()).limit(only.limit))


def unattended(reader: Reader, now: float) -> dict[str, int]:
    """Firing incidents that are neither acknowledged nor silenced, by severity."""
    query = select(incidents.c.severity, func.count()).join(runs)
    query = query.where(incidents.c.resolved_at.is_(None), _needs_attention(now))
    return {row[0]: row[1] for row in reader.execute(query.group_by(incidents.c.severity))}


def count_owed(reader: Reader) -> int:
    return _count(reader, _IS_OWED)


def count_stuck(reader: Reader) -> int:
    """Incidents with a page that a channel has failed to take, or that no channel is left for."""
    return _count(reader, _IS_STUCK)


def owing_runs(reader: Reader) -> set[int]:
    return set(reader.execute(select(incidents.c.run_pk).where(_IS_OWED)).scalars())


def records(reader: Reader) -> dict[str, Counter[Verdict | None]]:
    """For each rule, the incidents in which it warned or paged, by their verdicts."""
    query = select(alerts.c.rule, incidents.c.verdict, func.count(incidents.c.pk.distinct()))
    query = query.join_from(alerts, incidents).where(alerts.c.severity != "info")
    found: dict[str, Counter[Verdict | None]] = defaultdict(Counter)
    for rule, verdict, count in reader.execute(query.group_by(alerts.c.rule, incidents.c.verdict)):
        found[rule][verdict] = count
    return found


def _count(reader: Reader, condition: ColumnElement[bool]) -> int:
    return reader.execute(select(func.count()).select_from(incidents).where(condition)).scalar_one()


def _mentions(word: str) -> ColumnElement[bool]:
    names = [
        name.icontains(word, autoescape=True)
        for name in (runs.c.id, runs.c.name, runs.c.project, runs.c.owner)
    ]
    return or_(*names, exists().where(_OWN_ALERT, alerts.c.words.contains(word.lower(), autoescape=True)))


def _needs_attention(now: float) -> ColumnElement[bool]:
    parts = (
        (silences.c.run_pk, runs.c.pk),
        (silences.c.project, runs.c.project),
        (silences.c.rule, alerts.c.rule),
    )
    covers = (func.coalesce(named, actual) == actual for named, actual in parts)
    is_silenced = exists().where(silences.c.expires > now, *covers).correlate_except(silences)
    is_audible = exists().where(_OWN_ALERT, alerts.c.resolved_at.is_(None), ~is_silenced)
    return incidents.c.acknowledged_at.is_(None) & is_audible
