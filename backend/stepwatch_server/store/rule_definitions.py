"""Rules that were saved through the API."""

import json
import uuid
from typing import Any

from sqlalchemy import delete, select

from stepwatch_server.store.prepared import Prepared
from stepwatch_server.store.schema.alerts import rule_definitions
from stepwatch_server.store.transaction import Reader, Transaction

_REVISIONS = Prepared(select(rule_definitions.c.revision))


def revisions(reader: Reader) -> frozenset[str]:
    """A value that changes whenever a rule does."""
    return frozenset(revision for (revision,) in _REVISIONS.run(reader.connection, {}))


def listed(reader: Reader) -> dict[str, list[dict[str, Any]]]:
    """By name, the oldest first. A rule has one definition, or several tunings."""
    query = select(rule_definitions).order_by(rule_definitions.c.created, rule_definitions.c.name)
    return {row.name: _decode(row.definition) for row in reader.execute(query)}


def held(tx: Transaction, name: str) -> list[dict[str, Any]]:
    """One rule's, locked against an edit on another replica."""
    query = select(rule_definitions.c.definition).where(rule_definitions.c.name == name)
    return _decode(tx.execute(query.with_for_update()).scalar() or "[]")


def _decode(text: str) -> list[dict[str, Any]]:
    stored = json.loads(text)
    return stored if isinstance(stored, list) else [stored]


def save(
    tx: Transaction, name: str, definitions: list[dict[str, Any]], author: str | None, now: float
) -> None:
    edit = {
        "revision": uuid.uuid4().hex,
        "definition": json.dumps(definitions),
        "author": author,
        "updated": now,
    }
    new = tx.insert(rule_definitions).values(name=name, created=now, **edit)
    tx.execute(new.on_conflict_do_update(index_elements=["name"], set_=edit))
    tx.announce("settings")


def remove(tx: Transaction, name: str) -> bool:
    """Whether there was such a rule."""
    tx.announce("settings")
    return bool(tx.execute(delete(rule_definitions).where(rule_definitions.c.name == name)).rowcount)
