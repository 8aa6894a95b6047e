"""Notices that wait to be sent. A page is written with its alert, and stays until accepted or dismissed."""

import uuid
from collections import defaultdict
from collections.abc import Collection
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, case, delete, exists, func, select, update

from stepwatch_server.detect.finding import Finding
from stepwatch_server.store import pages, recoveries
from stepwatch_server.store.alerts import Ending
from stepwatch_server.store.channels import Channel
from stepwatch_server.store.incidents import Verdict
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.alerts import channels, outbox
from stepwatch_server.store.transaction import Reader, Transaction

Occasion = Literal["firing", "escalated", "reminder", "resolved"]
PAGES: tuple[Occasion, ...] = ("firing", "escalated")

_MSGPACK = 1
_FINISHED = "finished"


class RecoveryNote(msgspec.Struct, frozen=True, kw_only=True):
    """How the roll-backs for an incident came out."""

    state: recoveries.State
    reason: str | None
    rollbacks: int
    checkpoint: tuple[int, str] | None  # that the last one resumed from
    steps_lost: int | None
    seconds_lost: float | None


class Quote(msgspec.Struct, frozen=True):
    """A little of what the model wrote."""

    side: Literal["before", "after"]  # the onset
    step: int
    text: str


class Notice(msgspec.Struct, frozen=True, kw_only=True, tag="incident"):
    """An incident as it stood when something happened to it."""

    id: str
    event: Occasion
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
    attempts: int = 1
    output: str | None = None  # the last of what a crashed program printed
    owner: str | None = None
    slack_member: str | None = None  # the owner's
    is_unanswered: bool = False  # it comes to this channel because nobody acknowledged it
    verdict: Verdict | None = None
    recovery: RecoveryNote | None = None
    delay: float = 0  # from `time` until it is sent
    quotes: list[Quote] = []  # looked up as it is sent, and only for a channel that asks


class Greeting(msgspec.Struct, frozen=True, tag="test"):
    """The message that tests a channel."""

    id: str
    time: float


class Finish(msgspec.Struct, frozen=True, kw_only=True, tag="finished"):
    """A run as it stood when it finished."""

    id: str
    time: float
    run: str
    run_name: str
    project: str
    owner: str | None
    step: int | None
    seconds: float
    still_firing: str | None  # the title of its worst alert
    main_metric: tuple[str, float] | None = None  # with its last value, which is looked up when it is sent


Queued = Notice | Finish | Greeting


class Waiting(NamedTuple):
    key: int
    channel_id: int
    event: Occasion
    refusal: str | None


class Claim(NamedTuple):
    """The sole right to send a channel's next notices, by key, until `channel.free_at`."""

    channel: Channel
    notices: dict[int, Queued]
    refused: Collection[int]  # for their content, on an earlier try


class DeliveryOutcome(NamedTuple):
    time: float
    ok: bool
    detail: str
    done: Collection[int]  # the keys of notices that need no further try
    free_at: float
    failed_tries: int = 0
    set_aside: Collection[int] = ()  # until `retry_at`, with the later notices of their incidents
    retry_at: float = 0


_decode = msgspec.msgpack.Decoder(Queued).decode
_other = outbox.alias("other")


def _held_up(by: ColumnElement[bool]) -> ColumnElement[bool]:
    """Whether a notice for the same incident and channel is like that."""
    return exists().where(
        _other.c.incident_pk == outbox.c.incident_pk, _other.c.channel_pk == outbox.c.channel_pk, by
    )


def add(tx: Transaction, channel: Channel, notice: Queued, run: Run | None = None) -> None:
    row = {"channel_pk": channel.id, "run_pk": run.pk if run else None, "encoding": _MSGPACK}
    about: dict[str, object] = {"event": _FINISHED} if isinstance(notice, Finish) else {}
    if isinstance(notice, Notice):
        about = {"incident_pk": notice.incident, "event": notice.event}
    tx.execute(outbox.insert(), {**row, **about, "notice": msgspec.msgpack.encode(notice)})
    tx.announce("outbox")


def remove(tx: Transaction, keys: Collection[int]) -> None:
    tx.execute(delete(outbox).where(outbox.c.pk.in_(keys)))
    tx.announce("outbox")


def of_incidents(reader: Reader, incident_ids: Collection[int]) -> dict[int, list[Waiting]]:
    """By incident id, oldest first."""
    columns = outbox.c.incident_pk, outbox.c.pk, outbox.c.channel_pk, outbox.c.event, outbox.c.refusal
    query = select(*columns).where(outbox.c.incident_pk.in_(incident_ids)).order_by(outbox.c.pk)
    found = defaultdict(list)
    for incident_id, *waiting in reader.execute(query):
        found[incident_id].append(Waiting(*waiting))
    return found


def owed_by_channel(reader: Reader) -> dict[int, set[int]]:
    """The ids of the incidents whose pages each channel has yet to accept."""
    query = select(outbox.c.channel_pk, outbox.c.incident_pk).where(outbox.c.event.in_(PAGES))
    found = defaultdict(set)
    for channel_id, incident_id in reader.execute(query):
        found[channel_id].add(incident_id)
    return found


def has_greeting(reader: Reader, channel_id: int) -> bool:
    query = select(outbox.c.pk).where(outbox.c.channel_pk == channel_id, outbox.c.event.is_(None))
    return reader.execute(query).first() is not None


def retry_refused(tx: Transaction, channel: Channel) -> None:
    tx.execute(update(outbox).where(outbox.c.channel_pk == channel.id).values(retry_at=None))
    tx.announce("outbox")


def depth(reader: Reader) -> int:
    return reader.execute(select(func.count()).select_from(outbox)).scalar_one()


def depth_by_channel(reader: Reader) -> dict[int, int]:
    query = select(outbox.c.channel_pk, func.count()).group_by(outbox.c.channel_pk)
    return {row[0]: row[1] for row in reader.execute(query)}


def free_times(reader: Reader, now: float) -> dict[int, float]:
    """For each channel with notices to send, when it may next be claimed."""
    sendable = select(outbox.c.channel_pk).where(~_held_up(_other.c.retry_at > now))
    query = select(channels.c.pk, channels.c.free_at).where(channels.c.pk.in_(sendable))
    return {row.pk: row.free_at for row in reader.execute(query)}


def claim(tx: Transaction, channel_id: int, now: float, duration: float, limit: int) -> Claim | None:
    """None if the channel is claimed, resting or has nothing to send."""
    free = select(channels.c.pk).where(channels.c.pk == channel_id, channels.c.free_at <= now)
    if tx.execute(free.with_for_update(key_share=True, skip_locked=True)).first() is None:
        return None
    sendable = select(outbox.c.pk, outbox.c.notice, outbox.c.refusal).where(
        outbox.c.channel_pk == channel_id, ~_held_up(_other.c.retry_at > now)
    )
    # Somebody is waiting for a test's result, and no page waits for the news that runs have finished.
    urgency = case((outbox.c.event.is_(None), 0), (outbox.c.event == _FINISHED, 2), else_=1)
    order = urgency, _held_up(_other.c.refusal.is_not(None)), outbox.c.pk
    if not (rows := tx.execute(sendable.order_by(*order).limit(limit)).all()):
        return None
    lease = update(channels).where(channels.c.pk == channel_id)
    lease = lease.values(lease=uuid.uuid4().hex, free_at=now + duration)
    channel = Channel(*tx.execute(lease.returning(*channels.c)).one())
    return Claim(
        channel, {row.pk: _decode(row.notice) for row in rows}, {row.pk for row in rows if row.refusal}
    )


def settle(tx: Transaction, claimed: Claim, outcome: DeliveryOutcome) -> None:
    """Record a try and release the channel, unless the lease ran out and another sender holds it."""
    channel = claimed.channel
    tx.execute(
        update(channels)
        .where(channels.c.pk == channel.id, channels.c.lease == channel.lease)
        .values(
            lease=None,
            free_at=outcome.free_at,
            failed_tries=outcome.failed_tries,
            last_time=outcome.time,
            last_ok=outcome.ok,
            last_detail=outcome.detail,
        )
    )
    remove(tx, outcome.done)
    if outcome.set_aside:
        refused = update(outbox).where(outbox.c.pk.in_(outcome.set_aside))
        tx.execute(refused.values(refusal=outcome.detail, retry_at=outcome.retry_at))
    settled = [claimed.notices[key] for key in (*outcome.done, *outcome.set_aside)]
    news = [notice for notice in settled if isinstance(notice, Notice) and notice.event != "resolved"]
    if outcome.ok and news:
        pages.note_accepted(tx, [notice.incident for notice in news], channel.id, outcome.time)
    for notice in news:
        tx.announce("alerts", notice.run)
    if (outcome.ok, outcome.detail) != (channel.last_ok, channel.last_detail):
        tx.announce("settings")


def release_all(tx: Transaction, free_at: float) -> None:
    """Break every lease. Only for a server that knows itself to be alone."""
    tx.execute(update(channels).where(channels.c.lease.is_not(None)).values(lease=None, free_at=free_at))
