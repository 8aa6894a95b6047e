"""Correcting and removing a run's annotations."""

from fastapi import APIRouter

from stepwatch_server.api.fields import Body, Name, RunId, Step, Text
from stepwatch_server.api.services import App
from stepwatch_server.store import annotations

router = APIRouter(tags=["Timeline"])

# A sender chooses its event's id, which may hold a slash.
_PATH = "/runs/{run_id}/events/{event_id:path}"


class AnnotationPatch(Body):
    text: Text | None = None
    step: Step | None = None


@router.patch(_PATH, status_code=204)
def edit_annotation(run_id: RunId, event_id: Name, body: AnnotationPatch, app: App) -> None:
    """Reword an annotation, or move it to another step."""
    changes = body.model_dump(exclude_none=True)
    app.db.write(lambda tx: annotations.edit(tx, run_id, event_id, changes), run_id=run_id)


@router.delete(_PATH, status_code=204)
def remove_annotation(run_id: RunId, event_id: Name, app: App) -> None:
    app.db.write(lambda tx: annotations.remove(tx, run_id, event_id), run_id=run_id)
