"""Channels: where incidents are sent. A URL or a secret goes in, and never comes out."""

import time
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stepwatch_server.alerts import channels, posting
from stepwatch_server.api.fields import Body, Name, Text
from stepwatch_server.api.routes.alerts import Id
from stepwatch_server.api.services import App, Services
from stepwatch_server.detect.finding import Severity
from stepwatch_server.store import channels as stored
from stepwatch_server.store import outbox
from stepwatch_server.store.channels import Channel, Kind

router = APIRouter(tags=["Channels"])

_TEST_PATIENCE = posting.TIMEOUT + 3

Secret = Annotated[Text, Field(json_schema_extra={"writeOnly": True})]
Projects = Annotated[list[Name], Field(max_length=1000, description="Empty for every project")]


class ChannelBody(Body):
    name: Name
    kind: Kind = "slack"
    url: Secret
    secret: Secret | None = Field(None, description="Signs a generic webhook; by default, one is generated")
    projects: Projects = Field(default_factory=list)
    min_severity: Severity = "critical"


class ChannelPatch(Body):
    name: Name | None = None
    url: Secret | None = None
    secret: Secret | None = None
    projects: Projects | None = None
    min_severity: Severity | None = None


class Delivery(BaseModel):
    time: float
    ok: bool
    detail: str


class ChannelReply(BaseModel):
    id: int
    name: str
    kind: Kind
    projects: Projects
    min_severity: Severity
    managed: bool = Field(description=f"It comes from {channels.VARIABLE}")
    waiting: int = Field(description="Notices not yet sent")
    last_delivery: Delivery | None


class NewChannel(ChannelReply):
    generated_secret: str | None = Field(description="Shown this once, if the server chose the secret")


class ChannelList(BaseModel):
    channels: list[ChannelReply]


def _describe(channel: Channel, waiting: int) -> ChannelReply:
    tried = {"time": channel.last_time, "ok": channel.last_ok, "detail": channel.last_detail}
    return ChannelReply(
        id=channel.id,
        name=channel.name,
        kind=channel.kind,
        projects=channel.projects,
        min_severity=channel.min_severity,
        managed=channel.managed_by is not None,
        waiting=waiting,
        last_delivery=None if channel.last_time is None else Delivery.model_validate(tried),
    )


def _current(app: Services, channel_id: int) -> ChannelReply:
    with app.db.read() as reader:
        return _describe(stored.get(reader, channel_id), outbox.depth_by_channel(reader).get(channel_id, 0))


@router.get("/channels")
def list_channels(app: App) -> ChannelList:
    with app.db.read() as reader:
        waiting = outbox.depth_by_channel(reader)
        return ChannelList(channels=[_describe(one, waiting.get(one.id, 0)) for one in stored.listed(reader)])


@router.post("/channels")
def add_channel(body: ChannelBody, app: App) -> NewChannel:
    """The channel is told at once of incidents that are open on live runs."""
    channel = app.db.write(lambda tx: channels.create(tx, **body.model_dump()))
    generated = None if body.secret else channel.secret
    return NewChannel(**_describe(channel, 0).model_dump(), generated_secret=generated)


@router.patch("/channels/{channel_id}")
def edit_channel(channel_id: Id, body: ChannelPatch, app: App) -> ChannelReply:
    """A field that is left out stays as it is, as does a URL or secret that is empty."""
    values = {name: value for name, value in body.model_dump().items() if value not in (None, "")}
    app.db.write(lambda tx: channels.edit(tx, channel_id, **values))
    return _current(app, channel_id)


@router.delete("/channels/{channel_id}", status_code=204)
def delete_channel(channel_id: Id, app: App) -> None:
    app.db.write(lambda tx: channels.remove(tx, channel_id))


@router.post("/channels/{channel_id}/test")
def send_test(channel_id: Id, app: App) -> ChannelReply:
    """Send a test message, and wait for the result in `last_delivery`.

    If the channel is being made to wait, the reply comes at once, and `waiting` counts the message.
    """
    before = app.db.write(lambda tx: channels.greet(tx, channel_id, time.time()))
    deadline = time.time() + _TEST_PATIENCE
    is_resting = before.lease is None and before.free_at > deadline - posting.TIMEOUT
    while True:
        channel = _current(app, channel_id)
        latest = channel.last_delivery
        has_failed = latest is not None and latest.time != before.last_time and not latest.ok
        if not channel.waiting or has_failed or is_resting or time.time() > deadline:
            return channel
        time.sleep(0.05)
