"""The ASGI middleware that admits or refuses each request, before its body is read."""

import base64
from typing import NamedTuple

import anyio
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwatch_server.api.access import policy
from stepwatch_server.api.access.keyring import REFRESH_SECONDS, Credential, Keyring
from stepwatch_server.api.access.origins import Origins
from stepwatch_server.errors import Unavailable
from stepwatch_server.periodic import Periodic
from stepwatch_server.store.tokens import Token

COOKIE = "stepwatch_session"

_MLFLOW_CODES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 503: "TEMPORARILY_UNAVAILABLE"}
# W&B's client refuses a key with fewer than 40 characters after its first dash, as older tokens may have.
_WANDB_KEY_PREFIX = "sw-"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_SET_PUBLIC_URL = "behind a proxy, set STEPWATCH_PUBLIC_URL to the address that browsers use"


class _Refusal(NamedTuple):
    status: int
    detail: str

    def reply(self, path: str) -> Response:
        body: dict[str, object] = {"detail": self.detail}
        if policy.is_mlflow(path):
            body = {"error_code": _MLFLOW_CODES[self.status], "message": self.detail}
        elif policy.is_wandb(path):
            body = {"errors": [{"message": self.detail}]}
        return JSONResponse(body, self.status, _HEADERS.get(self.status))


class AccessGuard:
    """Leaves the caller's token, or None on an open route, in `request.state.caller`."""

    def __init__(self, app: ASGIApp, keyring: Keyring, origins: Origins) -> None:
        self._app = app
        self._keyring = keyring
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._keep_keyring_fresh(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif scope["path"] in policy.PROBES and policy.is_read(scope["method"]):
            await self._app(scope, receive, send)
        else:
            await self._check(scope, receive, send)

    async def _keep_keyring_fresh(self, scope: Scope, receive: Receive, send: Send) -> None:
        refresher = Periodic("keyring", REFRESH_SECONDS, self._keyring.refresh)
        refresher.start()
        try:
            await self._app(scope, receive, send)
        finally:
            refresher.stop()

    async def _check(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path, headers = scope["method"], scope["path"], Headers(scope=scope)
        credential = _credential(headers, path)
        caller = self._keyring.identify(credential)
        refusal = self._browser_refusal(method, path, headers, credential)
        if refusal is None and caller is None and credential and not policy.is_shell(method, path):
            try:
                caller = await run_in_threadpool(self._keyring.identify_afresh, credential)
            except Unavailable:
                refusal = _Refusal(503, "the database is unavailable")
        if refusal := refusal or _scope_refusal(method, path, credential, caller):
            await refusal.reply(path)(scope, receive, send)
            return
        scope.setdefault("state", {})["caller"] = caller
        if path == policy.EVENT_STREAM:
            await self._stream_until_revoked(credential, scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _browser_refusal(
        self, method: str, path: str, headers: Headers, credential: Credential | None
    ) -> _Refusal | None:
        if not self._keyring.required:
            if not self._origins.knows_host(headers):
                detail = f"with no token set, this server answers only to local names; {_SET_PUBLIC_URL}"
                return _Refusal(403, detail)
            is_foreign = self._origins.is_other_site(headers)
        elif policy.is_read(method):
            is_foreign = False
        elif path == policy.SESSION:
            is_foreign = self._origins.is_other_site(headers)
        else:
            is_foreign = bool(credential and credential.is_cookie) and not self._origins.is_own_page(headers)
        if is_foreign:
            return _Refusal(403, f"the request's Origin is not this server's; {_SET_PUBLIC_URL}")
        return None

    async def _stream_until_revoked(
        self, credential: Credential | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        with anyio.CancelScope() as stream:

            async def send_if_still_allowed(message: Message) -> None:
                if stream.cancel_called:
                    return
                if message.get("more_body") and self._keyring.identify(credential) is None:
                    stream.cancel()
                    message = {"type": "http.response.body"}
                with anyio.CancelScope(shield=stream.cancel_called):
                    await send(message)

            await self._app(scope, receive, send_if_still_allowed)


def _credential(headers: Headers, path: str) -> Credential | None:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return Credential(value.strip())
    # Elsewhere Basic is left to a proxy's own sign-in: browsers send it unasked, as they do a cookie.
    if scheme.lower() == "basic" and (policy.is_mlflow(path) or policy.is_wandb(path)):
        try:
            password = base64.b64decode(value).decode().partition(":")[2]
            return Credential(password.removeprefix(_WANDB_KEY_PREFIX) if policy.is_wandb(path) else password)
        except ValueError:
            return None
    if cookie := cookie_parser(headers.get("cookie", "")).get(COOKIE):
        return Credential(cookie, is_cookie=True)
    return None


def _scope_refusal(
    method: str, path: str, credential: Credential | None, caller: Token | None
) -> _Refusal | None:
    allowed = policy.scopes_allowed(method, path)
    if allowed is None or (caller and caller.scope in allowed):
        return None
    if caller:
        detail = f"this needs a token with the scope '{allowed[0]}', and {caller.name!r} has '{caller.scope}'"
        return _Refusal(403, detail)
    if credential is None:
        variable = "MLFLOW_TRACKING_TOKEN" if policy.is_mlflow(path) else "STEPWATCH_TOKEN"
        detail = f"this server needs a token: set {variable}, or send 'Authorization: Bearer TOKEN'"
    elif credential.is_cookie:
        detail = "the session has ended; sign in again"
    else:
        detail = "the token is wrong or has been revoked"
    return _Refusal(401, detail)
