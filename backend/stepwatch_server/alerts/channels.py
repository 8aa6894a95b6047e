"""Adding, editing and testing channels, and the one that comes from the environment."""

import uuid
from typing import Any

from stepwatch_server.alerts import debts, delivery, posting
from stepwatch_server.alerts.kinds import KINDS
from stepwatch_server.errors import Conflict
from stepwatch_server.store import channels, outbox
from stepwatch_server.store.channels import Channel, Kind
from stepwatch_server.store.outbox import Greeting
from stepwatch_server.store.transaction import Reader, Transaction

VARIABLE = "STEPWATCH_SLACK_WEBHOOK"

_UNTRIED = {"failed_tries": 0, "last_time": None, "last_ok": None, "last_detail": None}


def create(tx: Transaction, name: str, kind: Kind, url: str, secret: str | None, **routing: Any) -> Channel:
    _check_url(tx, url)
    return channels.add(tx, name, kind, url, secret=KINDS[kind].secret_for(secret), **routing)


def edit(tx: Transaction, channel_id: int, now: float, **values: Any) -> Channel:
    """What the channel owes is tried again at once, or handed on if it no longer hears of that run."""
    channel = channels.get(tx, channel_id)
    if secret := values.get("secret"):
        KINDS[channel.kind].secret_for(secret)
    if values.get("url", channel.url) != channel.url:
        _check_own(channel, "change its URL")
        _check_url(tx, values["url"])
        channel = _move(tx, channel, values["url"])
    channel = channels.change(tx, channel, **values)
    debts.hand_on(tx, channel, now, is_leaving=False)
    return _hurry(tx, channel)


def remove(tx: Transaction, channel_id: int, now: float) -> None:
    channel = channels.get(tx, channel_id)
    _check_own(channel, "remove it")
    _retire(tx, channel, now)


def greet(tx: Transaction, channel_id: int, now: float) -> Channel:
    """Queue a test message. What the channel owes follows it, if it gets through."""
    channels.held(tx)
    channel = channels.get(tx, channel_id)
    outbox.add(tx, channel, Greeting(uuid.uuid4().hex, now))
    return _hurry(tx, channel)


def managed(reader: Reader) -> Channel | None:
    return next((channel for channel in channels.listed(reader) if channel.managed_by), None)


def adopt_environment(tx: Transaction, url: str | None, now: float) -> None:
    """Make the managed channel match the variable, keeping its routing and whatever waits for it."""
    channel = managed(tx)
    if url is None:
        if channel:
            _retire(tx, channel, now)
    elif channel:
        if channel.url != url:
            _move(tx, channel, url)
    elif twin := next((other for other in channels.listed(tx) if other.url == url), None):
        channels.change(tx, twin, managed_by=VARIABLE)
    else:
        channels.add(tx, "Slack", "slack", url, managed_by=VARIABLE)


def _retire(tx: Transaction, channel: Channel, now: float) -> None:
    debts.hand_on(tx, channel, now, is_leaving=True)
    channels.remove(tx, channel)


def _move(tx: Transaction, channel: Channel, url: str) -> Channel:
    """Start afresh at a new URL, with what the old one had not accepted."""
    outbox.retry_refused(tx, channel)
    rested = {} if channel.lease else {"free_at": 0}
    return channels.change(tx, channel, url=url, **rested, **_UNTRIED)


def _hurry(tx: Transaction, channel: Channel) -> Channel:
    """Cut our own back-off short, since somebody may have mended the channel. Its `Retry-After` stands."""
    outbox.retry_refused(tx, channel)
    if channel.lease or not channel.failed_tries:
        return channel
    return channels.change(tx, channel, free_at=(channel.last_time or 0) + delivery.INTERVAL)


def _check_url(reader: Reader, url: str) -> None:
    posting.check_url(url, "url")
    for other in channels.listed(reader):
        # The rate limit is per webhook, and two channels would each use all of it.
        if other.url == url:
            raise Conflict(f"url: the channel {other.name!r} already posts there")


def _check_own(channel: Channel, wish: str) -> None:
    if channel.managed_by:
        raise Conflict(f"this channel comes from {channel.managed_by}; to {wish}, change that and restart")
