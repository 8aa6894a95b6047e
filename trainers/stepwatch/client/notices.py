"""Telling the user about trouble without flooding their terminal or raising into their code."""

import contextlib
import logging
import math
import sys
import time
from collections.abc import Iterator

_REPEAT_SECONDS = 300.0
_MAX_SUBJECTS = 10

_logger = logging.getLogger("stepwatch")


def say(message: str) -> None:
    """Print a line that is not a warning, and so must show under any logging setup."""
    with contextlib.suppress(OSError, ValueError, AttributeError):  # stderr may be closed or absent
        sys.stderr.write(f"stepwatch: {message}\n")


def warn(message: str) -> None:
    with contextlib.suppress(Exception):  # a user's logging handler may raise
        _logger.warning("stepwatch: %s", message)


class Notices:
    """One run's warnings, limited by topic."""

    def __init__(self) -> None:
        self._subjects: dict[str, set[str]] = {}
        self._last_warned: dict[str, float] = {}

    def once(self, topic: str, message: str, subject: str = "") -> None:
        """Warn once per subject, and for only the first few subjects of a topic."""
        subjects = self._subjects.setdefault(topic, set())
        if subject in subjects or len(subjects) >= _MAX_SUBJECTS:
            return
        subjects.add(subject)
        warn(message + (" (no more warnings of this kind)" if len(subjects) == _MAX_SUBJECTS else ""))

    def occasionally(self, topic: str, message: str) -> bool:
        """Warn now unless the topic came up in the last few minutes. Returns whether it warned."""
        now = time.monotonic()
        if now - self._last_warned.get(topic, -math.inf) < _REPEAT_SECONDS:
            return False
        self._last_warned[topic] = now
        warn(message)
        return True

    @contextlib.contextmanager
    def contain(self, action: str) -> Iterator[None]:
        """Turn any error in the block into one warning."""
        try:
            yield
        except Exception as error:
            self.failed(action, error)

    def failed(self, action: str, error: Exception) -> None:
        self.once(action, f"{action} failed, and training goes on: {error!r}", type(error).__name__)
