"""What happened to a run besides its points: attempts, annotations, checkpoints and requests."""

import time
from asyncio import wrap_future
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stepwatch_server.api.access import Caller
from stepwatch_server.api.fields import Body, ClockOffset, Name, RunId, SenderBody, Step, Text, Time
from stepwatch_server.api.services import App
from stepwatch_server.detect.finding import Severity
from stepwatch_server.errors import Conflict, InvalidInput
from stepwatch_server.store import events, runs
from stepwatch_server.store.events import Action, Event, EventKind, RequestState
from stepwatch_server.store.points import catalog
from stepwatch_server.store.transaction import Transaction

router = APIRouter(tags=["Timeline"])


class EventBody(SenderBody):
    id: Name | None = Field(None, description="Makes a resend harmless")
    kind: Literal["annotation", "checkpoint", "alert", "expected_change"]
    text: Text = Field("", description="The words, or a checkpoint's path")
    severity: Severity = Field("warning", description="An alert's")
    step: Step | None = Field(None, description="By default, the run's last step")
    time: Time | None = None


class RequestBody(Body):
    action: Action
    reason: Text = ""


class EventReply(BaseModel):
    id: str
    kind: EventKind
    step: int | None
    time: float
    text: str
    by: str | None
    state: RequestState | None = Field(description="A request's")

    @classmethod
    def of(cls, event: Event, state: RequestState | None = None) -> "EventReply":
        return cls.model_validate({**event._asdict(), "by": event.author, "state": state})


class Accepted(BaseModel):
    id: str


class AttemptReply(BaseModel):
    number: int = Field(description="From 1, in order of start time")
    launch: str | None
    started: float
    first_step: int | None
    ranks: list[int]


class Timeline(BaseModel):
    events: list[EventReply]
    attempts: list[AttemptReply]


@router.post("/runs/{run_id}/events")
async def add_event(run_id: RunId, body: EventBody, app: App, offset: ClockOffset) -> Accepted:
    """Leave a note, report a checkpoint, raise an alert, or say that the metrics are meant to change."""
    if body.kind == "alert" and not body.text.strip():
        raise InvalidInput("text: an alert needs some words")
    when = time.time() if body.time is None else body.time
    event = Event(body.id or events.new_id(), None, body.kind, body.step, when, body.text, None)
    await wrap_future(app.ingest.add_event(run_id, event, body.sender(offset), body.severity))
    return Accepted(id=event.id)


@router.post("/runs/{run_id}/requests")
def add_request(run_id: RunId, body: RequestBody, app: App, caller: Caller) -> EventReply:
    """Ask the trainer to stop or to save a checkpoint. It learns of this with its next batch or heartbeat."""

    def ask(tx: Transaction) -> Event:
        run = runs.lock(tx, run_id)
        if run.has_ended:
            raise Conflict(f"the run has ended ({run.status}), so nothing would hear the request")
        return events.request(tx, run, body.action, caller.name, body.reason, time.time())

    return EventReply.of(app.db.write(ask, run_id=run_id, urgent=True), "asked")


@router.get("/runs/{run_id}/timeline")
def get_timeline(run_id: RunId, app: App) -> Timeline:
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        series = catalog.of_run(reader, run)
        launched, happened = runs.attempts_of(reader, run), events.of_run(reader, run)
        states = events.request_states(happened, run, launched)
        attempts = [
            AttemptReply(
                number=number,
                launch=attempt.launch or None,
                started=attempt.started,
                first_step=min(
                    (e.first_step for e in series if e.key.attempt_pk == attempt.pk), default=None
                ),
                ranks=sorted({entry.key.rank for entry in series if entry.key.attempt_pk == attempt.pk}),
            )
            for number, attempt in enumerate(launched, start=1)
        ]
        return Timeline(
            events=[EventReply.of(event, states.get(event.id)) for event in happened], attempts=attempts
        )
