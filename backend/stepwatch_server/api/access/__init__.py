"""Who may do what. One guard in front of every route decides, so a new route is closed by default."""

from typing import Annotated

from fastapi import Depends, FastAPI, Request

from stepwatch_server.api.access import sessions
from stepwatch_server.api.access.guard import AccessGuard
from stepwatch_server.api.access.keyring import Keyring
from stepwatch_server.api.access.origins import Origins
from stepwatch_server.settings import ServerSettings
from stepwatch_server.store.database import Database
from stepwatch_server.store.tokens import Token

__all__ = ["Caller", "install"]


def install(app: FastAPI, settings: ServerSettings, db: Database) -> None:
    """Add the guard and the session routes. Raises `InvalidInput` if the server would be left open."""
    keyring = Keyring(settings, db)
    app.include_router(sessions.router(keyring))
    app.add_middleware(AccessGuard, keyring=keyring, origins=Origins(settings))


async def _caller(request: Request) -> Token:
    caller: Token = request.state.caller
    return caller


# The token behind a request; its `name` goes on whatever the request does.
Caller = Annotated[Token, Depends(_caller)]
