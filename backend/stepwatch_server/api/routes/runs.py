"""Describing, editing and deleting runs."""

from asyncio import wrap_future
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import AfterValidator, BaseModel, Field

from stepwatch.limits import MAX_TAGS
from stepwatch.wire import StopCause
from stepwatch_server.api.access import Caller
from stepwatch_server.api.access.keyring import LOCAL_USER
from stepwatch_server.api.fields import Body, ClockOffset, Name, RunId, SenderBody, Step, Text, Tree
from stepwatch_server.api.replies import TrustedJSON
from stepwatch_server.api.routes import run_list
from stepwatch_server.api.services import App
from stepwatch_server.detect.roles import ROLES
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.ingest.status import StatusReport
from stepwatch_server.store.runs import Source, Status

router = APIRouter(tags=["Runs"])
router.include_router(run_list.router)


def _known_role(role: str) -> str:
    if role != "none" and role not in ROLES:
        raise ValueError(f"unknown role; use none or one of {', '.join(ROLES)}")
    return role


_Role = Annotated[str, AfterValidator(_known_role)]


class _Description(Body):
    name: Name | None = None
    project: Name | None = None
    group: Name | Literal[""] | None = Field(None, description="Empty for none")
    owner: Name | Literal[""] | None = Field(None, description="By default the token's name, or the user's")
    tags: list[Name] | None = Field(None, max_length=MAX_TAGS)
    notes: Text | None = None
    roles: dict[Name, _Role] | None = Field(
        None, description="Metric names to roles. PUT adds to the overrides, and PATCH replaces them"
    )


class _EndingBody(Body):
    status: Status | None = None
    status_reason: Text | None = None
    stop_cause: StopCause | None = None
    exit_code: Step | None = Field(None, description="Negative for the signal that killed the program")
    output_tail: Text | None = Field(None, description="The last of what the program printed")

    def report(self) -> StatusReport | None:
        if self.status is None:
            return None
        return StatusReport(
            self.status, self.status_reason, self.stop_cause, self.exit_code, self.output_tail
        )


class RunReport(_EndingBody, _Description, SenderBody):
    config: Tree | None = Field(None, description="Merged into the run's by top-level key")
    environment: Tree | None = Field(None, description="Such as `host` and `git_commit`; merged likewise")
    total_steps: Step | None = None
    source: Source | None = Field(None, description="Runs from `import` and `demo` notify nobody")


class RunPatch(_Description):
    archived: bool | None = None
    role_changes: dict[Name, _Role | None] | None = Field(
        None, description="Changes these metrics' overrides and no others; null removes one"
    )


class RunStanding(BaseModel):
    """All that an ingest token learns of a run."""

    id: str
    status: Status


@router.put("/runs/{run_id}", response_model=run_list.RunReply | RunStanding)
async def report_run(
    run_id: RunId, body: RunReport, app: App, caller: Caller, offset: ClockOffset
) -> Response:
    """Create the run, or update the fields that are given, except those that a person has set."""
    fields = body.model_dump(exclude={*_EndingBody.model_fields, *SenderBody.model_fields}, exclude_none=True)
    edit = Edit(**fields, rank=body.rank or 0, token_name=None if caller == LOCAL_USER else caller.name)
    # Not on a thread: a launch's ranks would take them all, and keep out another run's report of a crash.
    status = await wrap_future(app.ingest.report(run_id, edit, body.sender(offset), body.report()))
    if caller.scope == "ingest":
        return TrustedJSON({"id": run_id, "status": status})
    return await run_in_threadpool(run_list.described, app, run_id, with_summary=body.launch is None)


@router.patch("/runs/{run_id}", response_model=run_list.RunReply)
def edit_run(run_id: RunId, body: RunPatch, app: App) -> Response:
    """Rename, tag, note or archive a run, or set its role overrides. What is changed here, stays."""
    fields = body.model_dump(exclude={"roles", "role_changes"}, exclude_none=True)
    roles = {**(body.roles or {}), **(body.role_changes or {})}
    app.ingest.edit(run_id, Edit(**fields, roles=roles, replace_roles=body.roles is not None)).result()
    return run_list.described(app, run_id)


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(run_id: RunId, app: App) -> None:
    """Delete the run with its points and alerts, for good. A live trainer is told, and trains on."""
    app.ingest.delete(run_id)
