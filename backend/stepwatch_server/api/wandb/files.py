"""The stream of lines that a client sends about every 15 s, and the files that it uploads."""

import re
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

import anyio
import msgspec
from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from stepwatch.client.text import clean_name, clean_run_id
from stepwatch.limits import MAX_BODY_BYTES
from stepwatch_server.api.services import App
from stepwatch_server.errors import InvalidInput
from stepwatch_server.ingest.wandb.lines import Chunk, LineRange
from stepwatch_server.settings import ServerSettings

router = APIRouter()

DISCARDED = "/files/discarded"

_IN_MEMORY_BYTES = 1 << 20
_TABLES_AT_ONCE = anyio.Semaphore(4)  # each is read whole, and a client uploads dozens side by side
# A backslash or a surrogate pair, which are sound, or else half of a pair.
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)
_TOO_LARGE = f"Tables of more than {MAX_BODY_BYTES >> 20} MiB are discarded"


class _Lines(msgspec.Struct):
    offset: Annotated[int, msgspec.Meta(ge=0, le=2**53)] = 0
    content: list[str] | None = None


class _Streamed(msgspec.Struct):
    files: dict[str, _Lines] | None = None
    preempting: bool | None = None
    complete: bool | None = None
    exitcode: Annotated[int, msgspec.Meta(ge=-(2**31), le=2**32)] | None = None

    def stretch(self, name: str) -> LineRange:
        lines = (self.files or {}).get(name)
        return LineRange(lines.offset, lines.content) if lines and lines.content else LineRange()


@router.post("/files/{key}/{project}/{name}/file_stream")
async def stream_lines(key: str, name: str, request: Request, app: App) -> Any:
    def take(body: bytes) -> bool:
        sent = _decoded(body)
        chunk = Chunk(
            history=sent.stretch("wandb-history.jsonl"),
            machine=sent.stretch("wandb-events.jsonl"),
            console=sent.stretch("output.log"),
            summary="".join(sent.stretch("wandb-summary.json").content[-1:]),
            is_preempting=bool(sent.preempting),
        )
        exit_code = (sent.exitcode or 0) if sent.complete else None
        return app.wandb.take_lines(clean_run_id(name), key, chunk, exit_code)

    return {"stopped": await run_in_threadpool(take, await request.body())}


def _decoded(body: bytes) -> _Streamed:
    try:
        try:
            return msgspec.json.decode(body, type=_Streamed)
        except (msgspec.DecodeError, UnicodeDecodeError):
            # A console line may hold anything. It is not worth the stream, which a refusal would end.
            mended = _ESCAPE.sub(lambda found: found[1] or "\ufffd", body.decode(errors="replace"))
            return msgspec.json.decode(mended, type=_Streamed)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f"body: {error}") from None


@router.put("/files/{key}/{run_id}/tables/{path:path}")
async def upload_table(key: str, run_id: str, path: str, request: Request, app: App) -> Any:
    run_id, size = clean_run_id(run_id), 0
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
        try:
            async for piece in request.stream():
                if (size := size + len(piece)) <= MAX_BODY_BYTES:
                    await run_in_threadpool(file.write, piece)
        except ClientDisconnect:
            return {}

        def take() -> None:
            if size > MAX_BODY_BYTES:
                app.wandb.clients.note(run_id, _TOO_LARGE)
            else:
                file.seek(0)
                app.wandb.take_table(run_id, key, clean_name(path), file.read())

        async with _TABLES_AT_ONCE:
            await run_in_threadpool(take)
    return {}


@router.put(DISCARDED)
async def discard(request: Request) -> Any:
    with suppress(ClientDisconnect):
        async for _ in request.stream():
            pass
    return {}


def table_path(key: str, run_id: str, path: str) -> str:
    return f"/files/{quote(key, safe='')}/{run_id}/tables/{quote(path, errors='replace')}"


def own_url(request: Request, settings: ServerSettings) -> str:
    """How this client reaches the server. A node may have a way in that bypasses the browsers' proxy."""
    host, public = request.headers.get("host", ""), settings.public_url
    is_direct = host.endswith(f":{settings.port}") and "x-forwarded-for" not in request.headers
    if public and (not is_direct or host == urlsplit(public).netloc):
        return settings.link_base
    return f"{request.headers.get('x-forwarded-proto', request.scope['scheme'])}://{host}"


def upload_headers(request: Request) -> list[str]:
    """The client uploads with no key but those it is told to send, so it is told to send its own."""
    return [f"Authorization:{value}" for value in request.headers.getlist("authorization")[:1]]
