"""Takes a trainer's batches and heartbeats straight to their handlers.

FastAPI's routing and dependencies cost more than storing a small batch does, and a cluster sends hundreds a
second. Whatever is not plainly valid goes the long way, where its fault is named.
"""

import re
import time
from contextlib import suppress

from fastapi import Request
from pydantic import TypeAdapter, ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwatch import limits, wire
from stepwatch_server.api.fields import SenderBody, Time
from stepwatch_server.api.replies import reply_to
from stepwatch_server.api.routes import points
from stepwatch_server.api.services import Services
from stepwatch_server.errors import StepwatchError

_PATH = re.compile(f"/api/v1/runs/({limits.RUN_ID_PATTERN})/(points|heartbeat)")
_CLOCK: TypeAdapter[float] = TypeAdapter(Time)


class Shortcut:
    """Goes inside the guard and the body's reader."""

    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not (found := _PATH.fullmatch(scope["path"])):
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        run_id, route = found.groups()
        body, handled = await request.body(), None
        with suppress(ValidationError):
            clock = request.headers.get(wire.CLOCK_HEADER)
            offset = None if clock is None else time.time() - _CLOCK.validate_python(clock)
            if route == "points":
                handled = points.add_points(run_id, request, self._services, offset)
            elif request.headers["content-type"] == "application/json":
                sender = SenderBody.model_validate_json(body) if body else None
                handled = points.heartbeat(run_id, self._services, offset, sender)
        if handled is None:

            async def receive_again() -> Message:
                return {"type": "http.request", "body": body}

            await self._app(scope, receive_again, send)
            return
        try:
            reply = await handled
        except StepwatchError as error:
            reply = reply_to(error)
        await reply(scope, receive, send)
