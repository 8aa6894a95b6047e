"""Silences stop notifications for a while. Alerts are still raised and shown."""

import time
from difflib import get_close_matches
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, BeforeValidator, Field

from stepwatch_server.api.access import Caller
from stepwatch_server.api.fields import Body, Name, RunId, Text
from stepwatch_server.api.routes.alerts import Id
from stepwatch_server.api.services import App, Services
from stepwatch_server.errors import InvalidInput
from stepwatch_server.store import alerts, runs, silences
from stepwatch_server.store.silences import Silence
from stepwatch_server.store.transaction import Reader, Transaction

router = APIRouter(tags=["Silences"])

_YEAR = 366 * 24 * 3600
_TRIMMED = BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)


class SilenceBody(Body):
    """At least one of `run`, `project` and `rule`. An alert must match all that are given."""

    run: Annotated[RunId, _TRIMMED] | None = None
    project: Name | None = None
    rule: Annotated[Name, _TRIMMED] | None = None
    reason: Text = ""
    duration: float = Field(gt=0, le=_YEAR, description="Seconds from now")


class SilenceReply(BaseModel):
    id: int
    run: str | None
    project: str | None
    rule: str | None
    reason: str
    by: str | None
    created: float
    expires: float
    project_has_runs: bool = Field(description="False if it names a project that no run is in, as yet")

    @classmethod
    def of(cls, reader: Reader, silence: Silence) -> "SilenceReply":
        has_runs = silence.project is None or silences.has_runs(reader, silence.project)
        return cls.model_validate({**silence._asdict(), "by": silence.author, "project_has_runs": has_runs})


class SilenceList(BaseModel):
    silences: list[SilenceReply]


@router.get("/silences")
def list_silences(app: App) -> SilenceList:
    """Those that have not expired, newest first."""
    with app.db.read() as reader:
        return SilenceList(
            silences=[SilenceReply.of(reader, found) for found in silences.active(reader, time.time())]
        )


@router.post("/silences")
def add_silence(body: SilenceBody, app: App, caller: Caller) -> SilenceReply:
    """What is still firing when the silence ends is sent then, even if its run has ended."""
    if body.run is None and body.project is None and body.rule is None:
        raise InvalidInput("run, project, rule: give at least one, or the silence would cover everything")

    def work(tx: Transaction) -> SilenceReply:
        run = None if body.run is None else runs.lock(tx, body.run)
        project = body.project
        if project is not None and not silences.has_runs(tx, project):
            project = project.strip() or project
        if run and project not in (None, run.project):
            raise InvalidInput(
                f"project: the run {run.id!r} is in {run.project!r}, so this would cover nothing"
            )
        if body.rule is not None:
            _check_rule(app, tx, body.rule)
        rest = body.model_dump(exclude={"run", "project"})
        silence = silences.add(tx, run=run, project=project, **rest, author=caller.name, now=time.time())
        return SilenceReply.of(tx, silence)

    return app.db.write(work, run_id=body.run or "")


def _check_rule(app: Services, reader: Reader, name: str) -> None:
    known = [rule.name for rule in app.rulebook.current(reader).describe()]
    if name not in known and not alerts.runs_firing(reader, name):
        guess = "".join(f" (did you mean {close!r}?)" for close in get_close_matches(name, known, n=1))
        raise InvalidInput(f"rule: there is no rule called {name!r}{guess}")


@router.delete("/silences/{silence_id}", status_code=204)
def delete_silence(silence_id: Id, app: App) -> None:
    app.db.write(lambda tx: silences.remove(tx, silence_id))
