"""What a trainer sends as it runs: points and heartbeats."""

from asyncio import wrap_future
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from stepwatch import wire
from stepwatch_server.api.fields import ClockOffset, Name, Number, RunId, SenderBody, Step, Time
from stepwatch_server.api.openapi import inlined_schema
from stepwatch_server.api.replies import TrustedJSON
from stepwatch_server.api.services import App, Services
from stepwatch_server.ingest import validation
from stepwatch_server.ingest.service import Receipt
from stepwatch_server.store.events import Action
from stepwatch_server.store.points import seal
from stepwatch_server.store.runs import Status

router = APIRouter(tags=["Ingest"])

_PARSE_INLINE_BYTES = 64 * 1024  # below this, a hop to a thread costs more than the parsing


class RowBody(BaseModel):
    step: Step
    metrics: dict[Name, Number | None] = Field(description="`null` means missing")
    time: Time | None = None


class PointsBody(SenderBody):
    """Describes the JSON body for the docs. `ingest.validation` reads it, many times faster."""

    rows: list[RowBody] = Field(examples=[[{"step": 1, "metrics": {"kl": 0.1}}]])
    writer: Name | None = Field(None, description="With `seq`, makes a resend harmless")
    seq: int | None = Field(None, ge=0)
    skip_known: bool = Field(False, description="Drop points that are stored already")
    resumed_from: Step | None = Field(None, ge=0, description="Supersedes every earlier metric from here on")


class RequestReply(BaseModel):
    id: str
    action: Action
    by: str | None
    reason: str
    broken: bool = Field(description="A stop by a rule or for a roll-back: the weights are not worth saving")


class WarningReply(BaseModel):
    code: str
    text: str


class ReceiptReply(BaseModel):
    stored: int = Field(description="Points added")
    duplicate: bool = Field(description="The batch had been stored before")
    status: Status
    requests: list[RequestReply] = Field(description="What has been asked of this attempt")
    warnings: list[WarningReply] = Field(description="For the trainer to print; repeated while they hold")
    flush_interval: float = Field(description="Seconds that the server advises between batches")


_BODIES: dict[str, Any] = {
    "application/json": {"schema": inlined_schema(PointsBody)},
    wire.CONTENT_TYPE: {"schema": {"type": "string", "format": "binary"}},
}


@router.post(
    "/runs/{run_id}/points",
    response_model=ReceiptReply,
    openapi_extra={"requestBody": {"required": True, "content": _BODIES}},
)
async def add_points(run_id: RunId, request: Request, app: App, offset: ClockOffset) -> Response:
    """Store a batch, whole or not at all, and create the run if it is new. The reply follows the commit."""
    body = await request.body()
    columnar = request.headers["content-type"].startswith(wire.CONTENT_TYPE)
    parse = validation.batch_from_columns if columnar else validation.batch_from_json
    batch = parse(body) if len(body) < _PARSE_INLINE_BYTES else await run_in_threadpool(parse, body)
    receipt = await wrap_future(app.ingest.add_batch(run_id, batch, offset))
    if receipt.stored >= seal.DUE_POINTS:
        await run_in_threadpool(app.ingest.sealer.keep_up_with, run_id)
    return _reply(receipt, run_id, app)


@router.post("/runs/{run_id}/heartbeat", response_model=ReceiptReply)
async def heartbeat(run_id: RunId, app: App, offset: ClockOffset, body: SenderBody | None = None) -> Response:
    """Say that the trainer is alive. A run that has sent one turns `lost`, and pages, if it goes silent."""
    receipt = await wrap_future(app.ingest.heartbeat(run_id, (body or SenderBody()).sender(offset)))
    return _reply(receipt, run_id, app)


def _reply(receipt: Receipt, run_id: str, app: Services) -> Response:
    requests = [
        {name: getattr(asked, name) for name in RequestReply.model_fields} for asked in receipt.requests
    ]
    warnings = [caution._asdict() for caution in receipt.warnings]
    interval = app.ingest.cadence.interval_for(run_id)
    return TrustedJSON(
        {**receipt._asdict(), "requests": requests, "warnings": warnings, "flush_interval": interval}
    )
