"""Notices that wait to be sent. Each is written with the alert that causes it, and removed once sent."""

import uuid
from collections.abc import Collection
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import delete, exists, func, select, update

from stepwatch_server.detect.finding import Finding
from stepwatch_server.store.alerts import Ending
from stepwatch_server.store.channels import Channel
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.alerts import channels, outbox
from stepwatch_server.store.transaction import Reader, Transaction

Event = Literal["firing", "escalated", "reminder", "resolved"]

_MSGPACK = 1


class Notice(msgspec.Struct, frozen=True, kw_only=True, tag="incident"):
    """An incident as it stood when something happened to it."""

    id: str
    event: Event
    time: float
    run: str
    run_name: str
    project: str
    incident: int
    opened_at: float
    alert: int  # the id of the first of `findings`
    findings: list[Finding]  # the leading one first
    onset_step: int
    checkpoint: tuple[int, str] | None = None
    ending: Ending | None = None


class Greeting(msgspec.Struct, frozen=True, tag="test"):
    """The message that tests a channel."""

    id: str
    time: float


class Claim(NamedTuple):
    """The sole right to send a channel's oldest notices, by key, until `channel.free_at`."""

    channel: Channel
    notices: dict[int, Notice | Greeting]


class Outcome(NamedTuple):
    time: float
    ok: bool
    detail: str
    done: Collection[int]  # the keys of notices that need no further try
    free_at: float


_decode = msgspec.msgpack.Decoder(Notice | Greeting).decode
_HAS_NOTICES = exists().where(outbox.c.channel_pk == channels.c.pk)


def add(tx: Transaction, channel: Channel, notice: Notice | Greeting, run: Run | None = None) -> None:
    owners = {"channel_pk": channel.id, "run_pk": run.pk if run else None}
    tx.execute(outbox.insert(), {**owners, "encoding": _MSGPACK, "notice": msgspec.msgpack.encode(notice)})
    tx.announce("outbox")


def depth(reader: Reader) -> int:
    return reader.execute(select(func.count()).select_from(outbox)).scalar_one()


def depth_by_channel(reader: Reader) -> dict[int, int]:
    query = select(outbox.c.channel_pk, func.count()).group_by(outbox.c.channel_pk)
    return {row[0]: row[1] for row in reader.execute(query)}


def free_times(reader: Reader) -> dict[int, float]:
    """For each channel with notices waiting, when it may next be claimed."""
    query = select(channels.c.pk, channels.c.free_at).where(_HAS_NOTICES)
    return {row.pk: row.free_at for row in reader.execute(query)}


def claim(tx: Transaction, channel_id: int, now: float, duration: float, limit: int) -> Claim | None:
    """None if the channel is claimed, resting or has nothing to send."""
    free = select(channels.c.pk).where(channels.c.pk == channel_id, channels.c.free_at <= now)
    if tx.execute(free.with_for_update(key_share=True, skip_locked=True)).first() is None:
        return None
    oldest = select(outbox.c.pk, outbox.c.notice).where(outbox.c.channel_pk == channel_id)
    notices = {row.pk: _decode(row.notice) for row in tx.execute(oldest.order_by(outbox.c.pk).limit(limit))}
    if not notices:
        return None
    lease = update(channels).where(channels.c.pk == channel_id)
    lease = lease.values(lease=uuid.uuid4().hex, free_at=now + duration)
    return Claim(Channel(*tx.execute(lease.returning(*channels.c)).one()), notices)


def settle(tx: Transaction, claimed: Claim, outcome: Outcome) -> None:
    """Record a try and release the channel, unless the lease ran out and another sender holds it."""
    channel = claimed.channel
    tx.execute(
        update(channels)
        .where(channels.c.pk == channel.id, channels.c.lease == channel.lease)
        .values(
            lease=None,
            free_at=outcome.free_at,
            failed_tries=0 if outcome.done else channel.failed_tries + 1,
            last_time=outcome.time,
            last_ok=outcome.ok,
            last_detail=outcome.detail,
        )
    )
    tx.execute(delete(outbox).where(outbox.c.pk.in_(outcome.done)))
    tx.announce("outbox")
    if (outcome.ok, outcome.detail) != (channel.last_ok, channel.last_detail):
        tx.announce("settings")


def release_all(tx: Transaction, free_at: float) -> None:
    """Break every lease. Only for a server that knows itself to be alone."""
    tx.execute(update(channels).where(channels.c.lease.is_not(None)).values(lease=None, free_at=free_at))
