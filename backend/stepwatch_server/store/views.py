"""Saved views: a page of the dashboard and its query string, under a name."""

import secrets
from typing import NamedTuple

from sqlalchemy import delete, func, select

from stepwatch_server.errors import InvalidInput, NotFound
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.table import views
from stepwatch_server.store.transaction import Reader, Transaction

MAX_VIEWS = 1000


class View(NamedTuple):
    id: str
    page: str
    name: str
    query: str
    author: str | None
    updated: float


_VIEWS = select(*(views.c[name] for name in View._fields))


def listed(reader: Reader) -> list[View]:
    return [View(*row) for row in reader.execute(_VIEWS.order_by(views.c.name, views.c.page))]


def get(reader: Reader, view_id: str) -> View:
    row = reader.execute(_VIEWS.where(views.c.id == view_id)).first()
    if row is None:
        raise NotFound(f"there is no saved view {view_id!r}")
    return View(*row)


def save(
    tx: Transaction, *, page: str, run: Run | None, name: str, query: str, author: str | None, now: float
) -> View:
    """A view of the same page and name is replaced and keeps its id, so links to it show the new state."""
    state = {"query": query, "author": author, "updated": now}
    new = tx.insert(views).values(
        id=secrets.token_hex(5), run_pk=run and run.pk, page=page, name=name, **state
    )
    saved = new.on_conflict_do_update(index_elements=["page", "name"], set_=state)
    view_id = tx.execute(saved.returning(views.c.id)).scalar_one()
    if tx.execute(select(func.count()).select_from(views)).scalar_one() > MAX_VIEWS:
        raise InvalidInput(f"the limit of {MAX_VIEWS:,} saved views is reached; delete one first")
    return get(tx, view_id)


def remove(tx: Transaction, view_id: str) -> None:
    tx.execute(delete(views).where(views.c.id == get(tx, view_id).id))
