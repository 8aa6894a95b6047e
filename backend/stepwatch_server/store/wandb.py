"""W&B's clients, and what they have sent that is not yet stored as points or media."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import delete, select, update

from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.runs import runs
from stepwatch_server.store.schema.wandb import wandb_clients as clients
from stepwatch_server.store.schema.wandb import wandb_inbox as inbox
from stepwatch_server.store.transaction import Reader, Transaction

Mode = Literal["live", "shared", "sync"]
Kind = Literal["lines", "table_row", "table_file", "exit"]


class Client(NamedTuple):
    """A row of `wandb_clients`, without its progress. The schema explains the fields."""

    key: str
    mode: Mode
    launch: str | None
    rank: int
    first_logged: float | None
    last_heard: float | None
    axes: dict[str, str]
    revision: int


class Item(NamedTuple):
    """A row of `wandb_inbox`, without its body."""

    pk: int
    client: str
    kind: Kind
    name: str
    due: float


def add_client(tx: Transaction, run: Run, client: Client, progress: bytes) -> None:
    tx.execute(clients.insert(), {"run_pk": run.pk, "progress": progress, **client._asdict()})


def clients_of(reader: Reader, run: Run) -> dict[str, Client]:
    """By key, oldest first."""
    query = select(*(clients.c[name] for name in Client._fields)).where(clients.c.run_pk == run.pk)
    return {row.key: Client(*row) for row in reader.execute(query.order_by(clients.c.pk))}


def progress_of(reader: Reader, run: Run, client: Client) -> bytes:
    query = select(clients.c.progress).where(clients.c.run_pk == run.pk, clients.c.key == client.key)
    return bytes(reader.execute(query).scalar_one())


def change_client(tx: Transaction, run: Run, client: Client, **values: object) -> None:
    tx.execute(update(clients).where(clients.c.run_pk == run.pk, clients.c.key == client.key), values)


def put(tx: Transaction, run: Run, client: str, kind: Kind, name: str, due: float, body: bytes) -> None:
    """Does nothing if it is there already."""
    values = {"run_pk": run.pk, "client": client, "kind": kind, "name": name, "due": due, "body": body}
    tx.execute(tx.insert(inbox).on_conflict_do_nothing(), values)


def items_of(reader: Reader, run: Run) -> list[Item]:
    """In the order of their arrival."""
    query = select(*(inbox.c[name] for name in Item._fields)).where(inbox.c.run_pk == run.pk)
    return [Item(*row) for row in reader.execute(query.order_by(inbox.c.pk))]


def body_of(reader: Reader, item: Item) -> bytes | None:
    """None if another replica has dealt with it."""
    return reader.execute(select(inbox.c.body).where(inbox.c.pk == item.pk)).scalar()


def remove(tx: Transaction, items: Collection[Item]) -> int:
    """Gives how many were still there."""
    return sum(tx.execute(delete(inbox).where(inbox.c.pk == item.pk)).rowcount for item in items)


def overdue_runs(reader: Reader, now: float) -> list[str]:
    return list(reader.execute(select(runs.c.id).join(inbox).where(inbox.c.due <= now).distinct()).scalars())
