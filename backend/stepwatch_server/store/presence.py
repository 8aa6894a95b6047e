"""What the server has heard of each attempt that may be alive.

The newest attempt's presence is the run's own columns. Those of earlier ones are packed into one more, so
that a batch still reads and writes one row.
"""

from typing import Any

import msgspec

from stepwatch_server.store import runs
from stepwatch_server.store.runs import Run, Status
from stepwatch_server.store.transaction import Transaction


class Presence(msgspec.Struct):
    """A stored format. Add fields with defaults; never change or remove one."""

    status: Status
    last_seen: float
    sends_heartbeats: bool = False
    step: int | None = None
    pace: bytes | None = None
    earlier_pk: int | None = None  # the attempt, unless it is the newest
    # When it proved to be alive beside a later attempt. Until then it is taken to have been replaced.
    rival_since: float | None = None

    @property
    def is_rival(self) -> bool:
        return self.rival_since is not None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("running", "lost")


_DECODER = msgspec.msgpack.Decoder(list[Presence])


def newest(run: Run) -> Presence:
    return Presence(run.status, run.last_seen, run.sends_heartbeats, run.step, run.pace)


def earlier(run: Run) -> dict[int | None, Presence]:
    """By attempt: the rivals, and the attempts that were alive just before the newest began."""
    return {one.earlier_pk: one for one in _DECODER.decode(run.rivals)} if run.rivals else {}


def rivals(run: Run) -> dict[int | None, Presence]:
    return {pk: one for pk, one in earlier(run).items() if one.is_rival}


def live_rivals(run: Run) -> list[Presence]:
    return [one for one in rivals(run).values() if one.status == "running"]


def replaced(run: Run) -> list[Presence]:
    """The attempts whose heartbeats gave way to a later one's, with no word of how they ended."""
    return [one for one in earlier(run).values() if one.sends_heartbeats and not one.is_rival]


def change(tx: Transaction, run: Run, presence: Presence, **values: Any) -> None:
    """Set fields, in the database and on `run` and `presence`."""
    runs.change(tx, run, **columns(run, presence, **values))


def columns(run: Run, presence: Presence, **values: Any) -> dict[str, Any]:
    """Set fields on `presence`. Gives the run's columns that store them, for the caller to write."""
    for name, value in values.items():
        setattr(presence, name, value)
    if presence.earlier_pk is None:
        return values
    return _packed([*{**earlier(run), presence.earlier_pk: presence}.values()])


def keep_earlier(tx: Transaction, run: Run, kept: list[Presence]) -> None:
    runs.change(tx, run, **_packed(kept))


def _packed(kept: list[Presence]) -> dict[str, Any]:
    awaited = {"awaited": True} if any(one.is_rival and one.status == "running" for one in kept) else {}
    return {"rivals": msgspec.msgpack.encode(kept) if kept else None, **awaited}
