"""Roll-backs: what wrappers and trainers ask, and what the run's page shows."""

from asyncio import wrap_future
from typing import Annotated

import msgspec
from fastapi import APIRouter
from pydantic import BaseModel, Field

from stepwatch import limits
from stepwatch.wire import CheckIn, Order, ProgramEnding
from stepwatch_server.alerts import lineage
from stepwatch_server.alerts.recovery import decisions, stories
from stepwatch_server.alerts.recovery import job as jobs
from stepwatch_server.api.fields import ClockOffset, Name, RunId, SenderBody, Text
from stepwatch_server.api.routes.incident_replies import CheckpointReply
from stepwatch_server.api.services import App
from stepwatch_server.store import checkpoints, events, incidents, recoveries, runs
from stepwatch_server.store.recoveries import State

router = APIRouter(tags=["Recovery"])


class CheckInBody(SenderBody):
    wrapper: Name = Field(description="The same through all of one wrapper's launches")
    number: int = Field(ge=0, lt=2**30, description="The recovery that launched the program; 0 at first")
    tries: int = Field(ge=0, le=limits.MAX_RECOVERIES)
    grace: float = Field(ge=0, le=limits.MAX_GRACE_SECONDS)
    rules: list[Name] = Field([], max_length=100, description="To roll back for, besides the usual")
    ending: ProgramEnding | None = None
    found: Annotated[list[Text], Field(max_length=decisions.MAX_CANDIDATES)] | None = Field(
        None, description="Those of the proposed checkpoints that this node can see"
    )


class OrdersReply(BaseModel):
    order: Order
    checkpoints: list[str] = Field(
        description="With `wait`, those to look for; with `relaunch`, the one chosen"
    )
    onset: int | None
    reason: str | None = Field(description="Why recovery has been given up")
    broken: bool = Field(description="With `exit`: a rule stopped the program")
    warning: str | None


class GoodCheckpoints(BaseModel):
    checkpoints: list[CheckpointReply] = Field(description="The latest first")


class RecoveryReply(BaseModel):
    number: int
    incident: int
    title: str = Field(description="What had gone wrong")
    by: str | None = Field(description="Who asked for it, unless a rule did")
    state: State
    reason: str | None
    request: events.RequestState
    attempt: int = Field(description="The one that failed, numbered as in the timeline")
    asked_at: float
    onset_step: int | None = Field(description="Null for a crash or a hang")
    reached_step: int | None
    checkpoint: CheckpointReply | None
    resumed_at: float | None
    notes: list[str] = Field(
        description="The new attempt's first annotations, up to the step that had been reached"
    )


class StoryReply(BaseModel):
    recoveries: list[RecoveryReply] = Field(description="Each after a relapse of the one before")
    goal_step: int | None = Field(description="Where it counts as having worked")
    steps_lost: int | None
    seconds_lost: float | None


class Stories(BaseModel):
    stories: list[StoryReply] = Field(description="Oldest first")
    obstacles: dict[int, str | None] = Field(
        description="By firing incident, why it cannot be rolled back now"
    )


@router.post("/runs/{run_id}/recoveries")
async def check_in(run_id: RunId, body: CheckInBody, app: App, offset: ClockOffset) -> OrdersReply:
    """For `stepwatch run --recover`: say how the program stands on this node, and hear what to do."""
    told = CheckIn(**body.model_dump(exclude=set(SenderBody.model_fields)))
    orders = await wrap_future(app.ingest.check_in(run_id, body.sender(offset), told))
    return OrdersReply(**msgspec.structs.asdict(orders))


@router.get("/runs/{run_id}/checkpoints")
def list_good_checkpoints(run_id: RunId, app: App) -> GoodCheckpoints:
    """Those that the newest attempt descends from, and that were saved before any failure began."""
    with app.db.read() as reader:
        history = checkpoints.history_of(reader, runs.get(reader, run_id))
    good = [saved for saved in lineage.good_checkpoints(history) if saved.path][: decisions.MAX_CANDIDATES]
    return GoodCheckpoints(checkpoints=[CheckpointReply(step=one.step, path=one.path) for one in good])


@router.get("/runs/{run_id}/recoveries")
def list_recoveries(run_id: RunId, app: App) -> Stories:
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        job, firing = jobs.current(reader, run), incidents.open_on(reader, [run.pk])
        obstacles = {incident.id: decisions.obstacle(reader, run, job, incident) for incident in firing}
        if not (found := recoveries.of_run(reader, run)):
            return Stories(stories=[], obstacles=obstacles)
        attempts = runs.attempts_of(reader, run)
        happened = events.of_run(reader, run)
    numbers = {attempt.pk: number for number, attempt in enumerate(attempts, start=1)}
    states = events.request_states(happened, run, attempts)

    def reply(one: recoveries.Recovery) -> RecoveryReply:
        own = (
            event for event in happened if event.kind == "annotation" and event.attempt_pk == one.resumed_pk
        )
        notes = [
            event.text for event in own if one.resumed_pk and (event.step or 0) <= (one.reached_step or 0)
        ]
        saved = one.checkpoint_path and {"step": one.checkpoint_step, "path": one.checkpoint_path}
        derived: dict[str, object] = {
            "incident": one.incident_pk,
            "by": one.person,
            "attempt": numbers[one.attempt_pk],
        }
        derived |= {"request": states[one.request_id], "checkpoint": saved, "notes": notes[:3]}
        return RecoveryReply.model_validate(msgspec.to_builtins(one) | derived)

    return Stories(
        obstacles=obstacles,
        stories=[
            StoryReply(
                recoveries=[reply(one) for one in story.recoveries],
                goal_step=story.goal_step,
                steps_lost=story.steps_lost,
                seconds_lost=story.seconds_lost,
            )
            for story in stories.of_run(found)
        ],
    )
