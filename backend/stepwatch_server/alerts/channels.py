"""Adding, editing and testing channels, and the one that comes from the environment."""

import uuid
from typing import Any

from stepwatch_server.alerts import posting, webhook
from stepwatch_server.errors import Conflict, InvalidInput
from stepwatch_server.store import channels, incidents, outbox
from stepwatch_server.store.channels import Channel, Kind
from stepwatch_server.store.outbox import Greeting
from stepwatch_server.store.transaction import Reader, Transaction

VARIABLE = "STEPWATCH_SLACK_WEBHOOK"


def create(tx: Transaction, name: str, kind: Kind, url: str, secret: str | None, **routing: Any) -> Channel:
    """A generic webhook is always signed, and gets a new secret if it is given none."""
    _check_url(tx, url)
    _check_secret(kind, secret)
    if kind == "webhook":
        secret = secret or webhook.new_secret()
    return channels.add(tx, name, kind, url, secret=secret or None, **routing)


def edit(tx: Transaction, channel_id: int, **values: Any) -> Channel:
    channel = channels.get(tx, channel_id)
    _check_secret(channel.kind, values.get("secret"))
    if values.get("url", channel.url) != channel.url:
        _check_own(channel, "change its URL")
        _check_url(tx, values["url"])
        return _move(tx, channel, **values)
    return channels.change(tx, channel, **values)


def remove(tx: Transaction, channel_id: int) -> None:
    channel = channels.get(tx, channel_id)
    _check_own(channel, "remove it")
    channels.remove(tx, channel)


def greet(tx: Transaction, channel_id: int, now: float) -> Channel:
    """Queue a test message. It waits its turn like any other."""
    channels.held(tx)
    channel = channels.get(tx, channel_id)
    outbox.add(tx, channel, Greeting(uuid.uuid4().hex, now))
    return channel


def managed(reader: Reader) -> Channel | None:
    return next((channel for channel in channels.listed(reader) if channel.managed_by), None)


def adopt_environment(tx: Transaction, url: str | None) -> None:
    """Make the managed channel match the variable, keeping its routing and whatever waits for it."""
    channel = managed(tx)
    if url is None:
        if channel:
            channels.remove(tx, channel)
    elif channel:
        if channel.url != url:
            _move(tx, channel, url=url)
    elif twin := next((other for other in channels.listed(tx) if other.url == url), None):
        channels.change(tx, twin, managed_by=VARIABLE)
    else:
        channels.add(tx, "Slack", "slack", url, managed_by=VARIABLE)


def _move(tx: Transaction, channel: Channel, **values: Any) -> Channel:
    """Start afresh at a new URL. The old one may have been dead, so its open incidents are told again."""
    if channel.last_ok is False and not channel.failed_tries:
        incidents.forget_pages(tx, channel.id)
    tx.announce("outbox")
    rested = {} if channel.lease else {"free_at": 0}
    untried = {"failed_tries": 0, "last_time": None, "last_ok": None, "last_detail": None}
    return channels.change(tx, channel, **values, **rested, **untried)


def _check_url(reader: Reader, url: str) -> None:
    posting.check_url(url, "url")
    for other in channels.listed(reader):
        # The rate limit is per webhook, and two channels would each use all of it.
        if other.url == url:
            raise Conflict(f"url: the channel {other.name!r} already posts there")


def _check_secret(kind: Kind, secret: str | None) -> None:
    if secret and kind == "slack":
        raise InvalidInput("secret: only a channel of kind 'webhook' is signed")
    if secret:
        webhook.signing_key(secret)


def _check_own(channel: Channel, wish: str) -> None:
    if channel.managed_by:
        raise Conflict(f"this channel comes from {channel.managed_by}; to {wish}, change that and restart")
