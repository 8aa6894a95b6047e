"""What reading a log yields."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from stepwatch.wire import Row


class LogError(Exception):
    """A file that cannot be read. The message names the cause and, where there is one, the remedy."""

    def __init__(self, message: str, source: str = "") -> None:
        super().__init__(message)
        self.source = source


class NotALog(LogError):
    """A file without metrics: an error when it was asked for by name, and no news in a folder."""


@dataclass(frozen=True)
class Restart:
    """The rows that follow belong to a new attempt: the job was started again."""

    step: int | None = None  # if the log says so: all that came before, from this step on, is void


@dataclass
class RunLog:
    """One run, as its log files tell it. `skipped` and `notes` are complete once `rows` is exhausted."""

    source: str
    name: str
    config: dict[str, Any] = field(default_factory=dict)
    rows: Iterator[Row | Restart] = field(default_factory=lambda: iter(()))
    skipped: int = 0  # lines or records that could not be read
    notes: list[str] = field(default_factory=list)  # what was skipped or assumed, for the user to see
    total_steps: int | None = None
