"""Saved views of the dashboard."""

import time
from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import BaseModel, Field

from stepwatch.limits import RUN_ID_PATTERN
from stepwatch_server.api.access import Caller
from stepwatch_server.api.fields import Body, Name, Text
from stepwatch_server.api.services import App
from stepwatch_server.store import runs, views
from stepwatch_server.store.transaction import Transaction
from stepwatch_server.store.views import View

router = APIRouter(tags=["Views"])

ViewId = Annotated[str, Path(pattern="^[0-9a-f]{1,32}$")]


class ViewBody(Body):
    name: Name
    page: str = Field("", pattern=f"^(|compare|alerts|rules|runs/{RUN_ID_PATTERN})$", description="Its path")
    query: Text = Field("", description="The page's query string, without the `?`")


class ViewReply(BaseModel):
    id: str
    name: str
    page: str
    query: str
    by: str | None
    updated: float

    @classmethod
    def of(cls, view: View) -> "ViewReply":
        return cls.model_validate({**view._asdict(), "by": view.author})


class ViewList(BaseModel):
    views: list[ViewReply]


@router.get("/views")
def list_views(app: App) -> ViewList:
    with app.db.read() as reader:
        return ViewList(views=[ViewReply.of(view) for view in views.listed(reader)])


@router.get("/views/{view_id}")
def get_view(view_id: ViewId, app: App) -> ViewReply:
    with app.db.read() as reader:
        return ViewReply.of(views.get(reader, view_id))


@router.post("/views")
def save_view(body: ViewBody, app: App, caller: Caller) -> ViewReply:
    """Replaces the page's view of that name, if there is one. The dashboard opens it at `/?view=ID`."""
    run_id = body.page.partition("/")[2]

    def work(tx: Transaction) -> View:
        run = runs.lock(tx, run_id) if run_id else None
        return views.save(tx, run=run, **body.model_dump(), author=caller.name, now=time.time())

    return ViewReply.of(app.db.write(work, run_id=run_id))


@router.delete("/views/{view_id}", status_code=204)
def delete_view(view_id: ViewId, app: App) -> None:
    app.db.write(lambda tx: views.remove(tx, view_id))
