"""Decides which of a run's series get a track."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch_server.detect.roles import RoleBook, is_system_metric
from stepwatch_server.detect.tracks.track import RECENT, Track
from stepwatch_server.detect.tracks.view import RunView

# These bound the work on a run with thousands of names. Series beyond them are checked for non-finite values.
MAX_TRACKS_PER_ROLE = 16
MAX_TRACKS_FOR_USERS = 512
MAX_SIDE_TRACKS_PER_ROLE = 64
_MAX_LAYOUTS = 8192
_WORTH_TAKING_AT_ONCE = 3  # rows


class ColumnPlaces(NamedTuple):
    """Where the columns of rows with one set of names, from one rank, go."""

    tracked: list[tuple[int, Track]]
    has_untracked: bool
    error_counts: list[int]  # untracked columns that are alarming as soon as they are not 0
    moves_step: bool  # unless all are system metrics, which count on an axis of their own

    def take_calm_rows(self, steps: list[int], rows: NDArray[np.float64], start: int) -> int:
        """Take at once the rows from `start` on that would need no look one by one. Returns how many."""
        # Bounded even with no tracks, since rows that prove not to be calm are tried again from the next one.
        end = min(len(steps), start + RECENT)
        for _, track in self.tracked:
            if end - start < _WORTH_TAKING_AT_ONCE:
                break
            end = min(end, start + track.room)
        if end - start < _WORTH_TAKING_AT_ONCE:
            return 0
        taken, block = steps[start:end], rows[start:end]
        lows, highs = block.min(axis=0).tolist(), block.max(axis=0).tolist()
        if not isfinite(sum(lows) + sum(highs)) or any(lows[at] or highs[at] for at in self.error_counts):
            return 0
        is_calm = taken == sorted(taken) and all(
            track.is_calm(taken[0], lows[at], highs[at]) for at, track in self.tracked
        )
        if not is_calm:
            return 0
        for at, track in self.tracked:
            track.add_calm(taken, block[:, at].tolist())
        return len(taken)


class TrackTable:
    """The tracks of a run.

    A metric that a rule reads is followed on the lowest rank that logs it. Any other series gets a side
    track from its first non-finite value on, or for a count of GPU errors, from its first error.
    """

    def __init__(
        self, book: RoleBook, roles_read: frozenset[str], users_read: Callable[[str, str | None], bool]
    ):
        self.book = book
        self.followed: dict[str, Track] = {}
        self.side: dict[tuple[str, int], Track] = {}
        self.ranks: set[int] = set()
        self.changed = False  # tracks or roles are not as the monitors were last wired
        self._roles_read = roles_read
        self._users_read = users_read
        self._layouts: dict[tuple[int, tuple[str, ...]], ColumnPlaces] = {}

    def adopt(
        self, names: Iterable[str], ranks: Iterable[int], followed: Iterable[Track], side: Iterable[Track]
    ) -> None:
        """Carry on from an earlier table."""
        self.book.learn(names)
        self.ranks.update(ranks)
        self.followed = {track.metric: track for track in followed}
        self.side = {(track.metric, track.rank): track for track in side}
        self._refresh_roles()

    def add_longer(self, tracks: Iterable[Track]) -> None:
        """Take those that have seen more of their series than this table's own."""
        for track in tracks:
            own = self.followed.get(track.metric)
            if own is None or own.logged < track.logged:
                self.followed[track.metric] = track
                self.side.pop((track.metric, track.rank), None)
                self._note_change()

    def begin_anew(self) -> None:
        self.followed = {metric: track.anew() for metric, track in self.followed.items()}
        self._note_change()

    def layout(self, names: tuple[str, ...], rank: int, values: Sequence[float]) -> ColumnPlaces:
        """The layout for a row, opening the tracks that it calls for."""
        layout = self._layouts.get((rank, names))
        if layout is None or (
            layout.has_untracked
            and (not isfinite(sum(values)) or any(values[column] for column in layout.error_counts))
        ):
            layout = self._admit(names, rank, values)
        return layout

    def _admit(self, names: tuple[str, ...], rank: int, values: Sequence[float]) -> ColumnPlaces:
        self.ranks.add(rank)
        first_seen = {name for name in names if name not in self.book.names}
        if (rank, names) not in self._layouts:
            dialects = self.book.dialects
            self.book.learn(names)
            self.changed |= not self.book.roles.keys().isdisjoint(first_seen)  # it may change the profile
            if self.book.dialects != dialects:
                self.changed = True
                self._refresh_roles()
                self._layouts.clear()
            for name in names:
                self._follow(name, rank)
        self._open_side_tracks(names, rank, values, first_seen)
        if len(self._layouts) >= _MAX_LAYOUTS:
            self._layouts.clear()
        if (rank, names) not in self._layouts:
            self._layouts[rank, names] = self._lay_out(names, rank)
        return self._layouts[rank, names]

    def _lay_out(self, names: tuple[str, ...], rank: int) -> ColumnPlaces:
        tracked, error_counts = [], []
        for column, name in enumerate(names):
            if track := self._find(name, rank):
                tracked.append((column, track))
            elif self.book.roles.get(name) == "gpu_errors":
                error_counts.append(column)
        moves_step = not all(map(is_system_metric, names))
        return ColumnPlaces(tracked, len(tracked) < len(names), error_counts, moves_step)

    def _find(self, name: str, rank: int) -> Track | None:
        track = self.followed.get(name)
        return track if track is not None and track.rank == rank else self.side.get((name, rank))

    def _refresh_roles(self) -> None:
        for track in self.all():
            track.role, known = self.book.roles.get(track.metric), track.role
            if track.role != known:
                self._note_change()

    def _follow(self, name: str, rank: int) -> None:
        known = self.followed.get(name)
        role = self.book.roles.get(name)
        if known is None and not self._has_room_for(name, role):
            return
        if known is not None:
            if known.rank <= rank:
                return
            if known.nonfinite_count:
                self.side[name, known.rank] = known
        self.followed[name] = self.side.get((name, rank)) or Track(name, rank, role)
        self.side.pop((name, rank), None)
        self._note_change()

    def _has_room_for(self, name: str, role: str | None) -> bool:
        if self._users_read(name, role) and len(self.followed) < MAX_TRACKS_FOR_USERS:
            return True
        if role not in self._roles_read:
            return False
        return sum(track.role == role for track in self.followed.values()) < MAX_TRACKS_PER_ROLE

    def _open_side_tracks(
        self, names: tuple[str, ...], rank: int, values: Sequence[float], first_seen: set[str]
    ) -> None:
        opened = Counter(track.role for track in self.side.values())
        for name, value in zip(names, values, strict=True):
            role = self.book.roles.get(name)
            is_alarming = not isfinite(value) or (role == "gpu_errors" and value != 0)
            if is_alarming and opened[role] < MAX_SIDE_TRACKS_PER_ROLE and self._find(name, rank) is None:
                self.side[name, rank] = Track(name, rank, role, was_finite=name not in first_seen)
                opened[role] += 1
                self._note_change()

    def _note_change(self) -> None:
        self.changed = True
        self._layouts.clear()

    def all(self) -> list[Track]:
        return [*self.followed.values(), *self.side.values()]

    def fill(self, run: RunView) -> None:
        """Show conditions the followed series, by name, so that column order cannot matter."""
        run.by_metric = dict(sorted(self.followed.items()))
        run.side = list(self.side.values())
        run.by_role = {}
        for track in run.by_metric.values():
            if track.role:
                run.by_role.setdefault(track.role, []).append(track)
