"""Channels: where incidents are sent. A URL or a secret goes in, and never comes out."""

import re
import time
from typing import Annotated

from fastapi import APIRouter
from pydantic import AfterValidator, BaseModel, Field

from stepwatch_server.alerts import channels, posting
from stepwatch_server.api.fields import Body, Name, Text
from stepwatch_server.api.routes.alerts import Id
from stepwatch_server.api.services import App, Services
from stepwatch_server.detect.finding import Severity
from stepwatch_server.store import channels as stored
from stepwatch_server.store import outbox, owners
from stepwatch_server.store.channels import Channel, Kind
from stepwatch_server.store.transaction import Reader

router = APIRouter(tags=["Channels"])

_TEST_PATIENCE = posting.TIMEOUT + 3

Secret = Annotated[Text, Field(json_schema_extra={"writeOnly": True})]
Projects = Annotated[list[Name], Field(max_length=1000, description="Empty for every project")]
Owners = Annotated[list[Name], Field(max_length=1000, description="Empty for everybody's runs")]
Tags = Annotated[list[Name], Field(max_length=1000, description="A run needs one of them; empty for any run")]
Delay = Annotated[
    float,
    Field(
        gt=0, le=7 * 24 * 3600, description="It hears only of incidents unacknowledged for so many seconds"
    ),
]


def _member_id(text: str) -> str:
    if not re.fullmatch(r"[UW][A-Z0-9]{2,30}", text.strip()):
        raise ValueError('must be a member id such as U024BE7LH, from "Copy member ID" in a Slack profile')
    return text.strip()


class ChannelBody(Body):
    name: Name
    kind: Kind = "slack"
    url: Secret
    secret: Secret | None = Field(None, description="Signs a generic webhook; by default, one is generated")
    projects: Projects = Field(default_factory=list)
    owners: Owners = Field(default_factory=list)
    tags: Tags = Field(default_factory=list)
    escalate_after: Delay | None = None
    min_severity: Severity = "critical"
    notify_finished: bool = Field(False, description="It also hears of each run that finishes")
    include_samples: bool = Field(False, description="Its pages quote what the model wrote")


class ChannelPatch(Body):
    name: Name | None = None
    url: Secret | None = None
    secret: Secret | None = None
    projects: Projects | None = None
    owners: Owners | None = None
    tags: Tags | None = None
    escalate_after: Delay | None = None
    min_severity: Severity | None = None
    notify_finished: bool | None = None
    include_samples: bool | None = None


class Delivery(BaseModel):
    time: float
    ok: bool
    detail: str


class ChannelReply(BaseModel):
    id: int
    name: str
    kind: Kind
    projects: Projects
    owners: Owners
    tags: Tags
    escalate_after: Delay | None
    min_severity: Severity
    notify_finished: bool
    include_samples: bool
    managed: bool = Field(description=f"It comes from {channels.VARIABLE}")
    waiting: int = Field(description="Notices not yet sent")
    owed: int = Field(description="Incidents whose page it has not accepted")
    last_delivery: Delivery | None


class NewChannel(ChannelReply):
    generated_secret: str | None = Field(description="Shown this once, if the server chose the secret")


class ChannelList(BaseModel):
    channels: list[ChannelReply]


class OwnerBody(Body):
    slack_member: Annotated[str, AfterValidator(_member_id)] = Field(examples=["U024BE7LH"])


class OwnerReply(BaseModel):
    name: str
    slack_member: str


class OwnerList(BaseModel):
    owners: list[OwnerReply]


_AS_STORED = [name for name in ChannelReply.model_fields if name in Channel.__dataclass_fields__]


def _describe(reader: Reader, chosen: list[Channel]) -> list[ChannelReply]:
    waiting, owed = outbox.depth_by_channel(reader), outbox.owed_by_channel(reader)
    return [
        ChannelReply(
            **{name: getattr(channel, name) for name in _AS_STORED},
            managed=channel.managed_by is not None,
            waiting=waiting.get(channel.id, 0),
            owed=len(owed[channel.id]),
            last_delivery=_last_delivery(channel),
        )
        for channel in chosen
    ]


def _last_delivery(channel: Channel) -> Delivery | None:
    tried = {"time": channel.last_time, "ok": channel.last_ok, "detail": channel.last_detail}
    return None if channel.last_time is None else Delivery.model_validate(tried)


def _current(app: Services, channel_id: int) -> ChannelReply:
    with app.db.read() as reader:
        return _describe(reader, [stored.get(reader, channel_id)])[0]


@router.get("/channels")
def list_channels(app: App) -> ChannelList:
    with app.db.read() as reader:
        return ChannelList(channels=_describe(reader, stored.listed(reader)))


@router.post("/channels")
def add_channel(body: ChannelBody, app: App) -> NewChannel:
    """The channel is told at once of incidents that are open on live runs."""
    channel = app.db.write(lambda tx: channels.create(tx, **body.model_dump()))
    generated = None if body.secret else channel.secret
    return NewChannel(**_current(app, channel.id).model_dump(), generated_secret=generated)


@router.patch("/channels/{channel_id}")
def edit_channel(channel_id: Id, body: ChannelPatch, app: App) -> ChannelReply:
    """A field that is left out stays as it is, as does a URL or secret that is empty."""
    values = {name: value for name, value in body.model_dump().items() if value not in (None, "")}
    values |= body.model_dump(include={"escalate_after"}, exclude_unset=True)
    app.db.write(lambda tx: channels.edit(tx, channel_id, time.time(), **values))
    return _current(app, channel_id)


@router.delete("/channels/{channel_id}", status_code=204)
def delete_channel(channel_id: Id, app: App) -> None:
    """The pages that it owes stay owed, and go to whichever channel takes their runs."""
    app.db.write(lambda tx: channels.remove(tx, channel_id, time.time()))


@router.post("/channels/{channel_id}/test")
def send_test(channel_id: Id, app: App) -> ChannelReply:
    """Send a test message, and wait for the result in `last_delivery`.

    If the channel is being made to wait, the reply comes at once, and `waiting` counts the message.
    """
    before = app.db.write(lambda tx: channels.greet(tx, channel_id, time.time()))
    deadline = time.time() + _TEST_PATIENCE
    is_resting = before.lease is None and before.free_at > deadline - posting.TIMEOUT
    while not is_resting and time.time() < deadline:
        with app.db.read() as reader:
            if not outbox.has_greeting(reader, channel_id):
                break
        time.sleep(0.05)
    return _current(app, channel_id)


@router.get("/owners")
def list_owners(app: App) -> OwnerList:
    """The owners whom pages mention."""
    with app.db.read() as reader:
        members = owners.slack_members(reader)
    return OwnerList(owners=[OwnerReply(name=name, slack_member=member) for name, member in members.items()])


@router.put("/owners/{name:path}")
def save_owner(name: Name, body: OwnerBody, app: App) -> OwnerReply:
    """Pages for this owner's runs mention that member of Slack."""
    app.db.write(lambda tx: owners.save(tx, name, body.slack_member))
    return OwnerReply(name=name, slack_member=body.slack_member)


@router.delete("/owners/{name:path}", status_code=204)
def delete_owner(name: Name, app: App) -> None:
    app.db.write(lambda tx: owners.remove(tx, name))
