"""Signing a browser in and out."""

import getpass

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field

from stepwatch_server.api.access.guard import COOKIE
from stepwatch_server.api.access.keyring import LOCAL_USER, SESSION_SECONDS, Credential, Keyring
from stepwatch_server.api.access.policy import SESSION
from stepwatch_server.store.tokens import Scope, Token


class SignIn(BaseModel):
    token: str = Field(max_length=1000)


class Session(BaseModel):
    required: bool = Field(description="Whether this server asks for a token")
    scope: Scope | None = Field(description="What the caller may do; null until signed in")
    name: str | None = Field(description="The name of the caller's token")
    owner: str | None = Field(description="The owner of the runs that the caller starts, unless one is given")


def _system_user() -> str | None:
    """A server with no tokens is reached only from its own machine, most likely by whoever started it."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None


def router(keyring: Keyring) -> APIRouter:
    routes = APIRouter(tags=["access"])

    def session_of(caller: Token | None) -> Session:
        if caller is None:
            return Session(required=keyring.required, scope=None, name=None, owner=None)
        owner = _system_user() if caller is LOCAL_USER else caller.name
        return Session(required=keyring.required, scope=caller.scope, name=caller.name, owner=owner)

    @routes.get(SESSION)
    async def get_session(request: Request) -> Session:
        """Who the caller is."""
        return session_of(request.state.caller)

    @routes.post(SESSION)
    def sign_in(body: SignIn, request: Request, response: Response) -> Session:
        """Trade a read, operator or admin token for a session cookie."""
        token = keyring.identify_afresh(Credential(body.token.strip()))
        if token is None:
            raise HTTPException(401, "the token is wrong or has been revoked", {"WWW-Authenticate": "Bearer"})
        if token.scope == "ingest":
            raise HTTPException(
                403, "that token can only send data; sign in with a read, operator or admin token"
            )
        if token is not LOCAL_USER:
            # Behind a proxy that ends TLS, only the browser's Origin shows that the page is on HTTPS.
            is_https = request.headers.get("origin", request.scope["scheme"]).startswith("https")
            cookie = keyring.open_session(token)
            response.set_cookie(
                COOKIE, cookie, SESSION_SECONDS, secure=is_https, httponly=True, samesite="strict"
            )
        return session_of(token)

    @routes.delete(SESSION, status_code=204)
    def sign_out(request: Request, response: Response) -> None:
        """End the session, on every replica."""
        if cookie := request.cookies.get(COOKIE):
            keyring.close_session(cookie)
        response.delete_cookie(COOKIE, httponly=True, samesite="strict")

    return routes
