"""Silences stop notifications for a while. Alerts are still raised and shown."""

import time

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stepwatch_server.api.access import Caller
from stepwatch_server.api.fields import Body, Name, RunId, Text
from stepwatch_server.api.routes.alerts import Id
from stepwatch_server.api.services import App
from stepwatch_server.errors import InvalidInput
from stepwatch_server.store import runs, silences
from stepwatch_server.store.silences import Silence
from stepwatch_server.store.transaction import Transaction

router = APIRouter(tags=["Silences"])

_YEAR = 366 * 24 * 3600


class SilenceBody(Body):
    """At least one of `run`, `project` and `rule`. An alert must match all that are given."""

    run: RunId | None = None
    project: Name | None = None
    rule: Name | None = None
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

    @classmethod
    def of(cls, silence: Silence) -> "SilenceReply":
        return cls.model_validate({**silence._asdict(), "by": silence.author})


class SilenceList(BaseModel):
    silences: list[SilenceReply]


@router.get("/silences")
def list_silences(app: App) -> SilenceList:
    """Those that have not expired, newest first."""
    with app.db.read() as reader:
        return SilenceList(
            silences=[SilenceReply.of(found) for found in silences.active(reader, time.time())]
        )


@router.post("/silences")
def add_silence(body: SilenceBody, app: App, caller: Caller) -> SilenceReply:
    """What is still firing on a live run when the silence ends is sent then."""
    if body.run is None and body.project is None and body.rule is None:
        raise InvalidInput("run, project, rule: give at least one, or the silence would cover everything")

    def work(tx: Transaction) -> Silence:
        run = None if body.run is None else runs.lock(tx, body.run)
        return silences.add(
            tx, run=run, **body.model_dump(exclude={"run"}), author=caller.name, now=time.time()
        )

    return SilenceReply.of(app.db.write(work, run_id=body.run or ""))


@router.delete("/silences/{silence_id}", status_code=204)
def delete_silence(silence_id: Id, app: App) -> None:
    app.db.write(lambda tx: silences.remove(tx, silence_id))
