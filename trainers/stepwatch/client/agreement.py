"""Ranks agree on the call at which to act, through their process group's key-value store.

A collective would hang if one rank stayed away, and under NCCL it needs a GPU. So a rank that has heard a
request opens a ballot, and trains on. Voters record there the latest call that any of them has answered
with no. The last one to vote fixes the call after that, which no rank has passed.
"""

import time
import uuid
from typing import Any

from stepwatch.client.launchers import process_group
from stepwatch.client.notices import Notices

# Ranks in lockstep vote within this time, and so act at once, where a step may take minutes.
_WAIT_SECONDS = 1.0
_OVERDUE_SECONDS = 5.0
_OVERDUE_CALLS = 10


class _Ballot:
    """Its key holds "open N" (no, up to call N), "at N" or "void"."""

    def __init__(self, store: Any, text: str) -> None:
        self.key, _, self.motion = text.partition(" ")
        self._store = store
        self._state = ""
        self._swap("open 0")

    @property
    def is_open(self) -> bool:
        return self._state.startswith("open")

    @property
    def is_void(self) -> bool:
        return self._state == "void"

    def is_due(self, call: int) -> bool:
        return self._state.startswith("at") and call >= self._call

    def vote(self, rank: int, ranks: int, call: int) -> None:
        self.let_pass(call - 1)
        is_first_vote = self._store.add(f"{self.key}/{rank}", 1) == 1
        is_last_voter = is_first_vote and self._store.add(f"{self.key}/votes", 1) == ranks
        while is_last_voter and self.is_open:
            self._swap(f"at {self._call + 1}")
        deadline = time.monotonic() + _WAIT_SECONDS
        while self.is_open and time.monotonic() < deadline:
            time.sleep(0.02)
            self._swap(self._state)

    def let_pass(self, call: int) -> None:
        while self.is_open and self._call < call:
            self._swap(f"open {call}")

    def annul(self) -> None:
        while self.is_open:
            self._swap("void")

    @property
    def _call(self) -> int:
        return int(self._state.split()[1])

    def _swap(self, wanted: str) -> None:
        """Changes the state unless another rank has done so first. Either way, learns what it now is."""
        self._state = self._store.compare_set(self.key, self._state, wanted).decode()


class Agreement:
    """One kind of decision. `ranks` is how many must take part; by default, the whole group."""

    def __init__(self, topic: str, notices: Notices, ranks: int | None, look_seconds: float) -> None:
        self._key = f"stepwatch/{topic}"
        self._notices = notices
        self._ranks = ranks
        self._look_seconds = look_seconds
        self._calls = 0
        self._next_look = 0.0
        self._last_posted: str | None = None
        self._ballot: _Ballot | None = None
        self._overdue_after = (0, 0.0)  # a call and a time

    def reach(self, motion: str | None) -> str | None:
        """A motion that any rank has made, at the same call on all of them. Repeat yours until it comes."""
        self._calls += 1
        group = process_group()
        if group is None or (ranks := self._ranks or group.get_world_size()) == 1:
            return motion
        try:
            if self._ballot is None and (motion or time.monotonic() >= self._next_look):
                self._ballot = self._open_ballot(group.distributed_c10d._get_default_store(), motion)
                if self._ballot:
                    self._ballot.vote(group.get_rank(), ranks, self._calls)
                    self._overdue_after = (self._calls + _OVERDUE_CALLS, time.monotonic() + _OVERDUE_SECONDS)
            return self._outcome(self._ballot) if self._ballot else None
        except RuntimeError as error:  # the store's host has left, so the job is ending
            self._notices.failed("reaching the other ranks", error)
            return motion or (self._ballot.motion if self._ballot else None)

    def _open_ballot(self, store: Any, motion: str | None) -> _Ballot | None:
        self._next_look = time.monotonic() + self._look_seconds
        before, posted = self._last_posted, store.compare_set(self._key, "", "none").decode()
        self._last_posted = posted
        if posted not in (before, "none"):
            ballot = _Ballot(store, posted)
            if before is None:
                ballot.annul()  # the store outlives restarts, so its voters may be gone
            elif ballot.is_open:
                return ballot
        if motion is None:
            return None
        mine = f"{self._key}/{uuid.uuid4().hex} {motion}"
        self._last_posted = store.compare_set(self._key, posted, mine).decode()
        return _Ballot(store, self._last_posted)

    def _outcome(self, ballot: _Ballot) -> str | None:
        ballot.let_pass(self._calls)
        if ballot.is_void or ballot.is_due(self._calls):
            self._ballot = None
            return None if ballot.is_void else ballot.motion
        call, moment = self._overdue_after
        if ballot.is_open and self._calls > call and time.monotonic() > moment:
            self._notices.once(
                "agreement",
                "a request is waiting for ranks that do not look for it; acting on it alone would hang the "
                "job. Add the callback, or the call, on every rank",
            )
        return None
