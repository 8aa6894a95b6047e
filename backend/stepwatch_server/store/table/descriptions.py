"""A run's name, tags and config, in the form in which SQL can search and sort them."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import delete, select

from stepwatch.limits import MAX_NAME_LENGTH
from stepwatch_server.detect.context import RunContext, as_number
from stepwatch_server.store import runs
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema import runs as run_tables
from stepwatch_server.store.schema.table import config_values, descriptions, run_tags
from stepwatch_server.store.table import families, names
from stepwatch_server.store.transaction import Reader, Transaction

MAX_INDEXED_KEYS = 5000  # the shallowest of a config's


def flat(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config's values under dotted keys, the shallowest first."""
    return dict(sorted(RunContext(config).entries(), key=lambda entry: entry[0].count(".")))


def picked(config: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """The part of `flat(config)` under these keys, which is far quicker than all of it."""
    near = {name: value for name, value in config.items() if name in keys or isinstance(value, dict)}
    return {key: value for key, value in RunContext(near).entries() if key in keys}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def forget(tx: Transaction, run: Run) -> None:
    """Note that the run has been edited. It is indexed again before the next search."""
    tx.execute(delete(descriptions).where(descriptions.c.run_pk == run.pk))


def missing(reader: Reader) -> list[Run]:
    """The runs that are not indexed, newest first."""
    query = select(run_tables.runs).outerjoin(descriptions).where(descriptions.c.run_pk.is_(None))
    return [Run(*row) for row in reader.execute(query.order_by(run_tables.runs.c.pk.desc()))]


def index(tx: Transaction, run: Run) -> None:
    """`run` must be locked."""
    details = runs.details(tx, run)
    config = flat(details.config)
    words = (run.name, run.id, run.project, run.group_name, run.owner, details.host, *details.tags)
    row = {
        "run_pk": run.pk,
        "sort_name": _storable(re.sub(r"\d+", lambda digits: digits[0].zfill(20), run.name.lower())),
        "words": _storable("\n".join(filter(None, words)).lower()),
        "family": families.of(run, config),
    }
    added = tx.insert(descriptions).on_conflict_do_nothing().returning(descriptions.c.run_pk)
    if not tx.execute(added, row).first():
        return

    entries = [entry for entry in config.items() if len(entry[0]) <= MAX_NAME_LENGTH]
    config = {_storable(key): value for key, value in entries[:MAX_INDEXED_KEYS]}
    name_pks = names.register(tx, config)
    values = [
        {"name_pk": name_pks[key], "number": _number(value), "text": _storable(as_text(value))}
        for key, value in config.items()
    ]
    for table, rows in ((config_values, values), (run_tags, [{"tag": tag} for tag in set(details.tags)])):
        tx.execute(delete(table).where(table.c.run_pk == run.pk))
        if rows:
            tx.execute(table.insert(), [{"run_pk": run.pk, **row} for row in rows])


def _number(value: object) -> float | None:
    return None if as_text(value).lower() in ("true", "false") else as_number(value)


def _storable(text: str) -> str:
    """A config may hold NUL, which PostgreSQL's text may not."""
    return text.replace("\0", "\ufffd")
