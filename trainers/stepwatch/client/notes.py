"""Small files through which a trainer talks to `stepwatch sync --follow` and to `stepwatch run`.

Each is replaced whole and opened anew for every read, which is when a network filesystem shows changes.
"""

from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from stepwatch.client.exits import Ending

T = TypeVar("T")

PULSE_NAME = "pulse"
RECEIPT_NAME = "receipt"

# How a writer stays in touch between batches. A poll hears requests, and vouches for nothing.
Contact = Literal["heartbeat", "poll", "none"]


class Pulse(msgspec.Struct):
    """In the spool of a writer that cannot reach the server, rewritten for as long as it lives."""

    clock: float
    contact: Contact


class RelayAnswer(msgspec.Struct):
    """The relay's answer, beside the pulse."""

    delivered: int
    reply: dict[str, Any]  # the server's latest
    time: float  # makes each differ from the last


class WrapperNote(msgspec.Struct):
    """In a wrapper's inbox: a client has joined this attempt, or has ended so."""

    launch: str | None
    launch_time: float | None  # orders attempts
    ending: Ending | None = None


def write(path: Path, note: msgspec.Struct) -> bool:
    """Returns whether it could."""
    draft = path.with_name(f".{path.name}")
    try:
        draft.write_bytes(msgspec.json.encode(note))
        draft.replace(path)
    except OSError:
        return False
    return True


def read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError):
        return None
