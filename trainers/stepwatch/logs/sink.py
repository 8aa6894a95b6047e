"""Where a format's reader puts what it finds."""

from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch.client.text import clean_name
from stepwatch.limits import MAX_RANK
from stepwatch.logs import endings
from stepwatch.logs.values import step_of
from stepwatch.media import Item
from stepwatch.wire import Row

_MAX_NOTES = 20
_SKIPS_SHOWN = 3
_MOST_MEDIA_HELD = 1000


@dataclass(frozen=True)
class Options:
    """How to read a file."""

    format: str | None = None
    step_key: str | None = None
    discovered: bool = False  # found in a folder, where it may as well be a data set
    keeps_media: bool = False  # samples and histograms, which the rules alone have no use for


class Provenance(NamedTuple):
    """What an export says about a row of a run that had several attempts or ranks."""

    attempt: int
    rank: int

    @classmethod
    def of(cls, attempt: object, rank: object) -> "Provenance | None":
        attempt, rank = step_of(attempt), step_of(rank)
        return None if attempt is None or rank is None or not 0 <= rank <= MAX_RANK else cls(attempt, rank)


class PlacedRow(NamedTuple):
    """A row, and its place in the file's story."""

    row: Row
    run: str = ""  # the run's name, in a file that names its runs
    resumed: bool = False  # the job started again here
    origin: Provenance | None = None
    rank: int = 0
    is_added: bool = False  # the readers that wrote version 1 ledgers passed over it
    purges_from: int | None = None  # with `resumed`: all that was logged from this step on is void
    media: Item | None = None  # with it, the row is empty, and only gives it a place


@dataclass
class Facts:
    """What a run's files say besides their rows."""

    config: dict[str, Any] = field(default_factory=dict)
    name: str = ""  # the run's own, if the log tells it
    total_steps: int | None = None
    ended_at: int | None = None  # the step at which the log says that training ended
    in_order: bool = True  # rows come in the order of logging, so a step back can mean a restart
    skipped: int = 0
    _skips: list[str] = field(default_factory=list)
    _notes: dict[str, str] = field(default_factory=dict)

    def skip(self, reason: str) -> None:
        self.skipped += 1
        if len(self._skips) < _SKIPS_SHOWN:
            self._skips.append(reason)

    def note(self, topic: str, text: str) -> None:
        """Say something once: a later note on the same topic is dropped."""
        if len(self._notes) < _MAX_NOTES:
            self._notes.setdefault(topic, text)

    def notes(self) -> list[str]:
        more = "; ..." if self.skipped > len(self._skips) else ""
        skips = [f"skipped {self.skipped}: {'; '.join(self._skips)}{more}"] if self.skipped else []
        return [*skips, *self._notes.values()]


class Sink:
    """Collects one file's entries until they are taken."""

    def __init__(
        self, stem: str, options: Options, facts: Facts, line_name: str = "", folder: Path | None = None
    ) -> None:
        self.folder = folder  # the file's, for a format that points to other files
        self.stem = stem
        self.line_name = line_name  # "before", in the file that add_scalars made for reward/before
        self.options = options
        self.facts = facts
        self.line = 0  # the line being read; 0 in a file without lines
        self.span: tuple[Row, Row] | None = None  # the first row and the latest
        self.last_lines: deque[str] = deque(maxlen=endings.MAX_LINES)
        self.exit_code = 0  # the job's, if the log tells it
        self._last_row_line = 0
        self._entries: list[PlacedRow] = []
        self._media: list[Item] = []
        self.names: set[str] = set()  # of the metrics so far

    @property
    def has_rows(self) -> bool:
        return self.span is not None

    def failure(self) -> endings.Failure | None:
        """What the job has died of, if the text so far ends that way."""
        quiet = self.line - self._last_row_line
        failure = endings.failure_in(list(self.last_lines)[-quiet - endings.LINES_AFTER_NOTICE :], quiet)
        if not self.exit_code:
            return failure
        reason = failure.reason if failure else f"The job exited with code {self.exit_code}"
        return endings.Failure(reason, endings.Evidence.CERTAIN)

    def add(
        self,
        step: int,
        metrics: dict[str, float],
        time: float | None = None,
        run: str = "",
        resumed: bool = False,
        origin: Provenance | None = None,
        is_added: bool = False,
        purges_from: int | None = None,
    ) -> None:
        if not self.names.issuperset(metrics):
            metrics = {name: value for name, value in metrics.items() if self._accepts(name)}
        if metrics:
            self._last_row_line = self.line
            row, rank = Row(step, metrics, time), origin.rank if origin else 0
            self.span = (self.span[0] if self.span else row, row)
            self._entries.append(PlacedRow(row, run, resumed, origin, rank, is_added, purges_from))
            self.release_media()

    def add_media(self, item: Item) -> None:
        """It waits for the file's next row, which may show that a new attempt has begun."""
        self._media.append(item)
        if len(self._media) >= _MOST_MEDIA_HELD:
            self.release_media()

    def release_media(self) -> None:
        if self._media:
            place = self.span[1]._replace(metrics={}) if self.span else Row(0, {}, self._media[-1].time)
            self._entries += [PlacedRow(place, media=item) for item in self._media]
            self._media = []

    def take(self) -> list[PlacedRow]:
        entries, self._entries = self._entries, []
        return entries

    def skip(self, reason: str) -> None:
        self.facts.skip(self.located(reason))

    def note(self, topic: str, text: str) -> None:
        self.facts.note(topic, self.located(text))

    def located(self, text: str) -> str:
        return f"line {self.line}: {text}" if self.line else text

    def _accepts(self, name: str) -> bool:
        """One name that the server would refuse must not cost the whole batch."""
        if name and clean_name(name) == name:
            self.names.add(name)
            return True
        self.note("names", f"left out {quoted(name)}, which cannot be a metric's name")
        return False


def quoted(text: object, limit: int = 40) -> str:
    """A piece of a file, short and safe to print."""
    whole = str(text).strip()
    return repr(whole if len(whole) <= limit else whole[:limit] + "...")
