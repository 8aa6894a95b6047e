"""Access tokens, and the browser sessions opened with them."""

import hashlib
import secrets
from typing import Literal, NamedTuple

from sqlalchemy import delete, or_, select, update

from stepwatch_server.errors import Conflict, NotFound
from stepwatch_server.store.schema.access import sessions, tokens
from stepwatch_server.store.transaction import Reader, Transaction

Scope = Literal["ingest", "read", "operator", "admin"]

MAX_SESSIONS_PER_TOKEN = 500


class Token(NamedTuple):
    """A row of `tokens`, in the table's order."""

    pk: int
    name: str
    scope: Scope
    digest: str
    created: float
    revoked: float | None = None


def digest_of(secret: str) -> str:
    """A fast hash is enough: the secrets that are stored hold 256 random bits."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


def listed(reader: Reader) -> list[Token]:
    """Oldest first, revoked ones included."""
    return [Token(*row) for row in reader.execute(select(tokens).order_by(tokens.c.pk))]


def create(tx: Transaction, name: str, scope: Scope, now: float) -> str:
    """The new token's secret, which cannot be had again."""
    if any(token.name == name and token.revoked is None for token in listed(tx)):
        raise Conflict(f"there is a token named {name!r} already; revoke it, or choose another name")
    secret = f"sw_{secrets.token_hex(32)}"  # with no dash, so that W&B's client takes it as a key
    tx.execute(tokens.insert(), {"name": name, "scope": scope, "digest": digest_of(secret), "created": now})
    return secret


def revoke(tx: Transaction, name: str, now: float) -> None:
    live = update(tokens).where(tokens.c.name == name, tokens.c.revoked.is_(None))
    if not tx.execute(live.values(revoked=now)).rowcount:
        raise NotFound(f"there is no live token named {name!r}")


def open_sessions(reader: Reader) -> dict[str, float]:
    """When each session expires, by its digest."""
    return {row.digest: row.expires for row in reader.execute(select(sessions))}


def open_session(tx: Transaction, digest: str, token: Token, now: float, expires: float) -> None:
    """Also drops sessions that have expired, and the token's oldest beyond the limit."""
    of_token = select(sessions.c.digest).where(sessions.c.token_pk == token.pk)
    surplus = of_token.order_by(sessions.c.expires.desc()).offset(MAX_SESSIONS_PER_TOKEN - 1)
    tx.execute(delete(sessions).where(or_(sessions.c.expires < now, sessions.c.digest.in_(surplus))))
    tx.execute(sessions.insert(), {"digest": digest, "token_pk": token.pk, "expires": expires})


def close_session(tx: Transaction, digest: str) -> None:
    tx.execute(delete(sessions).where(sessions.c.digest == digest))
