"""Notices as JSON for programs, signed in the manner of Standard Webhooks."""

import base64
import binascii
import hashlib
import hmac
import math
import secrets
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from stepwatch_server.alerts import wording
from stepwatch_server.errors import InvalidInput
from stepwatch_server.store.outbox import Finish, Notice

DRAWS_SPARKLINES = False

_VERSION = 1
_SECRET_PREFIX = "whsec_"


def secret_for(given: str | None) -> str:
    """Requests are always signed."""
    secret = given or _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(24)).decode()
    _signing_key(secret)
    return secret


def _signing_key(secret: str) -> bytes:
    if not secret.startswith(_SECRET_PREFIX):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix(_SECRET_PREFIX).encode(), validate=True)
    except binascii.Error:
        raise InvalidInput(f"secret: what follows {_SECRET_PREFIX} must be base64") from None


def headers(secret: str | None, body: dict[str, Any], content: bytes) -> dict[str, str]:
    if not secret:
        return {}
    timestamp = str(int(time.time()))
    digest = hmac.digest(
        _signing_key(secret), f"{body['id']}.{timestamp}.".encode() + content, hashlib.sha256
    )
    signature = f"v1,{base64.b64encode(digest).decode()}"
    return {"webhook-id": body["id"], "webhook-timestamp": timestamp, "webhook-signature": signature}


def announcement(news: wording.Announcement, base: str) -> dict[str, Any]:
    return {"version": _VERSION, **news._asdict(), "events": []}


def simplified(full: dict[str, Any]) -> None:
    return None


def compose(
    notices: Sequence[Notice], base: str, sparkline: wording.TextSparkline | None = None
) -> dict[str, Any]:
    alone = len(notices) == 1
    return {
        "version": _VERSION,
        "id": _id_of(notices),
        "type": "incident" if alone else "digest",
        "text": _inert(wording.headline(notices[0]) if alone else wording.digest_headline(notices)),
        "events": [_event(notice, base) for notice in notices],
    }


def finished(finishes: Sequence[Finish], base: str) -> dict[str, Any]:
    runs = [{**_strict(msgspec.structs.asdict(one)), "url": f"{base}/runs/{one.run}"} for one in finishes]
    text = _inert(wording.finished_headline(finishes))
    return {
        "version": _VERSION,
        "id": _id_of(finishes),
        "type": "finished",
        "text": text,
        "events": [],
        "runs": runs,
    }


def _id_of(queued: Sequence[Notice | Finish]) -> str:
    """The same on every try of the same notices."""
    return hashlib.sha256("".join(one.id for one in queued).encode()).hexdigest()[:32]


def _inert(text: str) -> str:
    """Chat services that take this body post `text`, and would read a name in it as a mention."""
    return text.replace("<", "<\u200b").replace("@", "@\u200b")


def _event(notice: Notice, base: str) -> dict[str, Any]:
    leading = notice.findings[0]
    recovery = notice.recovery and (
        msgspec.structs.asdict(notice.recovery) | {"checkpoint": _checkpoint(notice.recovery.checkpoint)}
    )
    return {
        "id": notice.id,
        "event": notice.event,
        "time": notice.time,
        "incident": notice.incident,
        "run": notice.run,
        "run_name": notice.run_name,
        "project": notice.project,
        "owner": notice.owner,
        "severity": leading.severity,
        "title": leading.title,
        "message": wording.account(notice),
        "onset_step": notice.onset_step,
        "attempts": notice.attempts,
        "checkpoint": _checkpoint(notice.checkpoint),
        "recovery": recovery,
        "output": notice.output,
        "samples": msgspec.to_builtins(notice.quotes),
        "url": wording.link(notice, base),
        "alerts": _strict(msgspec.to_builtins(notice.findings)),
    }


def _checkpoint(saved: tuple[int, str] | None) -> dict[str, Any] | None:
    return {"step": saved[0], "path": saved[1]} if saved else None


def _strict(value: Any) -> Any:
    """Non-finite numbers become the strings that the API uses."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
