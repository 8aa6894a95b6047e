"""The Slack members that stand behind runs' owners."""

from sqlalchemy import delete, select

from stepwatch_server.errors import NotFound
from stepwatch_server.store.schema.alerts import owners
from stepwatch_server.store.transaction import Reader, Transaction


def slack_members(reader: Reader) -> dict[str, str]:
    """Member ids, by owner."""
    return {row.name: row.slack_member for row in reader.execute(select(owners).order_by(owners.c.name))}


def save(tx: Transaction, name: str, slack_member: str) -> None:
    new = tx.insert(owners).values(name=name, slack_member=slack_member)
    tx.execute(new.on_conflict_do_update(index_elements=["name"], set_={"slack_member": slack_member}))
    tx.announce("settings")


def remove(tx: Transaction, name: str) -> None:
    if not tx.execute(delete(owners).where(owners.c.name == name)).rowcount:
        raise NotFound(f"no Slack member is set for the owner {name!r}")
    tx.announce("settings")
