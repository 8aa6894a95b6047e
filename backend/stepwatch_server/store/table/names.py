"""The keys under which metric names and config keys are indexed."""

import re
import sys
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, select

from stepwatch_server.store.database import Database
from stepwatch_server.store.schema.table import names
from stepwatch_server.store.transaction import Reader, Transaction

_NAMES_PER_QUERY = 1000  # both databases limit how many parameters one query may have
_SEPARATOR = re.compile(r"[./]")
_NAMED = select(names.c.name, names.c.pk).where(names.c.name.in_(bindparam("names", expanding=True)))


class Matches(NamedTuple):
    """The names that a word in a search can mean, in any case."""

    whole: list[int]
    ending: list[int]  # `optim.lr` for `lr`


def among(column: ColumnElement[int], keys: Collection[int]) -> ColumnElement[bool]:
    """`IN`, for any number of keys."""
    return column.in_(bindparam(None, list(keys), expanding=True, literal_execute=True, type_=column.type))


def keys_of(reader: Reader, wanted: Collection[str]) -> dict[str, int]:
    """Names that no run has had are left out."""
    listed = list(wanted)
    return {
        sys.intern(name): pk
        for start in reader.paced(range(0, len(listed), _NAMES_PER_QUERY))
        for name, pk in reader.execute(_NAMED, {"names": listed[start : start + _NAMES_PER_QUERY]})
    }


def register(tx: Transaction, wanted: Collection[str]) -> dict[str, int]:
    keys = keys_of(tx, wanted)
    # In order, so that replicas which add the same names do not deadlock.
    if new := sorted(name for name in wanted if name not in keys):
        tx.execute(tx.insert(names).on_conflict_do_nothing(), [{"name": n, "leaf": leaf(n)} for n in new])
        keys |= keys_of(tx, new)
    return keys


def register_ahead(db: Database, wanted: Collection[str]) -> dict[str, int] | None:
    """Spare a later transaction a very wide run's names, by adding them in short ones of their own."""
    if len(wanted) <= _NAMES_PER_QUERY:
        return None
    with db.read(gives_way=True) as reader:
        keys = keys_of(reader, wanted)
    new = [name for name in wanted if name not in keys]
    for start in range(0, len(new), _NAMES_PER_QUERY):
        keys |= db.write(partial(register, wanted=new[start : start + _NAMES_PER_QUERY]))
    return keys


def matching(reader: Reader, word: str) -> Matches:
    rows = reader.execute(select(names.c.name, names.c.pk).where(names.c.leaf == leaf(word))).all()
    wanted = _parts(word)
    whole = [pk for name, pk in rows if _parts(name) == wanted]
    return Matches(whole, [pk for name, pk in rows if _parts(name)[1:][-len(wanted) :] == wanted])


def leaf(name: str) -> str:
    return _parts(name)[-1]


def _parts(name: str) -> list[str]:
    return _SEPARATOR.split(name.lower())
