"""Alerts and the incidents that group them, firing and past."""

import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field

from stepwatch_server.alerts import grouping, lifecycle
from stepwatch_server.api.access import Caller
from stepwatch_server.api.fields import Name, Number, RunId
from stepwatch_server.api.services import App
from stepwatch_server.detect.finding import Finding, Severity
from stepwatch_server.store import alerts, incidents, silences
from stepwatch_server.store.alerts import Alert, Ending, Filter, State
from stepwatch_server.store.events import Action
from stepwatch_server.store.incidents import Incident
from stepwatch_server.store.transaction import Reader, Transaction

router = APIRouter(tags=["Alerts"])

MAX_ID = 2**63 - 1
Id = Annotated[int, Path(ge=1, le=MAX_ID)]


class ThresholdReply(BaseModel):
    metric: str
    value: Number
    label: str


class SignalReply(BaseModel):
    metric: str
    role: str | None
    step: int
    movement: Literal["rose", "fell", "non-finite"]


class CheckpointReply(BaseModel):
    step: int
    path: str


class FindingReply(BaseModel):
    rule: str
    metric: str | None
    severity: Severity
    onset_step: int = Field(description="Where the trouble began")
    fired_step: int = Field(description="Where the alert first fired")
    step: int = Field(description="Where it reached its severity")
    resolved_step: int | None
    rank: int | None = Field(description="Set when one rank is to blame")
    title: str
    message: str
    causes: list[str] = Field(description="Likely, not proven")
    advice: list[str]
    signals: list[SignalReply] = Field(description="In the order in which they moved")
    thresholds: list[ThresholdReply]
    evidence: dict[str, Number] = Field(description="The message's numbers")
    action: Action | None

    @classmethod
    def of(cls, finding: Finding) -> "FindingReply":
        return cls.model_validate(msgspec.to_builtins(finding))


class AlertReply(FindingReply):
    id: int
    run: str
    run_name: str
    project: str
    incident: int
    state: State
    fired_at: float
    resolved_at: float | None
    ending: Ending | None = Field(
        description="It cleared, the run was restarted, a stalled run ended, or a replay no longer finds it"
    )
    acknowledged: bool
    silenced: bool
    checkpoint: CheckpointReply | None = Field(description="The last one before the onset")


class IncidentReply(BaseModel):
    id: int
    run: str
    run_name: str
    project: str
    severity: Severity
    state: State
    title: str
    onset_step: int
    opened_at: float
    resolved_at: float | None
    acknowledged_at: float | None
    acknowledged_by: str | None
    silenced: bool
    checkpoint: CheckpointReply | None = Field(description="The last one before the onset")
    signals: list[SignalReply] = Field(description="In the order in which they moved")
    alerts: list[AlertReply] = Field(description="The leading one first")


class AlertList(BaseModel):
    alerts: list[AlertReply]


class IncidentList(BaseModel):
    incidents: list[IncidentReply]


class Narrowing(BaseModel):
    run: RunId | None = None
    project: Name | None = None
    state: State | None = None
    severity: Severity | None = None
    rule: Name | None = None
    before: int | None = Field(None, ge=1, le=MAX_ID, description="The last id of the previous page")
    limit: int = Field(500, ge=1, le=5000)


@router.get("/alerts")
def list_alerts(only: Annotated[Narrowing, Query()], app: App) -> AlertList:
    """Newest first."""
    with app.db.read() as reader:
        found = alerts.listed(reader, Filter(**only.model_dump()))
        describe = _Describer(reader, incidents.by_id(reader, {alert.incident_id for alert in found}))
    return AlertList(alerts=[describe.alert(alert) for alert in found])


@router.get("/incidents")
def list_incidents(only: Annotated[Narrowing, Query()], app: App) -> IncidentList:
    """Newest first. An incident holds the symptoms of one failure, and pages once."""
    with app.db.read() as reader:
        found = incidents.listed(reader, Filter(**only.model_dump()))
        describe = _Describer(reader, found)
    return IncidentList(incidents=[describe.incident(incident) for incident in found])


@router.post("/incidents/{incident_id}/acknowledge")
def acknowledge(incident_id: Id, app: App, caller: Caller) -> IncidentReply:
    """Stop the incident's reminders. It pages again only if it gets worse."""

    def work(tx: Transaction) -> IncidentReply:
        incident = lifecycle.acknowledge(tx, incident_id, caller.name, time.time())
        return _Describer(tx, [incident]).incident(incident)

    return app.db.write(work)


class _Describer:
    """Reads what some incidents' replies need, in the same few queries however many they are."""

    def __init__(self, reader: Reader, found: Sequence[Incident]) -> None:
        self._incidents = {incident.id: incident for incident in found}
        self._runs = incidents.runs_of(reader, found)
        self._checkpoints = incidents.checkpoints(reader, self._runs.keys())
        self._silences = silences.active(reader, time.time())

    def alert(self, alert: Alert) -> AlertReply:
        return AlertReply(
            **msgspec.to_builtins(alert.finding),
            **self._run_fields(alert.run_pk),
            id=alert.id,
            incident=alert.incident_id,
            state="firing" if alert.is_firing else "resolved",
            fired_at=alert.fired_at,
            resolved_at=alert.resolved_at,
            ending=alert.ending,
            acknowledged=self._incidents[alert.incident_id].acknowledged_at is not None,
            silenced=self._is_silenced(alert),
            checkpoint=self._checkpoint(alert),
        )

    def incident(self, incident: Incident) -> IncidentReply:
        ranked = incident.ranked()
        first = grouping.earliest(ranked)
        firing = [alert for alert in ranked if alert.is_firing]
        return IncidentReply(
            **self._run_fields(incident.run_pk),
            id=incident.id,
            severity=incident.severity,
            state="firing" if firing else "resolved",
            title=ranked[0].title,
            onset_step=first.onset_step,
            opened_at=incident.opened_at,
            resolved_at=incident.resolved_at,
            acknowledged_at=incident.acknowledged_at,
            acknowledged_by=incident.acknowledged_by,
            silenced=bool(firing) and all(self._is_silenced(alert) for alert in firing),
            checkpoint=self._checkpoint(first),
            signals=msgspec.to_builtins(grouping.signals(alert.finding for alert in ranked)),
            alerts=[self.alert(alert) for alert in ranked],
        )

    def _run_fields(self, run_pk: int) -> dict[str, Any]:
        run = self._runs[run_pk]
        return {"run": run.id, "run_name": run.name, "project": run.project}

    def _is_silenced(self, alert: Alert) -> bool:
        run = self._runs[alert.run_pk]
        return alert.is_firing and any(silence.covers(run, alert.rule) for silence in self._silences)

    def _checkpoint(self, alert: Alert) -> CheckpointReply | None:
        found = grouping.checkpoint_before(alert, self._checkpoints[alert.run_pk])
        return CheckpointReply(step=found.step, path=found.path) if found else None
