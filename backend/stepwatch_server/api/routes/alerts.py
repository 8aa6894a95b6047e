"""Alerts and the incidents that group them, firing and past, and what people say to them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field

from stepwatch_server.alerts import answers, debts
from stepwatch_server.api.access import Caller
from stepwatch_server.api.fields import Body, Name, RunId, Text
from stepwatch_server.api.routes.incident_replies import AlertReply, Describer, IncidentReply
from stepwatch_server.api.services import App, Services
from stepwatch_server.detect.finding import Severity
from stepwatch_server.errors import InvalidInput
from stepwatch_server.store import alerts, inbox, incidents
from stepwatch_server.store.alerts import State
from stepwatch_server.store.incidents import Incident, Verdict
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

router = APIRouter(tags=["Alerts"])

MAX_ID = 2**63 - 1
MAX_LISTED = 5000
Id = Annotated[int, Path(ge=1, le=MAX_ID)]
IdField = Annotated[int, Field(ge=1, le=MAX_ID)]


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
    before: IdField | None = Field(None, description="The last id of the previous page")
    limit: int = Field(500, ge=1, le=MAX_LISTED)


class IncidentNarrowing(Narrowing):
    owner: Name | None = None
    verdict: Verdict | None = None
    owed: bool = Field(False, description="Only those with a page that is neither accepted nor dismissed")
    search: Name | None = Field(
        None, description="Words from a run's id, name, project or owner, or an alert"
    )
    sort: inbox.Order = Field("newest", description="`urgency`: worst first, and of those the unattended")


class Attention(BaseModel):
    critical: int = Field(description="Firing incidents that are neither acknowledged nor silenced")
    warning: int
    owed: int = Field(description="Incidents with a page that is neither accepted nor dismissed")
    stuck: int = Field(
        description="Those of them that a channel has failed to take, or that none is left for"
    )
    disk_full: bool


class VerdictBody(Body):
    verdict: Verdict
    reason: Text | None = None


class Dismissal(Body):
    incidents: list[IdField] = Field(min_length=1, max_length=MAX_LISTED)
    channel: IdField | None = Field(None, description="Only what is owed to this channel")


@router.get("/alerts")
def list_alerts(only: Annotated[Narrowing, Query()], app: App) -> AlertList:
    """Newest first."""
    with app.db.read() as reader:
        found = alerts.listed(reader, alerts.AlertFilter(**only.model_dump()))
        describe = Describer(reader, incidents.by_id(reader, {alert.incident_id for alert in found}))
    return AlertList(alerts=[describe.alert(alert) for alert in found])


@router.get("/incidents")
def list_incidents(only: Annotated[IncidentNarrowing, Query()], app: App) -> IncidentList:
    """Newest first by default. An incident holds the symptoms of one failure, and pages once."""
    if only.before and only.sort != "newest":
        raise InvalidInput("before: pages only through the newest first; raise `limit` instead")
    with app.db.read() as reader:
        found = inbox.listed(reader, inbox.IncidentFilter(**only.model_dump(exclude_none=True)), time.time())
        describe = Describer(reader, found)
    return IncidentList(incidents=[describe.incident(incident) for incident in found])


@router.get("/attention")
def count_attention(app: App) -> Attention:
    """What needs somebody now."""
    with app.db.read() as reader:
        firing = inbox.unattended(reader, time.time())
        return Attention(
            critical=firing.get("critical", 0),
            warning=firing.get("warning", 0),
            owed=inbox.count_owed(reader),
            stuck=inbox.count_stuck(reader),
            disk_full=app.db.is_disk_full,
        )


@router.post("/incidents/{incident_id}/acknowledge")
def acknowledge(incident_id: Id, app: App, caller: Caller) -> IncidentReply:
    """Stop the incident's reminders. It pages again only if it gets worse."""
    return _answer(app, incident_id, partial(answers.acknowledge, author=caller.name))


@router.post("/incidents/{incident_id}/verdict")
def give_verdict(incident_id: Id, body: VerdictBody, app: App, caller: Caller) -> IncidentReply:
    """`false_alarm` and `expected` end the incident, with its reminders, owed pages and rules' requests."""
    return _answer(app, incident_id, partial(answers.give_verdict, author=caller.name, **body.model_dump()))


@router.post("/incidents/{incident_id}/rollback")
def roll_back(incident_id: Id, app: App, caller: Caller) -> IncidentReply:
    """Stop a job under `stepwatch run --recover`, and launch it again from before the onset."""
    return _answer(app, incident_id, partial(answers.roll_back, author=caller.name))


@router.post("/incidents/{incident_id}/close")
def close(incident_id: Id, app: App, caller: Caller) -> IncidentReply:
    """End a `closable` incident, and dismiss what it owes."""
    return _answer(app, incident_id, partial(answers.close, author=caller.name))


@router.post("/pages/dismiss", status_code=204)
def dismiss_pages(body: Dismissal, app: App, caller: Caller) -> None:
    """Give up on what these incidents owe. It is never sent, and no resolution follows it."""

    def work(tx: Transaction) -> None:
        for incident_id in sorted(set(body.incidents)):
            debts.dismiss(tx, *answers.lock(tx, incident_id), caller.name, time.time(), body.channel)

    app.db.write(work)


def _answer(
    app: Services, incident_id: int, say: Callable[[Transaction, Run, Incident, float], None]
) -> IncidentReply:
    def work(tx: Transaction) -> IncidentReply:
        say(tx, *answers.lock(tx, incident_id), time.time())
        incident = incidents.get(tx, incident_id)
        return Describer(tx, [incident]).incident(incident)

    return app.db.write(work)
