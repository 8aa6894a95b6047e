"""Answering heartbeats that can change nothing without a write: those of an attempt that was just heard from.

Every rank sends one a second, to learn of a stop request. Whatever could change the answer is announced, and
makes the next heartbeat go to the database again.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from stepwatch_server.ingest.attempts import Sender
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store.changes import Change

_TELLING_CHANGES = ("run", "timeline", "deleted")

_Process = tuple[str | None, float | None, int]


@dataclass
class _Heard:
    at: float = 0.0  # as stored
    processes: set[_Process] = field(default_factory=set)  # whose heartbeats the database has had


class Echoes:
    """Each step is atomic, so it may be used from any thread."""

    def __init__(self) -> None:
        self._by_run: dict[str, _Heard] = {}

    def is_echo(self, run_id: str, sender: Sender, within: float) -> bool:
        heard = self._by_run.get(run_id)
        return heard is not None and 0 <= time.time() - heard.at < within and sender[:3] in heard.processes

    def note(self, locked: LockedRun, heartbeat_of: Sender | None) -> None:
        """The newest attempt is running, and there is nothing to tell it."""
        run_id = locked.run.id
        heard = self._by_run.get(run_id)
        if heartbeat_of:
            heard = self._by_run.setdefault(run_id, _Heard())
            heard.processes.add(heartbeat_of[:3])
        if heard:
            heard.at = locked.run.last_seen
            locked.tx.on_rollback(lambda: self.forget(run_id))

    def forget(self, run_id: str) -> None:
        self._by_run.pop(run_id, None)

    def hear(self, changes: Collection[Change]) -> None:
        for kind, run_id in changes:
            if kind == "everything":
                self._by_run.clear()
            elif run_id and kind in _TELLING_CHANGES:
                self.forget(run_id)
