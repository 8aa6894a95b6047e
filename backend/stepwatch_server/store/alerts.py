"""Alerts: findings, with the times at which the server saw them begin and end."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from sqlalchemy import ColumnElement, Executable, func, select, update

from stepwatch_server.detect.finding import SEVERITY_ORDER, Finding, Severity, distance_from_cause
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.alerts import alerts, incidents
from stepwatch_server.store.schema.points import series
from stepwatch_server.store.schema.runs import runs
from stepwatch_server.store.transaction import Reader, Transaction

State = Literal["firing", "resolved"]
# The condition cleared; the run was restarted; a stalled run ended; a replay no longer finds it; or a person
# closed it.
Ending = Literal["recovered", "restarted", "ended", "withdrawn", "closed"]

_MAX_PARAMETERS = 1000  # both databases limit how many one query may have
_MSGPACK = 1
_decode = msgspec.msgpack.Decoder(Finding).decode


@dataclass(slots=True)
class Alert:
    id: int
    run_pk: int
    incident_id: int
    attempt_pk: int | None
    fired_at: float
    resolved_at: float | None
    ending: Ending | None
    tracked: bool
    acted: bool
    finding: Finding

    @property
    def is_firing(self) -> bool:
        return self.resolved_at is None

    @property
    def rule(self) -> str:
        return self.finding.rule

    @property
    def severity(self) -> Severity:
        return self.finding.severity

    @property
    def title(self) -> str:
        return self.finding.title

    @property
    def message(self) -> str:
        return self.finding.message

    @property
    def step(self) -> int:
        return self.finding.step

    @property
    def onset_step(self) -> int:
        return self.finding.onset_step


@dataclass(frozen=True)
class AlertFilter:
    """What a list of alerts or incidents is narrowed to. `before` is an id, for paging."""

    run: str | None = None
    project: str | None = None
    state: State | None = None
    severity: Severity | None = None
    rule: str | None = None
    before: int | None = None
    limit: int = 200


_NOT_LOADED = ("rule", "severity", "encoding", "words")
_ALERTS = select(*(column for column in alerts.c if column.name not in _NOT_LOADED))


def precedence(alert: Alert) -> tuple[int, ...]:
    """Sorts the leading alert first: firing, worst, most telling, earliest."""
    vagueness = distance_from_cause(alert.finding)
    return not alert.is_firing, -SEVERITY_ORDER[alert.severity], *vagueness, alert.step, alert.id


def add(
    tx: Transaction, run: Run, incident_id: int, attempt_pk: int | None, finding: Finding, now: float
) -> Alert:
    values = {"run_pk": run.pk, "incident_pk": incident_id, "attempt_pk": attempt_pk, "fired_at": now}
    new = alerts.insert().values(**values, tracked=True, acted=False, **_finding_columns(finding))
    pk = tx.execute(new.returning(alerts.c.pk)).scalar_one()
    return Alert(pk, run.pk, incident_id, attempt_pk, now, None, None, True, False, finding)


def change(tx: Transaction, alert: Alert, **values: Any) -> None:
    """Set fields, in the database and on `alert`."""
    for name, value in values.items():
        setattr(alert, name, value)
    if "finding" in values:
        values.update(_finding_columns(alert.finding))
    tx.execute(update(alerts).where(alerts.c.pk == alert.id).values(values))


def _finding_columns(finding: Finding) -> dict[str, object]:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "encoding": _MSGPACK,
        "finding": msgspec.msgpack.encode(finding),
        "words": f"{finding.rule} {finding.title} {finding.message}".lower().replace("\0", ""),
    }


def firing(reader: Reader, run_pks: Collection[int] | None = None) -> dict[int, list[Alert]]:
    """Each run's firing alerts, the leading one first. Runs with none are left out."""
    query = _ALERTS.where(alerts.c.resolved_at.is_(None))
    wanted = None if run_pks is None else set(run_pks)
    if wanted is not None and len(wanted) <= _MAX_PARAMETERS:
        query = query.where(alerts.c.run_pk.in_(wanted))
    by_run = defaultdict(list)
    for alert in sorted(_load(reader, query), key=precedence):
        if wanted is None or alert.run_pk in wanted:
            by_run[alert.run_pk].append(alert)
    return dict(by_run)


def runs_firing(reader: Reader, rule: str) -> list[str]:
    """The ids of the runs on which a rule is firing, in order."""
    firing_on = select(alerts.c.run_pk).where(alerts.c.rule == rule, alerts.c.resolved_at.is_(None))
    return sorted(reader.execute(select(runs.c.id).where(runs.c.pk.in_(firing_on))).scalars())


def of_run(reader: Reader, run: Run, rules: Collection[str] | None = None) -> list[Alert]:
    query = _ALERTS.where(alerts.c.run_pk == run.pk).order_by(alerts.c.pk)
    return _load(reader, query if rules is None else query.where(alerts.c.rule.in_(rules)))


def failures_on(reader: Reader, run_pks: Collection[int]) -> list[Alert]:
    """The critical alerts, but for those that a replay or a person has taken back."""
    query = _ALERTS.join(incidents, incidents.c.pk == alerts.c.incident_pk).where(
        alerts.c.run_pk.in_(run_pks),
        alerts.c.severity == "critical",
        alerts.c.ending.is_distinct_from("withdrawn"),
        func.coalesce(incidents.c.verdict, "real") == "real",
    )
    return _load(reader, query)


def of_incidents(reader: Reader, incident_ids: Collection[int]) -> list[Alert]:
    return _load(reader, _ALERTS.where(alerts.c.incident_pk.in_(incident_ids)).order_by(alerts.c.pk))


def listed(reader: Reader, only: AlertFilter) -> list[Alert]:
    """Newest first."""
    query = _ALERTS.join(runs, runs.c.pk == alerts.c.run_pk).where(*conditions(alerts.c, only))
    if only.rule is not None:
        query = query.where(alerts.c.rule == only.rule)
    return _load(reader, query.order_by(alerts.c.pk.desc()).limit(only.limit))


def conditions(columns: Any, only: AlertFilter) -> list[ColumnElement[bool]]:
    """The part of a filter that reads the same for alerts and for incidents, joined to `runs`."""
    equal = [(runs.c.id, only.run), (runs.c.project, only.project), (columns.severity, only.severity)]
    found = [column == value for column, value in equal if value is not None]
    if only.state is not None:
        is_firing = columns.resolved_at.is_(None)
        found.append(is_firing if only.state == "firing" else ~is_firing)
    if only.before is not None:
        found.append(columns.pk < only.before)
    return found


def first_steps(reader: Reader, run: Run, attempt_pk: int, metrics: Collection[str]) -> dict[str, int]:
    """Where an attempt took over each of these metrics, if it has."""
    query = (
        select(series.c.name, func.min(series.c.first_step))
        .where(series.c.run_pk == run.pk, series.c.attempt_pk == attempt_pk, series.c.name.in_(metrics))
        .group_by(series.c.name)
    )
    return {row[0]: row[1] for row in reader.execute(query)}


def _load(reader: Reader, query: Executable) -> list[Alert]:
    return [_alert(*row) for row in reader.execute(query)]


def _alert(*row: Any) -> Alert:
    *columns, finding = row
    fields: list[Any] = [*columns, _decode(finding)]
    return Alert(*fields)
