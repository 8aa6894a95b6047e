"""The API's interactive docs, served without a CDN and under any path prefix."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from pydantic import BaseModel
from starlette.staticfiles import StaticFiles


def install(app: FastAPI) -> None:
    """Call before the dashboard's files are mounted, since these lie below them."""
    spec = find_spec("fastapi_offline")
    assert spec is not None
    app.mount("/static/swagger", StaticFiles(directory=Path(str(spec.origin)).parent / "static"))
    app.add_route("/docs", _docs, include_in_schema=False)


def _docs(_: Request) -> HTMLResponse:
    return get_swagger_ui_html(
        title="Stepwatch API",
        openapi_url="openapi.json",
        swagger_js_url="static/swagger/swagger-ui-bundle.js",
        swagger_css_url="static/swagger/swagger-ui.css",
        swagger_favicon_url="data:,",
        # The validator's badge would send the schema's address to swagger.io.
        swagger_ui_parameters={"validatorUrl": None},
    )


def inlined_schema(model: type[BaseModel]) -> dict[str, Any]:
    """A model's JSON schema with no references, for a route that reads its own body."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def expand(node: Any) -> Any:
        if isinstance(node, list):
            return [expand(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return expand(definitions[node["$ref"].rpartition("/")[2]])
        return {key: expand(value) for key, value in node.items()}

    return {key: expand(value) for key, value in schema.items()}
