"""The event stream."""

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from stepwatch_server.api.services import App

router = APIRouter(tags=["Runs"])

_MEDIA_TYPE = "text/event-stream"


@router.get("/events", response_class=StreamingResponse, responses={200: {"content": {_MEDIA_TYPE: {}}}})
async def stream_changes(app: App) -> StreamingResponse:
    """Server-sent events: `hello` (fetch everything), `change` (which runs changed, and how) and `ping`."""
    # nginx would otherwise hold events back until its buffer fills.
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(app.hub.stream(), media_type=_MEDIA_TYPE, headers=headers)
