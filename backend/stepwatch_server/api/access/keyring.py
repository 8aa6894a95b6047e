"""This process's copy of the tokens and sessions, so that checking a request needs no query."""

import secrets
import threading
import time
from typing import NamedTuple

from stepwatch_server.api.access.origins import is_loopback
from stepwatch_server.errors import InvalidInput, Unavailable
from stepwatch_server.settings import ServerSettings
from stepwatch_server.store import tokens
from stepwatch_server.store.database import Database
from stepwatch_server.store.tokens import Token, digest_of

SESSION_SECONDS = 30 * 24 * 3600
REFRESH_SECONDS = 1.0

# Whoever calls a server that has no tokens.
LOCAL_USER = Token(pk=-1, name="local", scope="admin", digest="", created=0)


class Credential(NamedTuple):
    secret: str
    is_cookie: bool = False


class Keyring:
    def __init__(self, settings: ServerSettings, db: Database) -> None:
        self._db = db
        self._refreshing = threading.Lock()
        self._configured: list[Token] = []
        if settings.token:
            digest = digest_of(settings.token.get_secret_value().strip())
            self._configured.append(Token(pk=0, name="admin", scope="admin", digest=digest, created=0))
        self._is_exposed = not is_loopback(settings.host)
        self.refresh()
        if self._is_exposed and not self._by_digest:
            raise InvalidInput(
                f"anyone who reaches {settings.host} could read and delete runs, so a token is required: "
                "set STEPWATCH_TOKEN, or make one with `stepwatch token create NAME --scope admin`"
            )

    def refresh(self) -> None:
        """Catch up with `stepwatch token` and with other replicas. In an outage the old copy stands."""
        if not self._refreshing.acquire(timeout=5):
            raise Unavailable("the database is not answering")
        try:
            with self._db.read() as reader:
                known = self._configured + tokens.listed(reader)
                self._sessions = tokens.open_sessions(reader)
            self._by_digest = {token.digest: token for token in known if token.revoked is None}
            self._by_pk = {str(token.pk): token for token in self._by_digest.values()}
            self.required = self._is_exposed or bool(known)
        finally:
            self._refreshing.release()

    def identify(self, credential: Credential | None) -> Token | None:
        if not self.required:
            return LOCAL_USER
        if credential is None:
            return None
        if not credential.is_cookie:
            return self._by_digest.get(digest_of(credential.secret))
        token = self._by_pk.get(credential.secret.partition(".")[0])
        if token and self._sessions.get(_session_digest(credential.secret, token), 0) > time.time():
            return token
        return None

    def identify_afresh(self, credential: Credential) -> Token | None:
        """For a credential that may be newer than this copy. Blocks."""
        self.refresh()
        return self.identify(credential)

    def open_session(self, token: Token) -> str:
        """The value for a new session's cookie."""
        cookie = f"{token.pk}.{secrets.token_urlsafe(32)}"
        digest, now = _session_digest(cookie, token), time.time()
        # Urgent, so that somebody can sign in and delete a run when the disk is full.
        self._db.write(
            lambda tx: tokens.open_session(tx, digest, token, now, now + SESSION_SECONDS), urgent=True
        )
        self.refresh()
        return cookie

    def close_session(self, cookie: str) -> None:
        if token := self.identify_afresh(Credential(cookie, is_cookie=True)):
            self._db.write(lambda tx: tokens.close_session(tx, _session_digest(cookie, token)))
            self.refresh()


def _session_digest(cookie: str, token: Token) -> str:
    """Covers the token too, so that changing STEPWATCH_TOKEN ends the sessions opened with the old one."""
    return digest_of(cookie + token.digest)
