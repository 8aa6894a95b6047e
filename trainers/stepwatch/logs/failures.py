"""Decides when an error at the end of a followed log means that the job is dead."""

import time
from collections import deque
from pathlib import Path

from stepwatch.logs.discovery import FileGroup, SourceKind
from stepwatch.logs.endings import Evidence, Failure, failure_in
from stepwatch.logs.files import Look, looks_at
from stepwatch.logs.formats.base import cleaned, with_plain_line_ends

QUIET_SECONDS = 5.0

_QUIET_GAPS = 3
_TAIL_BYTES = 1 << 18


class FailureWatch:
    """A job may survive an error, so it must also stay silent for longer than it does between rows."""

    def __init__(self) -> None:
        self._in_log: Failure | None = None
        self._in_errors: Failure | None = None
        self._errors: list[Look] = []
        self._last_row: int | None = None
        self._row_at = 0.0
        self._gaps: deque[float] = deque(maxlen=100)

    @property
    def suspicion(self) -> Failure | None:
        # A job that dies writes its error first, and then the output that it had buffered.
        is_latest = bool(self._errors) and self._errors[0].modified > self._row_at - QUIET_SECONDS
        return self._in_log or (self._in_errors if is_latest else None)

    def note_reading(self, failure: Failure | None, last_step: int, written_at: float) -> None:
        self._in_log = failure
        if last_step != self._last_row:
            if self._last_row is not None:
                self._gaps.append(written_at - self._row_at)
            self._last_row, self._row_at = last_step, written_at

    def look_beside(self, group: FileGroup) -> None:
        """Slurm's `--error` sends tracebacks to job.err, beside the metrics in job.out."""
        has_twin = group.kind is SourceKind.TEXT and group.home.suffix in (".out", ".log")
        looks = looks_at([group.home.with_suffix(".err")] if has_twin else [])
        if looks != self._errors:
            self._errors, self._in_errors = looks, _failure_at_end(looks[0].path) if looks else None

    def seconds_to_wait(self, written_at: float, settled_seconds: float) -> float:
        """Until the suspicion counts, if the job writes nothing more."""
        if self.suspicion is None or self.suspicion.evidence is Evidence.CERTAIN:
            return 0.0
        least = settled_seconds if self.suspicion.evidence is Evidence.DOUBTFUL else QUIET_SECONDS
        quiet = min(max(least, _QUIET_GAPS * max(self._gaps, default=0.0)), settled_seconds)
        return max([written_at, *(look.modified for look in self._errors)]) + quiet - time.time()


def _failure_at_end(path: Path) -> Failure | None:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, 2) - _TAIL_BYTES, 0))
            lines = cleaned(with_plain_line_ends(file.read(_TAIL_BYTES).decode(errors="replace"))).split("\n")
    except OSError:
        return None
    failure = failure_in(lines, len(lines))
    # Metrics cannot clear an error in this file, so any other line after it does.
    return failure if failure and failure.evidence is not Evidence.DOUBTFUL else None
