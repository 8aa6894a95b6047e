"""Reading the lines that a client streams: history, samples of the machine, and console output."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import msgspec

from stepwatch import media
from stepwatch.client.masking import Masker
from stepwatch.client.text import clean_name
from stepwatch.limits import MAX_METRICS_PER_RUN
from stepwatch.logs.formats.wandb_history import Axes, History, Logged, flattened, number_in, object_in
from stepwatch.logs.values import time_of
from stepwatch.wire import Row
from stepwatch_server.ingest.wandb.description import masked

_CHUNK_CHARACTERS = 256 << 10  # each chunk is one write, and other runs' writes come between them
_TAIL_LINES = 400
_TAIL_LINE_LENGTH = 1000
_STAMP = re.compile(r"(?:ERROR )?(\d{4}-\d\d-\d\dT[\d:.]{8,18}) ?")
_GPU_METRIC = re.compile(r"gpu\.(\d+)\.(\w+)")
# Under the names that our own client gives them. The client's dozen others say the same in other units.
_GPU_QUANTITIES = {
    "gpu": ("utilization", 1),
    "memoryAllocatedBytes": ("memory_used", 2**30),
    "temp": ("temperature", 1),
    "powerWatts": ("power", 1),
    "uncorrectedMemoryErrors": ("errors", 1),
    "smClock": ("clock", 1),
}


class LineRange(msgspec.Struct):
    """Consecutive lines of one file."""

    offset: int = 0
    content: list[str] = []

    @property
    def end(self) -> int:
        return self.offset + len(self.content)

    def after(self, count: int) -> list[str]:
        """Those that follow the file's first `count` lines."""
        return self.content[max(count - self.offset, 0) :]

    def pieces(self) -> Iterator["LineRange"]:
        for first, end in media.stretches(map(len, self.content), _CHUNK_CHARACTERS):
            yield LineRange(self.offset + first, self.content[first:end])


class Chunk(msgspec.Struct, omit_defaults=True):
    """What a client sent at once. This is a stored format."""

    history: LineRange = msgspec.field(default_factory=LineRange)
    machine: LineRange = msgspec.field(default_factory=LineRange)
    console: LineRange = msgspec.field(default_factory=LineRange)
    summary: str = ""
    is_preempting: bool = False

    def pieces(self) -> list["Chunk"]:
        *earlier, last = [*self.history.pieces()] or [LineRange()]
        rest = msgspec.structs.replace(self, history=last)
        return [*map(Chunk, earlier), rest] if rest != Chunk() else []

    def with_secrets_masked(self) -> "Chunk":
        """The console and the summary. Text in the history is never kept."""
        masker = Masker()
        console = LineRange(
            self.console.offset, [_masked_line(line, masker) for line in self.console.content]
        )
        values = object_in(self.summary) or {}
        plain = {
            name: value
            for name, value in values.items()
            if name != "_wandb" and not (type(value) is dict and "_type" in value)
        }
        summary = json.dumps(masked(plain)) if plain else ""
        return msgspec.structs.replace(self, console=console, summary=summary)

    def first_logged(self) -> float | None:
        return _time_in(object_in(self.history.content[0]) or {}) if self.history.content else None


class ReadingPlace(msgspec.Struct):
    """How far one client's lines have been read, and what they leave to remember. This is a stored format."""

    history: History = msgspec.field(default_factory=History)
    history_lines: int = 0
    machine_lines: int = 0
    names: set[str] = set()  # of all that it has logged
    step: int | None = None  # the highest
    logged_at: float = 0.0
    early_sample: str = ""  # of the machine, from before the first step
    tail: dict[int, tuple[float, str]] = {}  # by number, with their times: what it printed after its last row
    summary: str = ""
    is_preempting: bool = False
    was_preempted_in_training: bool = False  # some scripts say so as they start, to be requeued if killed
    rewound_to: int | None = None

    def read(self, chunk: Chunk, axes: Axes) -> tuple[Logged, list[media.Lines]]:
        """Lines that have been read before are passed over."""
        logged, step_before = Logged(), self.step
        for line in chunk.history.after(self.history_lines):
            if (values := object_in(line)) is None:
                logged.has_more = True
            else:
                self.history.read(values, axes, logged)
                self.logged_at = max(self.logged_at, _time_in(values) or 0)
        self.history_lines = max(self.history_lines, chunk.history.end)
        self._note_names(logged)
        reached = []
        for row in logged.rows:
            self.step = row.step if self.step is None else max(self.step, row.step)
            reached.append((row.time or 0, self.step))
        logged.rows += self._machine_rows(chunk.machine, reached, step_before)
        self.summary = chunk.summary or self.summary
        if chunk.is_preempting:
            self.is_preempting, self.was_preempted_in_training = True, self.step is not None
        return logged, self._console(chunk.console)

    @property
    def last_words(self) -> list[str]:
        return [text for _, (_, text) in sorted(self.tail.items())]

    def summary_row(self) -> Row:
        """The numbers that the trainer put in its summary and never logged."""
        axes = {*self.history.places, "global_step"}
        metrics = {
            clean_name(f"summary/{name}"): number
            for name, value in flattened(object_in(self.summary) or {})
            if name not in self.names and axes.isdisjoint((name.replace(".", "/"), name.rpartition("/")[2]))
            if (number := number_in(value)) is not None
        }
        return Row(self.step or 0, metrics, self.logged_at or None)

    def _note_names(self, logged: Logged) -> None:
        """Names past a run's limit are left out, so that they do not cost the others."""
        self.names.update((one.name for one in logged.histograms), (one.name for one in logged.tables))
        for place, row in enumerate(logged.rows):
            if new := [name for name in row.metrics if name not in self.names]:
                self.names.update(new[: max(MAX_METRICS_PER_RUN - 1000 - len(self.names), 0)])
                kept = {name: value for name, value in row.metrics.items() if name in self.names}
                logged.rows[place] = row._replace(metrics=kept)
                logged.has_more |= len(kept) < len(row.metrics)

    def _machine_rows(
        self, machine: LineRange, reached: list[tuple[float, int]], step_before: int | None
    ) -> list[Row]:
        """They have no step, and get the one that training had reached."""
        lines = [*filter(None, [self.early_sample]), *machine.after(self.machine_lines)]
        self.machine_lines = max(self.machine_lines, machine.end)
        if self.step is None:
            # At step 0 they would supersede all that an earlier attempt had sampled.
            self.early_sample = "".join(lines[-1:])
            return []
        self.early_sample = ""
        steps = [reached[0][1] if step_before is None else step_before, *(step for _, step in reached)]
        times = [time for time, _ in reached]
        return [
            Row(steps[bisect_right(times, _time_in(values) or 0)], _machine_metrics(values), _time_in(values))
            for values in filter(None, map(object_in, lines))
        ]

    def _console(self, console: LineRange) -> list[media.Lines]:
        stamped = list(map(_unstamped, console.content))
        for number, (time, text) in list(enumerate(stamped, console.offset))[-_TAIL_LINES:]:
            self.tail[number] = time or self.logged_at, text[:_TAIL_LINE_LENGTH]
        recent = sorted(self.tail.items())[-_TAIL_LINES:]
        self.tail = {number: line for number, line in recent if line[0] >= self.logged_at}
        if not stamped:
            return []
        return [media.Lines([text for _, text in stamped], console.offset, "output", stamped[0][0])]


def _time_in(values: dict[str, Any]) -> float | None:
    return time_of(number_in(values.get("_timestamp")) or 0)


def _masked_line(line: str, masker: Masker) -> str:
    start = stamp.end() if (stamp := _STAMP.match(line)) else 0
    return line[:start] + masker.text(media.fitted_line(line[start:]))


def _unstamped(line: str) -> tuple[float | None, str]:
    stamp = _STAMP.match(line)
    return (time_of(f"{stamp[1]}Z"), line[stamp.end() :]) if stamp else (None, line)


def _machine_metrics(values: dict[str, Any]) -> dict[str, float]:
    metrics = {}
    for key, value in sorted(values.items()):
        name = key.removeprefix("system.").partition("/l:")[0]  # shared mode adds its process's label
        if not key.startswith("system.") or (number := number_in(value)) is None:
            continue
        if not name.startswith("gpu."):
            metrics[clean_name(f"system/{name}")] = number
        elif (gpu := _GPU_METRIC.fullmatch(name)) and gpu[2] in _GPU_QUANTITIES:
            quantity, unit = _GPU_QUANTITIES[gpu[2]]
            metrics[clean_name(f"gpu/{gpu[1]}/{quantity}")] = number / unit
    return metrics
