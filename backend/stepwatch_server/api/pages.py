"""The dashboard: its page, its files and plotly.js."""

import gzip
import zlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from stepwatch_server.resources import FRONTEND

_PAGES = ("/", "/runs/{run_id}", "/compare", "/alerts", "/rules", "/settings")
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "base-uri 'self'; form-action 'self'; frame-ancestors 'self'"
)
# Browsers keep a file but ask before using it, so an upgrade never mixes old modules with new.
_FILE_HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}
_PAGE_HEADERS = {**_FILE_HEADERS, "Content-Security-Policy": _POLICY, "Referrer-Policy": "same-origin"}


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_FILE_HEADERS)
        return response


def install(app: FastAPI) -> None:
    for path in _PAGES:
        app.add_route(path, _page, include_in_schema=False)
    app.add_route("/static/plotly.min.js", _plotly, include_in_schema=False)
    app.mount("/static", _Files(directory=FRONTEND))


def _page(request: Request) -> Response:
    # A relative base works under any proxy's path prefix, with nothing to configure.
    root = "../" if request.path_params else "./"
    page = (FRONTEND / "index.html").read_text(encoding="utf-8")
    return HTMLResponse(page.replace('<base href="./"', f'<base href="{root}"'), headers=_PAGE_HEADERS)


def _plotly(request: Request) -> Response:
    packed, tag = _plotly_bundle()
    headers = {**_FILE_HEADERS, "ETag": tag, "Vary": "Accept-Encoding"}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(packed, media_type="text/javascript", headers={**headers, "Content-Encoding": "gzip"})
    return Response(gzip.decompress(packed), media_type="text/javascript", headers=headers)


@cache
def _plotly_bundle() -> tuple[bytes, str]:
    """The gzipped script from the plotly package, which is found without importing it, and its ETag."""
    spec = find_spec("plotly")
    assert spec is not None
    script = (Path(str(spec.origin)).parent / "package_data" / "plotly.min.js").read_bytes()
    return gzip.compress(script, compresslevel=6), f'W/"{zlib.crc32(script):08x}"'
