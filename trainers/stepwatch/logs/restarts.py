"""Tells a restart from other reasons for a step that goes back."""

from collections import Counter, deque
from collections.abc import Mapping

from stepwatch.logs.sink import Facts, PlacedRow
from stepwatch.logs.values import step_of
from stepwatch.wire import Row

# Parallel workers log a little out of order; a restart goes further back, or repeats a step exactly.
_RECENT_STEPS = 32
_MAX_RESTARTS = 200
_EPOCH_KEYS = ("epoch", "Epoch", "EPOCH", "episode", "Episode", "EPISODE")


def _epoch_in(metrics: Mapping[str, float]) -> float | None:
    for key in _EPOCH_KEYS:
        if key in metrics:
            return metrics[key]
    return None


class RestartFinder:
    """Follows one run. Only a frequent metric can show a restart: evaluations come in any order."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._last_steps: dict[int, dict[str, int]] = {}  # by file, since ranks write theirs side by side
        self._counts: Counter[str] = Counter()
        self._recent: deque[int] = deque(maxlen=_RECENT_STEPS)  # each a new highest step
        self._epoch: float | None = None
        self._epoch_start = 0
        self._first_step = 0
        self._attempt: int | None = None
        self._restarts = 0

    def mark(self, entry: PlacedRow, file: int) -> PlacedRow:
        """The entry, `resumed` if and only if it begins a new attempt."""
        if entry.origin:
            before, self._attempt = self._attempt, entry.origin.attempt
            return entry._replace(resumed=before not in (None, self._attempt))
        resumed = False
        row = self._counted_on(entry.row)
        epoch = _epoch_in(row.metrics)
        if not self._recent:
            self._first_step = row.step
        # A purge may void a step that its file's first row is already past.
        earliest = row.step if entry.purges_from is None else min(row.step, entry.purges_from)
        if self._recent and earliest <= self._recent[-1]:
            goes_back = self._facts.in_order and self._goes_back(row, file)
            is_next_epoch = epoch is not None and self._epoch is not None and epoch > self._epoch
            if goes_back and is_next_epoch and entry.row.step <= self._first_step:
                self._facts.note(
                    "epochs", "the step starts anew with each epoch or episode, so it is counted on"
                )
                self._epoch_start = self._recent[-1] + (entry.row.step == 0)
                row = self._counted_on(entry.row)
            elif goes_back or entry.resumed:
                went = f"from {self._recent[-1]} to {min(entry.row.step, earliest)}"
                self._facts.note("restart", f"the step goes back {went}, which was read as a restart")
                self._forget()
                self._count_restart()
                row, resumed, self._first_step = entry.row, True, entry.row.step
        if not self._recent or row.step > self._recent[-1]:
            self._recent.append(row.step)
        self._last_steps.setdefault(file, {}).update(dict.fromkeys(row.metrics, row.step))
        self._counts.update(row.metrics.keys())
        if epoch is not None:
            self._epoch = epoch
        is_unchanged = row is entry.row and resumed == entry.resumed
        return entry if is_unchanged else entry._replace(row=row, resumed=resumed)

    def _counted_on(self, row: Row) -> Row:
        if not self._epoch_start:
            return row
        return row._replace(step=step_of(row.step + self._epoch_start) or row.step)

    def _goes_back(self, row: Row, file: int) -> bool:
        own = self._last_steps.get(file, {})
        behind = [
            name
            for name in row.metrics
            if name not in _EPOCH_KEYS
            and any(steps.get(name, row.step) > row.step for steps in self._files_to_ask(own, name))
        ]
        if not behind or len(self._recent) < 2:
            return False
        is_frequent = max(self._counts[name] for name in behind) * 2 >= max(self._counts.values())
        is_new_file = behind[0] not in own
        return is_frequent and (is_new_file or row.step in self._recent or row.step < self._recent[0])

    def _files_to_ask(self, own: dict[str, int], name: str) -> list[dict[str, int]]:
        return [own] if name in own else list(self._last_steps.values())

    def _count_restart(self) -> None:
        self._restarts += 1
        if self._restarts == _MAX_RESTARTS:
            self._facts.in_order = False
            self._facts.note("disorder", "the step goes back too often to mean restarts; check --step-key")

    def _forget(self) -> None:
        self._last_steps.clear()
        self._counts.clear()
        self._recent.clear()
        self._epoch, self._epoch_start = None, 0
