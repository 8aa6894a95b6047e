"""Turning a request's body into a batch that is safe to store, or into an error that names the field."""

import json
import math
from array import array
from functools import lru_cache
from typing import Any, NoReturn

import msgspec

from stepwatch import limits
from stepwatch.wire import Batch, Frame, Row, frames_of
from stepwatch_server.errors import InvalidInput
from stepwatch_server.store.points.columns import MAX_STEP, MIN_STEP

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_ROW_FIELDS = {"step", "metrics", "time"}
_SENDER_FIELDS = set(Batch.__struct_fields__) - {"frames"}
_COLUMNAR = msgspec.msgpack.Decoder(Batch)


def text_fault(text: str) -> str | None:
    """Why both databases could not store this text, if they could not."""
    if "\0" in text:
        return "must not hold a NUL character"
    try:
        text.encode()
    except UnicodeEncodeError:
        return "must be valid Unicode, but holds half of a surrogate pair"
    return None


def batch_from_columns(body: bytes) -> Batch:
    try:
        batch = _COLUMNAR.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        _refuse("body", str(error))
    return checked(batch)


def batch_from_json(body: bytes) -> Batch:
    document = _parse(body)
    if not isinstance(document, dict) or not isinstance(document.get("rows"), list):
        _refuse("rows", 'expected a list, as in {"rows": [{"step": 1, "metrics": {"loss": 0.5}}]}')
    rows = [_row(index, row) for index, row in enumerate(document.pop("rows"))]
    if unknown := document.keys() - _SENDER_FIELDS:
        _refuse(min(unknown)[:80], "unknown field")
    sender = {name: value for name, value in document.items() if value is not None}
    try:
        batch = msgspec.convert({**sender, "frames": []}, Batch)
    except (msgspec.ValidationError, UnicodeError) as error:
        _refuse("body", str(error))
    batch.frames = frames_of(rows)
    return checked(batch)


def checked(batch: Batch) -> Batch:
    """The batch, if it is within every limit and its frames are well formed."""
    if (batch.writer is None) != (batch.seq is None):
        _refuse("seq" if batch.seq is None else "writer", "writer and seq go together")
    for field, text in (("writer", batch.writer), ("launch", batch.launch)):
        if text is not None and (fault := _name_fault(text)):
            _refuse(field, fault)
    for field, number, top in (
        ("seq", batch.seq, MAX_STEP),
        ("resumed_from", batch.resumed_from, MAX_STEP),
        ("rank", batch.rank, limits.MAX_RANK),
        ("launch_time", batch.launch_time, limits.MAX_TIME),
    ):
        if number is not None and not 0 <= number <= top:
            _refuse(field, f"must be between 0 and {top:.0f}")
    for index, frame in enumerate(batch.frames):
        _check_frame(f"frames[{index}]", frame)
    if any(frame.positions for frame in batch.frames):
        _check_positions(batch.frames)
    return batch


def _parse(body: bytes) -> Any:
    try:
        try:
            return msgspec.json.decode(body)
        except (msgspec.DecodeError, ValueError):
            # Slower, but it takes the bare NaN and Infinity that Python writes.
            return json.loads(body)
    except RecursionError:
        _refuse("body", f"nested deeper than the limit of {limits.MAX_NESTING} levels")
    except ValueError as error:
        _refuse("body", f"not valid JSON ({error})")


def _row(index: int, row: Any) -> Row:
    if not isinstance(row, dict):
        _refuse(f"rows[{index}]", "expected an object with step and metrics")
    step, metrics, time = row.get("step"), row.get("metrics"), row.get("time")
    if isinstance(step, float) and step.is_integer():
        step = int(step)
    if type(step) is not int or not MIN_STEP <= step <= MAX_STEP:
        _refuse(f"rows[{index}].step", f"expected a 64-bit integer, got {_shown(step)}")
    if not isinstance(metrics, dict):
        _refuse(f"rows[{index}].metrics", f"expected an object of names and numbers, got {_shown(metrics)}")
    if time is not None and (type(time) not in (int, float) or not 0 <= time <= limits.MAX_TIME):
        _refuse(f"rows[{index}].time", f"expected Unix time in seconds, got {_shown(time)}")
    if not row.keys() <= _ROW_FIELDS:
        _refuse(f"rows[{index}].{min(row.keys() - _ROW_FIELDS)[:80]}", "unknown field")
    if fault := _names_fault(tuple(metrics)):
        _refuse(f"rows[{index}].metrics", fault)
    if set(map(type, metrics.values())) != {float}:
        metrics = {name: _number(index, name, value) for name, value in metrics.items() if value is not None}
    return Row(step, metrics, time)


def _number(index: int, name: str, value: Any) -> float:
    try:
        return _NON_FINITE[value] if isinstance(value, str) else float(value)
    except (KeyError, TypeError, OverflowError):
        expected = 'a number, null, "NaN", "Infinity" or "-Infinity"'
        _refuse(f"rows[{index}].metrics.{name}", f"expected {expected}, got {_shown(value)}")


def _check_frame(field: str, frame: Frame) -> None:
    rows = len(frame)
    if not rows or not frame.names:
        _refuse(field, "must have at least one row and one name")
    if fault := _names_fault(frame.names):
        _refuse(f"{field}.names", fault)
    sizes = {"steps": 8 * rows, "values": 8 * rows * len(frame.names)}
    sizes |= {name: size * rows for name, size in (("times", 8), ("positions", 4)) if getattr(frame, name)}
    for name, size in sizes.items():
        if len(getattr(frame, name)) != size:
            _refuse(f"{field}.{name}", f"expected {size} bytes, got {len(getattr(frame, name))}")
    if any(time < 0 or time > limits.MAX_TIME for time in array("d", frame.times)):
        _refuse(f"{field}.times", "expected Unix times in seconds")


def _check_positions(frames: list[Frame]) -> None:
    positions = [array("I", frame.positions).tolist() for frame in frames]
    if sorted(place for places in positions for place in places) != list(range(sum(map(len, frames)))):
        _refuse("frames.positions", "must number every row of every frame once, from 0")
    if any(places != sorted(places) for places in positions):
        _refuse("frames.positions", "must rise within each frame")


@lru_cache(maxsize=64)
def _names_fault(names: tuple[str, ...]) -> str | None:
    for name in names:
        if fault := _name_fault(name):
            return f"the name {_shown(name)} {fault}"
    return "a name is given twice" if len(set(names)) < len(names) else None


def _name_fault(name: str) -> str | None:
    if not 1 <= len(name) <= limits.MAX_NAME_LENGTH:
        return f"must have from 1 to {limits.MAX_NAME_LENGTH} characters"
    return text_fault(name)


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = "nothing" if value is None else json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _refuse(field: str, fault: str) -> NoReturn:
    raise InvalidInput(f"{field}: {fault}") from None
