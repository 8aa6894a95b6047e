"""JSON Lines, and whole JSON documents such as Hugging Face's trainer_state.json."""

import json
import math
import re
from typing import Any

from stepwatch.logs import nulls
from stepwatch.logs.formats.base import LineReader, is_comment
from stepwatch.logs.formats.notebooks import is_notebook, read_notebook
from stepwatch.logs.model import LogError, NotALog
from stepwatch.logs.names import is_held_out, is_vital
from stepwatch.logs.sink import Provenance, Sink, quoted
from stepwatch.logs.values import float_of, number_of, parse_dict, parse_json, step_of, time_of

_EXPORT_EXTRAS = {"time", "attempt", "rank"}
_STATE_SETTINGS = (
    *("max_steps", "num_train_epochs", "train_batch_size", "logging_steps", "eval_steps", "save_steps"),
    *("trial_name", "trial_params"),
)
# A document is parsed whole, so a data set that happens to lie in a folder must not fill the memory.
_MAX_DISCOVERED_LENGTH = 256 << 20


def is_json_lines(lines: list[str]) -> bool:
    content = [line for line in lines if line.strip() and not is_comment(line)][:50]
    if content and content[0].strip() in ("{", "[", "[{"):
        return False
    objects = sum(bool(re.match(r'\s*\{\s*"', line)) and _parses(line) for line in content)
    return objects > 0 and objects * 2 >= len(content)


def is_json_document(lines: list[str]) -> bool:
    content = [line.strip()[:100] for line in lines if line.strip() and not is_comment(line)][:5]
    return bool(re.match(r'(\[\s*)?\{\s*"|\[\s*\[\s*\d', "".join(content)))


def _parses(line: str) -> bool:
    try:
        parse_json(line.rstrip().rstrip(","))
    except ValueError:
        return False
    return True


class _JsonReader(LineReader):
    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self.records.nulls = nulls.Nulls()

    def _add_value(self, value: Any, may_hold_the_run: bool) -> None:
        if isinstance(value, list):
            for item in value:
                self._add_item(item)
        elif may_hold_the_run and is_notebook(value):
            read_notebook(value, self.sink)
        elif may_hold_the_run and isinstance(value, dict) and isinstance(value.get("log_history"), list):
            self._add_trainer_state(value)
        else:
            self._add_item(value)

    def _add_item(self, item: Any) -> None:
        match item:
            case dict() if len(item) <= 5 and self._add_envelope(item):
                pass
            case dict():
                self.records.add(item)
            case [time, step, value]:  # TensorBoard's JSON download
                self.records.add({"wall_time": time, "step": step, self.sink.stem: value})
            case _:
                self.sink.skip(f"{quoted(item)} is not a JSON object")

    def _add_envelope(self, item: dict[str, Any]) -> bool:
        """Stepwatch's exports and verl's files wrap the metrics, whose names stay exactly as they are."""
        is_export = next(iter(item), None) == "step" and item.keys() - _EXPORT_EXTRAS == {"step", "metrics"}
        wrapped = item["metrics"] if is_export else item["data"] if item.keys() == {"step", "data"} else None
        if not isinstance(wrapped, dict) or self.sink.options.step_key not in (None, "step"):
            return False
        step = step_of(number_of(item["step"]) if isinstance(item["step"], str) else item["step"])
        time = item.get("time")
        metrics: dict[str, float] | None = wrapped
        if {*map(type, wrapped.values())} != {float}:
            wrapped = wrapped if is_export else self._with_nans(wrapped)
            metrics = _as_floats(wrapped)
        if step is None or metrics is None or not isinstance(time, int | float | None):
            self.records.add({**wrapped, "step": item["step"], **({"time": time} if time else {})})
        else:
            self.records.flush()
            is_labelled = "attempt" in item or "rank" in item
            origin = Provenance.of(item.get("attempt", 1), item.get("rank", 0)) if is_labelled else None
            self.sink.add(step, metrics, None if time is None else time_of(time, earliest=0), origin=origin)
        return True

    def _with_nans(self, data: dict[str, Any]) -> dict[str, Any]:
        """verl names a metric only in the rows that have it, so its nulls need less evidence."""
        lost = [name for name, value in data.items() if value is None and not is_held_out(name)]
        if names := [name for name in lost if is_vital(name) or name in self.sink.names]:
            self.sink.note("null", nulls.NOTE.format(quoted(names[0])))
        return data | dict.fromkeys(names, math.nan)

    def _add_trainer_state(self, state: dict[str, Any]) -> None:
        self.records.nulls = None  # the Trainer writes NaN as NaN
        facts = self.sink.facts
        facts.config.update({key: state[key] for key in _STATE_SETTINGS if state.get(key) is not None})
        facts.total_steps = step_of(state.get("max_steps")) or None
        for item in state["log_history"]:
            self._add_item(item)
        self.records.flush()
        if facts.total_steps and state.get("global_step") == facts.total_steps:
            facts.ended_at = facts.total_steps


class JsonLinesReader(_JsonReader):
    """One object to a line: flat, nested, verl, RLlib, LLaMA-Factory, ms-swift and our own exports."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._is_first = True

    def read(self, line: str) -> None:
        try:
            value = parse_json(line)
        except ValueError:
            if not line.strip() or is_comment(line):
                return
            value = parse_dict(line.strip().rstrip(",")) or self._after_tear(line)
            if value is None:
                return
        if self._is_first and isinstance(value, dict) and "log_history" not in value:
            is_columns = all(type(column) is list for column in value.values())
            value = _records_in(value) if is_columns else value
        # ms-swift ends its log with a copy of the whole history.
        self._add_value(value, may_hold_the_run=self._is_first)
        self._is_first = False

    def _after_tear(self, line: str) -> Any:
        """A job killed in mid-line leaves half an object, and its successor's first one follows directly."""
        self.sink.skip(f"{quoted(line)} is not valid JSON")
        opening = re.match(r'\s*(\{"[^"]*":)', line)
        start = line.rfind(opening[1]) if opening else 0
        return parse_dict(line[start:]) if opening and start > opening.start(1) else None


class JsonDocumentReader(_JsonReader):
    """trainer_state.json, an array of records, an object of equally long arrays, or indented objects."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._lines: list[str] = []
        self._length = 0

    def read(self, line: str) -> None:
        self._lines.append("" if is_comment(line) else line)
        self._length += len(line)
        if self.sink.options.discovered and self._length > _MAX_DISCOVERED_LENGTH:
            raise NotALog("it is too large for a log in one JSON document")

    def close(self) -> None:
        self.sink.line = 0
        text = "\n".join(self._lines)
        values = _values_in(text, is_known_log='"log_history"' in text)
        if len(values) == 1 and isinstance(values[0], dict) and not _holds_a_run(values[0]):
            values = _records_in(values[0])
            if not values:
                raise NotALog("it is one JSON object with no 'log_history', records or equally long arrays")
        for value in values:
            self._add_value(value, may_hold_the_run=True)
        super().close()


def _as_floats(fields: dict[str, Any]) -> dict[str, float] | None:
    """None unless every value is a number or null."""
    floats = {name: number for name, value in fields.items() if (number := float_of(value)) is not None}
    return floats if len(floats) == sum(value is not None for value in fields.values()) else None


def _holds_a_run(document: dict[str, Any]) -> bool:
    return "log_history" in document or is_notebook(document)


def _records_in(document: dict[str, Any]) -> list[Any]:
    """Those in an object's arrays; or across its equally long arrays, as in Keras's `history.history`."""
    arrays = {key: value for key, value in document.items() if isinstance(value, list) and value}
    if nested := [item for array in arrays.values() if isinstance(array[0], dict) for item in array]:
        return nested
    if len(arrays) * 2 <= len(document) or len(set(map(len, arrays.values()))) != 1:
        return []
    return [dict(zip(arrays, values, strict=True)) for values in zip(*arrays.values(), strict=True)]


def _values_in(text: str, is_known_log: bool) -> list[Any]:
    try:
        return _decode_all(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError):
        place = "nested too deeply, or a number is too long"
    try:
        return _decode_all(re.sub(r",(?=\s*[\]}]\s*(?:[\]},\n]|\Z))", "", text))
    except (ValueError, RecursionError):
        failure = LogError if is_known_log else NotALog
        raise failure(f"it is not valid JSON, or is cut off ({place})") from None


def _decode_all(text: str) -> list[Any]:
    decoder, gap = json.JSONDecoder(strict=False), re.compile(r"\S")
    values, end = [], 0
    while start := gap.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        values.append(value)
    return values
