"""The .wandb file that W&B's client keeps of each launch, online or offline."""

from fnmatch import fnmatchcase
from typing import Any

from google.protobuf.message import DecodeError

from stepwatch.logs.formats.base import cleaned, with_plain_line_ends
from stepwatch.logs.formats.messages import message_class
from stepwatch.logs.formats.wandb_blocks import BlockSplitter
from stepwatch.logs.sink import Sink
from stepwatch.logs.values import parse_json, step_of, time_of

_MAX_OPEN_LINE = 4096


class WandbReader:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._splitter = BlockSplitter(lambda offset: sink.facts.skip(f"damaged block at byte {offset}"))
        self._parse = message_class("Record").FromString
        self._axes: dict[
            str, str
        ] = {}  # from define_metric: a name or a glob, and the metric that is its step
        self._axis_of: dict[str, str | None] = {}
        self._places: dict[str, int | None] = {}  # each axis's last value; None once it has held a fraction
        self._open_lines: dict[int, str] = {}  # by stream
        sink.facts.in_order = False  # a launch has a file of its own, and its metrics may have several axes

    def feed(self, data: bytes) -> None:
        for payload in self._splitter.feed(data):
            try:
                self._read(self._parse(payload))
            except DecodeError:
                self._sink.facts.skip("a record that is not W&B's")

    def pause(self) -> None:
        """Whole records are never held back."""

    def close(self) -> None:
        if self._splitter.is_in_mid_record:
            self._sink.facts.skip("the last record is cut off")

    def _read(self, record: Any) -> None:
        sink = self._sink
        if record.HasField("history"):
            self._read_history(record.history.item)
        elif record.HasField("output_raw") or record.HasField("output"):
            self._read_output(record.output_raw if record.HasField("output_raw") else record.output)
        elif record.HasField("config"):
            self._read_config(record.config)
        elif record.HasField("run"):
            sink.facts.name = _text(record.run.display_name) or sink.facts.name
            self._read_config(record.run.config)
        elif record.metric.step_metric:
            self._axes[_text(record.metric.name or record.metric.glob_name)] = _text(
                record.metric.step_metric
            )
            self._axis_of.clear()
        elif record.HasField("exit"):
            sink.exit_code = record.exit.exit_code
            sink.facts.ended_at = sink.span[1].step if sink.span else None

    def _read_history(self, items: Any) -> None:
        values = {_path_of(item): item.value_json for item in items}
        # Histograms, tables and images are objects with a _type, and with numbers such as a width.
        media = tuple(name.removesuffix("_type") for name in values if name.endswith("/_type"))
        numbers = {
            name: number
            for name in sorted(values)  # the client writes them in a new order each time
            if not name.startswith(media) and (number := _number_in(values[name])) is not None
        }
        time, own_step = time_of(numbers.get("_timestamp", 0)), step_of(numbers.get("_step")) or 0
        # sync_tensorboard defines no axis, but puts this in every row.
        default = self._sink.options.step_key or ("global_step" if "global_step" in numbers else None)
        axes = {name: self._axis_for(name) or default for name in numbers if not name.startswith("_")}
        for axis in {*axes.values(), *self._axes.values()}:
            if axis in numbers and self._places.get(axis, 0) is not None:
                self._places[axis] = step_of(numbers[axis])
        rows: dict[int, dict[str, float]] = {}
        for name, axis in axes.items():
            if self._places.get(name) is None:
                step = self._places.get(axis or "")
                rows.setdefault(own_step if step is None else step, {})[name] = numbers[name]
        for step, metrics in rows.items():
            self._sink.add(step, metrics, time, resumed=not self._sink.has_rows)

    def _axis_for(self, name: str) -> str | None:
        if name not in self._axis_of:
            matches = (axis for glob, axis in reversed(self._axes.items()) if fnmatchcase(name, glob))
            self._axis_of[name] = self._sink.options.step_key or self._axes.get(name) or next(matches, None)
        return self._axis_of[name]

    def _read_config(self, config: Any) -> None:
        for item in config.update:
            if (name := _path_of(item)).partition("/")[0] != "_wandb":
                try:
                    self._sink.facts.config[name] = parse_json(_text(item.value_json))
                except ValueError:
                    self._sink.facts.skip("a setting that is not JSON")

    def _read_output(self, output: Any) -> None:
        """Only for how the job ended: verl, for one, reports exit code 0 after a crash."""
        text = self._open_lines.get(output.output_type, "") + _text(output.line)
        *lines, rest = with_plain_line_ends(text).split("\n")
        self._open_lines[output.output_type] = rest[:_MAX_OPEN_LINE]
        self._sink.last_lines.extend(map(cleaned, lines))
        self._sink.line += len(lines)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _path_of(item: Any) -> str:
    return _text(item.key or b"/".join(item.nested_key))


def _number_in(encoded: bytes) -> float | None:
    try:
        return float({b"true": b"1", b"false": b"0"}.get(encoded, encoded))
    except ValueError:
        return None
