"""Findings, alerts and incidents as the API gives them."""

import time
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, Field

from stepwatch_server.alerts import answers, debts, grouping, lineage, notices
from stepwatch_server.alerts.routing import Routes
from stepwatch_server.api.fields import Number
from stepwatch_server.detect.finding import Finding, Severity
from stepwatch_server.store import checkpoints, incidents, recoveries
from stepwatch_server.store.alerts import Alert, Ending, State
from stepwatch_server.store.events import Action
from stepwatch_server.store.incidents import Incident, Verdict
from stepwatch_server.store.transaction import Reader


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
    attempt: int | None = Field(description="The attempt whose points raised it, numbered as in the timeline")
    state: State
    fired_at: float
    resolved_at: float | None
    ending: Ending | None = Field(
        description="It cleared, the run restarted or ended, a replay no longer finds it, or it was closed"
    )
    acknowledged: bool
    silenced: bool
    checkpoint: CheckpointReply | None = Field(description="The last one before the onset")


class PageReply(BaseModel):
    channel: int | None = Field(
        description="Null while a silence holds it back, or no channel is left for it"
    )
    channel_name: str | None
    state: debts.PageState = Field(description="Owed, unless it is `accepted` or `dismissed`")
    time: float = Field(description="Since when")
    detail: str | None = Field(description="Why the channel has not accepted it")
    by: str | None = Field(description="Who dismissed it")

    @classmethod
    def of(cls, fate: debts.Fate) -> "PageReply":
        channel = fate.channel
        named = {"channel": channel and channel.id, "channel_name": channel and channel.name}
        return cls.model_validate(fate._asdict() | named)


class IncidentReply(BaseModel):
    id: int
    run: str
    run_name: str
    project: str
    owner: str | None
    closable: bool = Field(description="It is firing, and either its trainer raised it or its run is over")
    severity: Severity
    state: State
    title: str
    onset_step: int
    opened_at: float
    resolved_at: float | None
    acknowledged_at: float | None
    acknowledged_by: str | None
    silenced: bool
    verdict: Verdict | None
    verdict_reason: str | None
    verdict_by: str | None
    attempts: int = Field(description="How many attempts have failed in this way")
    owed: bool = Field(description="Whether a page is neither accepted nor dismissed")
    pages: list[PageReply]
    output: str | None = Field(description="The end of what a program that died had printed")
    checkpoint: CheckpointReply | None = Field(description="The last one before the onset")
    recovery: recoveries.State | None = Field(description="How its latest roll-back stands")
    signals: list[SignalReply] = Field(description="In the order in which they moved")
    alerts: list[AlertReply] = Field(description="The leading one first")


class Describer:
    """Reads what some incidents' replies need, in the same few queries however many they are."""

    def __init__(self, reader: Reader, found: Sequence[Incident]) -> None:
        self._incidents = {incident.id: incident for incident in found}
        self._runs = incidents.runs_of(reader, found)
        self._histories = checkpoints.histories(reader, self._runs.keys())
        self._routes = Routes(reader, [], self._runs.keys(), time.time())
        self._pages = debts.fates(reader, found)
        self._recoveries = recoveries.latest_by_incident(reader, self._incidents.keys())
        self._outputs = notices.last_words(reader, (incident.ranked() for incident in found))

    def alert(self, alert: Alert) -> AlertReply:
        attempt_pks = self._histories[alert.run_pk].attempt_pks
        return AlertReply(
            **msgspec.to_builtins(alert.finding),
            **self._run_fields(alert.run_pk),
            id=alert.id,
            incident=alert.incident_id,
            attempt=attempt_pks.index(alert.attempt_pk) + 1 if alert.attempt_pk in attempt_pks else None,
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
        run, pages = self._runs[incident.run_pk], self._pages[incident.id]
        recovery = self._recoveries.get(incident.id)
        return IncidentReply(
            **self._run_fields(incident.run_pk),
            id=incident.id,
            owner=run.owner,
            closable=bool(firing) and answers.may_close(run, incident, time.time()),
            severity=incident.severity,
            state="firing" if firing else "resolved",
            title=ranked[0].title,
            onset_step=first.onset_step,
            opened_at=incident.opened_at,
            resolved_at=incident.resolved_at,
            acknowledged_at=incident.acknowledged_at,
            acknowledged_by=incident.acknowledged_by,
            silenced=bool(firing) and all(self._is_silenced(alert) for alert in firing),
            verdict=incident.verdict,
            verdict_reason=incident.verdict_reason,
            verdict_by=incident.verdict_by,
            attempts=incident.attempts,
            owed=any(page.state not in debts.SETTLED for page in pages),
            pages=[PageReply.of(page) for page in pages],
            output=self._outputs.get(incident.id),
            checkpoint=self._checkpoint(first),
            recovery=recovery.state if recovery else None,
            signals=msgspec.to_builtins(
                grouping.signals(one.finding for one in grouping.of_leading_attempt(ranked))
            ),
            alerts=[self.alert(alert) for alert in ranked],
        )

    def _run_fields(self, run_pk: int) -> dict[str, Any]:
        run = self._runs[run_pk]
        return {"run": run.id, "run_name": run.name, "project": run.project}

    def _is_silenced(self, alert: Alert) -> bool:
        return alert.is_firing and not self._routes.audible(self._runs[alert.run_pk], [alert])

    def _checkpoint(self, alert: Alert) -> CheckpointReply | None:
        found = lineage.checkpoint_before(alert, self._histories[alert.run_pk])
        return CheckpointReply(step=found.step, path=found.path) if found else None
