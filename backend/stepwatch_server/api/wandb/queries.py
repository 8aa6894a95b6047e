"""The client's GraphQL endpoint, and what it asks about the server itself."""

from collections.abc import Callable
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from stepwatch.logs.values import parse_json
from stepwatch_server.api.access import Caller
from stepwatch_server.api.replies import TrustedJSON
from stepwatch_server.api.services import App
from stepwatch_server.api.wandb import artifacts, runs
from stepwatch_server.api.wandb.call import Call
from stepwatch_server.api.wandb.projection import Query
from stepwatch_server.errors import InvalidInput

router = APIRouter()

_ENTITY = "stepwatch"
_ORGANIZATION = {"name": _ENTITY, "orgEntity": {"name": _ENTITY}}
# Without this, older clients wait inside `log` until each table has been saved as an artifact.
_SERVER_INFO = {"features": [], "cliVersionInfo": {"max_cli_version": "0.32.0"}}


class _Body(msgspec.Struct):
    query: str
    variables: dict[str, Any] | None = None


@router.post("/graphql")
async def answer(request: Request, app: App, caller: Caller) -> Response:
    return await run_in_threadpool(_answer, await request.body(), Call(app, request, caller))


def _answer(body: bytes, call: Call) -> Response:
    try:
        sent = msgspec.convert(parse_json(body.decode(errors="replace")), _Body)
        query, root = Query(sent.query, sent.variables or {}), _root(call)
        if unknown := [name for name in query.root_fields if name not in root]:
            raise InvalidInput(
                f"Stepwatch does not support W&B's {unknown[0][:80]!r}. It takes what a run logs, and has no "
                "artifacts, sweeps, reports or API for reading."
            )
        return TrustedJSON({"data": query.answer(root)})
    except (InvalidInput, ValueError, msgspec.ValidationError, RecursionError) as error:
        # The client shows this to its user. With any other status it would hide the words, or try again.
        message = str(error).encode(errors="backslashreplace").decode()
        return TrustedJSON({"data": None, "errors": [{"message": message}]})


def _root(call: Call) -> dict[str, Any]:
    def project(arguments: dict[str, Any]) -> dict[str, Any]:
        name, entity = (str(arguments.get(key) or "") for key in ("name", "entityName"))
        return runs.of_project(call, name, entity) | artifacts.of_project(name, entity)

    viewer = {"id": _ENTITY, "entity": _ENTITY, "username": call.caller.name, "name": call.caller.name}
    root = {
        "viewer": {**viewer, "flags": "{}", "teams": {"edges": []}},
        "serverInfo": _SERVER_INFO,
        "entity": {"organization": _ORGANIZATION},
        "organization": None,
        "project": project,
        "model": project,
        **runs.mutations(call),
        **artifacts.fields(call),
    }
    return {**root, "__type": _introspection(root)}


def _introspection(root: dict[str, Any]) -> Callable[[dict[str, Any]], Any]:
    """Older clients ask what the server knows before they use it."""
    fields: dict[str, dict[str, Any]] = {"Query": root, "Mutation": root, "ServerInfo": _SERVER_INFO}
    fields |= {"Artifact": artifacts.BLANK, "Organization": _ORGANIZATION}

    def describe(arguments: dict[str, Any]) -> Any:
        name = str(arguments.get("name"))
        known = [{"name": field, "args": []} for field in fields.get(name, ["id"])]
        return {"name": name, "fields": known, "inputFields": known}

    return describe
