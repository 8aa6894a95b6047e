"""Samples, histograms and the console."""

from asyncio import wrap_future
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from stepwatch import wire
from stepwatch_server.api.fields import ClockOffset, Name, Rank, RunId, SenderBody, Step, Text
from stepwatch_server.api.openapi import inlined_schema
from stepwatch_server.api.replies import StrictJSON, TrustedJSON, strict
from stepwatch_server.api.services import App
from stepwatch_server.ingest import media_validation
from stepwatch_server.store import runs
from stepwatch_server.store.media import browsing, catalog, columns, contrast, export, histograms, samples
from stepwatch_server.store.media.catalog import Kind
from stepwatch_server.store.points.catalog import Segment, on_rank
from stepwatch_server.store.runs import Run
from stepwatch_server.store.series import Selection
from stepwatch_server.store.transaction import Reader

router = APIRouter(tags=["Samples, histograms and the console"])

_EXAMPLE = [
    {"kind": "samples", "name": "completions", "step": 1, "rows": [{"completion": "42", "reward": 1}]},
    {"kind": "histogram", "name": "advantages", "step": 1, "edges": [-1, 0, 1], "counts": [3, 5]},
    {"kind": "console", "lines": ["step 1 done"]},
]


class MediaBody(SenderBody):
    """Describes the JSON body for the docs. `stepwatch.media` defines it."""

    items: list[dict[str, Any]] = Field(examples=[_EXAMPLE])
    is_history: bool = Field(False, description="From a log: it never takes the place of a live trainer")


class Stored(BaseModel):
    stored: int = Field(description="Samples, histograms and lines that were new")


_BODIES: dict[str, Any] = {
    "application/json": {"schema": inlined_schema(MediaBody)},
    wire.CONTENT_TYPE: {"schema": {"type": "string", "format": "binary"}},
}


@router.post("/runs/{run_id}/media", openapi_extra={"requestBody": {"required": True, "content": _BODIES}})
async def add_media(run_id: RunId, request: Request, app: App, offset: ClockOffset) -> Stored:
    """Store samples, histograms and console lines, and create the run if it is new."""
    is_msgpack = request.headers["content-type"].startswith(wire.CONTENT_TYPE)
    batch = partial(media_validation.batch_of, await request.body(), is_msgpack)
    return Stored(stored=await wrap_future(app.ingest.media.add(run_id, batch, offset)))


class MediaNames(BaseModel):
    samples: list[str]
    histograms: list[str]
    console: list[str] = Field(description="The names of its streams")


@router.get("/runs/{run_id}/media")
def list_media(run_id: RunId, app: App) -> MediaNames:
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        return MediaNames(
            samples=catalog.names(reader, run, "samples"),
            histograms=catalog.names(reader, run, "histogram"),
            console=catalog.names(reader, run, "console"),
        )


class _Whose(BaseModel):
    rank: Rank | None = None
    attempt: int | None = Field(None, ge=1)

    @property
    def selection(self) -> Selection:
        return Selection(rank=self.rank, attempt=self.attempt)


class NamedQuery(_Whose):
    name: Name | None = Field(None, description="By default, the one that was logged first")

    def find(self, reader: Reader, run: Run, kind: Kind) -> tuple[str | None, list[Segment]]:
        name = self.name or next(iter(catalog.names(reader, run, kind)), None)
        return name, catalog.current(reader, run, kind, name, self.selection) if name else []


class SamplesQuery(NamedQuery):
    step: Step | None = Field(None, description="By default, the latest")
    q: Text = Field("", description="Only rows that hold this text, in any case")
    sort: Text = Field("", description="A column; a leading `-` puts the greatest first")
    offset: int = Field(0, ge=0)
    limit: int | None = Field(None, ge=1, description="By default, all")


class ColumnRoles(BaseModel):
    prompt: str | None
    output: str | None
    reward: str | None


class SamplesReply(BaseModel):
    name: str | None
    step: int | None
    rows: list[dict[str, Any]]
    total: int = Field(description="Rows at this step")
    matching: int = Field(description="Those that match `q`")
    columns: list[str]
    roles: ColumnRoles


@router.get("/runs/{run_id}/samples", response_model=SamplesReply)
def get_samples(run_id: RunId, query: Annotated[SamplesQuery, Query()], app: App) -> Response:
    """A table's rows at one step, from every rank."""
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        name, segments = query.find(reader, run, "samples")
        step = samples.last_step(reader, run, segments) if query.step is None else query.step
        rows = [] if step is None else list(samples.at_step(reader, run, segments, step))
    found = browsing.matching(rows, query.q)
    page = (browsing.ordered(found, query.sort) if query.sort else found)[query.offset :][: query.limit]
    shape = {"columns": list(dict.fromkeys(chain.from_iterable(rows))), "roles": columns.of(rows)._asdict()}
    counts = {"total": len(rows), "matching": len(found)}
    return StrictJSON({"name": name, "step": step, "rows": page, **counts, **shape})


class SampleSteps(BaseModel):
    name: str | None
    steps: list[int]


@router.get("/runs/{run_id}/samples/steps", response_model=SampleSteps)
def get_sample_steps(run_id: RunId, query: Annotated[NamedQuery, Query()], app: App) -> Response:
    """The steps at which a table has rows."""
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        name, segments = query.find(reader, run, "samples")
        return TrustedJSON({"name": name, "steps": samples.steps(reader, run, segments)})


class ContrastQuery(BaseModel):
    onset: Step
    until: Step | None = Field(None, description="By default, the latest step")
    attempt: int | None = Field(None, ge=1, description="As the run stood in this attempt")


class SideReply(BaseModel):
    step: int
    total: int
    rows: list[dict[str, Any]] = Field(description="The best, the median and the worst by reward")


class ContrastReply(BaseModel):
    name: str
    roles: ColumnRoles
    before: SideReply | None
    after: SideReply


@router.get("/runs/{run_id}/samples/contrast", response_model=ContrastReply | None)
def get_contrast(run_id: RunId, query: Annotated[ContrastQuery, Query()], app: App) -> Response:
    """A few samples from before an onset, and from after it. Null if there are none since."""
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        found = contrast.around(reader, run, query.onset, query.until, query.attempt)
    return StrictJSON(found and msgspec.to_builtins(found) | {"roles": found.roles._asdict()})


class HistogramsQuery(NamedQuery):
    from_step: Step | None = None
    to_step: Step | None = None
    max_steps: int = Field(256, ge=2, le=4096, description="Beyond it, the widest of neighbours are given")

    @property
    def selection(self) -> Selection:
        return Selection(self.from_step, self.to_step, self.rank, self.attempt)


class HistogramReply(BaseModel):
    step: int
    time: float
    edges: list[float]
    counts: list[float]
    non_finite: int


class HistogramsReply(BaseModel):
    name: str | None
    count: int = Field(description="Before thinning")
    histograms: list[HistogramReply]


@router.get("/runs/{run_id}/histograms", response_model=HistogramsReply)
def get_histograms(run_id: RunId, query: Annotated[HistogramsQuery, Query()], app: App) -> Response:
    """A histogram over the steps, by default from the lowest rank that logs it."""
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        name, segments = query.find(reader, run, "histogram")
        found, count = histograms.read(reader, run, on_rank(segments, query.rank), query.max_steps)
    listed = [{field: getattr(bins, field) for field in HistogramReply.model_fields} for bins in found]
    return TrustedJSON({"name": name, "count": count, "histograms": listed})


class ConsoleQuery(_Whose):
    q: Text = Field("", description="Only lines that hold this text, in any case")
    before: Text | None = Field(None, description="A line's `cursor`, or an earlier reply's `earlier`")
    limit: int = Field(1000, ge=1, le=10_000)


class LineSource(BaseModel):
    attempt: int
    rank: int
    stream: str
    number: int
    time: float
    cursor: str | None = Field(description="As `before`, it gives this line among its neighbours")


class ConsoleReply(BaseModel):
    lines: list[str]
    sources: list[LineSource] = Field(description="One for each line")
    earlier: str | None = Field(description="Pass it as `before` to read on; null at the start")


@router.get("/runs/{run_id}/console", response_model=ConsoleReply)
def get_console(run_id: RunId, query: Annotated[ConsoleQuery, Query()], app: App) -> Response:
    """The last lines that the run printed, oldest first."""
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        lines, earlier = browsing.last_lines(reader, run, query.selection, query.q, query.before, query.limit)
    sources = [{field: getattr(line, field) for field in LineSource.model_fields} for line in lines]
    return TrustedJSON({"lines": [line.text for line in lines], "sources": sources, "earlier": earlier})


class MediaExportQuery(BaseModel):
    kind: list[Kind] = Field(["samples", "histogram", "console"], max_length=3)
    name: Name | None = None


@router.get(
    "/runs/{run_id}/media/export",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/x-ndjson": {}}}},
)
def export_media(run_id: RunId, query: Annotated[MediaExportQuery, Query()], app: App) -> StreamingResponse:
    """A line for each item, as it can be posted, but with its `attempt` and `rank`."""
    with app.db.read() as reader:
        runs.get(reader, run_id)

    def lines() -> Iterator[bytes]:
        for kind in dict.fromkeys(query.kind):
            for origin, item in export.items(app.db, run_id, kind, query.name):
                yield msgspec.json.encode(strict(msgspec.to_builtins(item)) | origin._asdict()) + b"\n"

    headers = {"Content-Disposition": f'attachment; filename="{run_id}.media.jsonl"'}
    return StreamingResponse(lines(), media_type="application/x-ndjson", headers=headers)
