"""The .wandb file that W&B's client keeps of each launch, online or offline."""

import time
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from google.protobuf.message import DecodeError

from stepwatch import media
from stepwatch.client.masking import Masker
from stepwatch.limits import MAX_BODY_BYTES, MAX_LINE_LENGTH
from stepwatch.logs.formats.base import cleaned, with_plain_line_ends
from stepwatch.logs.formats.messages import message_class
from stepwatch.logs.formats.wandb_blocks import BlockSplitter
from stepwatch.logs.formats.wandb_history import Axes, History, Logged, Table
from stepwatch.logs.sink import Sink, quoted
from stepwatch.logs.values import parse_json, time_of

_LINES_AT_ONCE = 40  # even the longest fit one request
_MOST_LINES_HELD = 10_000


class WandbReader:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._splitter = BlockSplitter(lambda offset: sink.facts.skip(f"damaged block at byte {offset}"))
        self._parse = message_class("Record").FromString
        self._history, self._axes = History(), Axes(chosen=sink.options.step_key)
        self._console = _Console(sink)
        sink.facts.in_order = False  # a launch has a file of its own, and its metrics may have several axes

    def feed(self, data: bytes) -> None:
        for payload in self._splitter.feed(data):
            try:
                self._read(self._parse(payload))
            except DecodeError:
                self._sink.facts.skip("a record that is not W&B's")

    def pause(self) -> None:
        # Until its first row, what a launch prints would be taken for the earlier launch's.
        if self._sink.has_rows or self._sink.exit_code:
            self._console.release()
        self._sink.release_media()

    def close(self) -> None:
        self._console.release()
        self._sink.release_media()
        if self._splitter.is_in_mid_record:
            self._sink.facts.skip("the last record is cut off")

    def _read(self, record: Any) -> None:
        sink = self._sink
        if record.HasField("history"):
            self._read_history(record.history.item)
        elif record.HasField("output_raw") or record.HasField("output"):
            self._console.read(record.output_raw if record.HasField("output_raw") else record.output)
        elif record.HasField("config"):
            self._read_config(record.config)
        elif record.HasField("run"):
            sink.facts.name = _text(record.run.display_name) or sink.facts.name
            self._console.name_after(record.run.start_time.seconds)
            self._read_config(record.run.config)
        elif (metric := record.metric).step_metric:
            self._axes.define(_text(metric.name or metric.glob_name), _text(metric.step_metric))
        elif record.HasField("exit"):
            sink.exit_code = record.exit.exit_code
            sink.facts.ended_at = sink.span[1].step if sink.span else None

    def _read_history(self, items: Any) -> None:
        sink, values, logged = self._sink, _nested(items), Logged()
        self._history.read(values, self._axes, logged)
        if sink.options.keeps_media:
            for item in filter(None, [*logged.histograms, *map(self._samples_of, logged.tables)]):
                sink.add_media(item)
        for row in logged.rows:
            sink.add(row.step, dict(row.metrics), row.time, resumed=not sink.has_rows)

    def _samples_of(self, table: Table) -> media.Samples | None:
        """The client writes a table's file before the row that points to it."""
        path, samples = PurePosixPath(table.path), None
        if self._sink.folder and not path.is_absolute() and ".." not in path.parts:
            file = self._sink.folder / "files" / path
            with suppress(OSError):
                if file.is_file() and file.stat().st_size <= MAX_BODY_BYTES:
                    samples = table.samples(file.read_bytes())
        if samples is None:
            self._sink.facts.note(
                "tables", f"left out tables whose files cannot be read, as {quoted(path.name)}"
            )
        return samples

    def _read_config(self, config: Any) -> None:
        for item in config.update:
            if (name := _path_of(item)).partition("/")[0] != "_wandb":
                try:
                    self._sink.facts.config[name] = parse_json(_text(item.value_json))
                except ValueError:
                    self._sink.facts.skip("a setting that is not JSON")


class _Console:
    """What the job printed. It also tells how the job ended: verl, for one, exits with 0 after a crash."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._masker = Masker()
        self._stream = "output"
        self._open_lines: dict[int, str] = {}  # by stream
        self._held: list[str] = []
        self._released = 0
        self._time: float | None = None

    def name_after(self, started: int) -> None:
        """Two launches may be one attempt, and each numbers its lines from 0."""
        if not self._released and time_of(started):
            self._stream = time.strftime("output since %Y-%m-%d %H:%M:%S UTC", time.gmtime(started))

    def read(self, output: Any) -> None:
        *lines, rest = (self._open_lines.get(output.output_type, "") + _text(output.line)).split("\n")
        self._open_lines[output.output_type] = rest[-MAX_LINE_LENGTH:]
        for line in lines:
            states = with_plain_line_ends(line.rstrip("\r")).split("\n")
            self._sink.last_lines.extend(map(cleaned, states))
            self._sink.line += len(states)
        if self._sink.options.keeps_media:
            self._time = self._time if self._held else time_of(output.timestamp.seconds)
            self._held += [self._masker.text(media.fitted_line(line)) for line in lines]
            if len(self._held) >= (_LINES_AT_ONCE if self._sink.has_rows else _MOST_LINES_HELD):
                self.release()

    def release(self) -> None:
        for start in range(0, len(self._held), _LINES_AT_ONCE):
            lines = self._held[start : start + _LINES_AT_ONCE]
            self._sink.add_media(media.Lines(lines, self._released + start, self._stream, self._time))
        self._released += len(self._held)
        self._held = []


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _path_of(item: Any) -> str:
    return _text(item.key or b"/".join(item.nested_key))


def _nested(items: Any) -> dict[str, Any]:
    """The row as the client would send it. The file has each leaf on its own, as of a histogram."""
    row: dict[str, Any] = {}
    for item in items:
        *parents, name = map(_text, item.nested_key or [item.key])
        place = row
        for parent in parents:
            if type(place.get(parent)) is not dict:
                place[parent] = {}
            place = place[parent]
        with suppress(ValueError):
            place[name] = parse_json(_text(item.value_json))
    return row
