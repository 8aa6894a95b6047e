"""How often trainers are advised to send batches."""

import math
import time

_BATCHES_PER_SECOND = 320  # the load that the advice aims for, in a small fleet
_RUNS_AT_ONE_SECOND = 510  # in a larger one the interval grows more slowly, since pages wait for it
_QUICKEST = 0.05
# Each request costs a trainer some of its GIL, so the quickest pace is kept for runs that someone is reading.
_UNREAD = 0.5
_SLOWEST = 5.0
_READ_SECONDS = 5.0


class Cadence:
    """May be used from any thread. Knows only of this replica's readers."""

    def __init__(self) -> None:
        self._shortest = _QUICKEST
        self._read_at: dict[str, float] = {}

    def interval_for(self, run_id: str) -> float:
        return self._shortest if run_id in self._read_at else max(self._shortest, _UNREAD)

    def note_read(self, run_id: str) -> None:
        self._read_at[run_id] = time.monotonic()

    def update(self, active_runs: int) -> None:
        interval = min(active_runs / _BATCHES_PER_SECOND, math.sqrt(active_runs / _RUNS_AT_ONE_SECOND))
        self._shortest = min(max(interval, _QUICKEST), _SLOWEST)
        since = time.monotonic() - _READ_SECONDS
        self._read_at = {run_id: when for run_id, when in self._read_at.copy().items() if when > since}
