"""Channels: the webhooks that notices are sent to."""

from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import delete, select, update

from stepwatch_server.detect.finding import Severity
from stepwatch_server.errors import NotFound
from stepwatch_server.store.schema.alerts import channels
from stepwatch_server.store.transaction import Reader, Transaction

Kind = Literal["slack", "webhook"]


@dataclass(frozen=True, slots=True)
class Channel:
    """A row of `channels`, in the table's order."""

    id: int
    name: str
    kind: Kind
    url: str = field(repr=False)
    secret: str | None = field(repr=False)
    projects: list[str]  # empty for all
    min_severity: Severity
    managed_by: str | None
    free_at: float
    lease: str | None
    failed_tries: int
    last_time: float | None
    last_ok: bool | None
    last_detail: str | None
    owners: list[str]  # empty for all
    tags: list[str]  # a run needs one of them, if there are any
    escalate_after: float | None  # it hears only of incidents that stay unacknowledged for this long
    notify_finished: bool
    include_samples: bool


def add(tx: Transaction, name: str, kind: Kind, url: str, **options: object) -> Channel:
    """If another replica has just added the same managed channel, this gives that one."""
    everything = {"projects": [], "owners": [], "tags": [], "min_severity": "critical"}
    values = {**everything, "free_at": 0, "failed_tries": 0, **options}
    new = tx.insert(channels).values(name=name, kind=kind, url=url, **values)
    new = new.on_conflict_do_update(index_elements=["managed_by"], set_={"url": url})
    tx.announce("settings")
    return Channel(*tx.execute(new.returning(*channels.c)).one())


def listed(reader: Reader) -> list[Channel]:
    return [Channel(*row) for row in reader.execute(select(channels).order_by(channels.c.pk))]


def held(tx: Transaction) -> list[Channel]:
    """Every channel, kept from deletion by other replicas until the commit."""
    query = select(channels).order_by(channels.c.pk).with_for_update(read=True, key_share=True)
    return [Channel(*row) for row in tx.execute(query)]


def get(reader: Reader, channel_id: int) -> Channel:
    if row := reader.execute(select(channels).where(channels.c.pk == channel_id)).first():
        return Channel(*row)
    raise NotFound(f"there is no channel {channel_id}")


def change(tx: Transaction, channel: Channel, **values: object) -> Channel:
    if values:
        tx.execute(update(channels).where(channels.c.pk == channel.id).values(values))
        tx.announce("settings")
    return get(tx, channel.id)


def remove(tx: Transaction, channel: Channel) -> None:
    """With whatever was waiting to be sent to it, so its debts must have been handed on."""
    tx.execute(delete(channels).where(channels.c.pk == channel.id))
    tx.announce("settings")
