"""Turning a request's body into a batch that is safe to store, or into an error that names the field."""

import json
import math
from typing import Annotated, Any, NoReturn

import msgspec
import numpy as np

from stepwatch import limits
from stepwatch.wire import Batch, Frame, Row, frames_of
from stepwatch_server.errors import InvalidInput, TooLarge
from stepwatch_server.store.points.columns import MAX_STEP, MIN_STEP
from stepwatch_server.store.points.journal import sharing_names

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_ROW_FIELDS = {"step", "metrics", "time"}
_SENDER_FIELDS = set(Batch.__struct_fields__) - {"frames"}
_COLUMNAR = msgspec.msgpack.Decoder(Batch)
_TOO_SMALL_TO_HARM = 64 * 1024


class _FrameOutline(msgspec.Struct):
    names: Annotated[list[msgspec.Raw], msgspec.Meta(max_length=limits.MAX_METRICS_PER_RUN)]


class _BatchOutline(msgspec.Struct):
    frames: Annotated[list[msgspec.Raw], msgspec.Meta(max_length=limits.MAX_FRAMES)]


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
        if len(body) > _TOO_SMALL_TO_HARM:
            _check_outline(body)
        batch = _COLUMNAR.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        _refuse("body", str(error))
    return checked(batch)


def _check_outline(body: bytes) -> None:
    """Count a columnar body's names before they are built, since each takes twenty times its bytes."""
    names = 0
    try:
        for frame in msgspec.msgpack.decode(body, type=_BatchOutline).frames:
            names += len(msgspec.msgpack.decode(frame, type=_FrameOutline).names)
            _check_counts(1, names)
    except msgspec.ValidationError as error:
        # Any other fault is left for the full decoding to name.
        if "of length <=" in str(error):
            raise TooLarge(f"body: over a limit on frames or names: {error}") from None


def _check_counts(frames: int, names: int) -> None:
    if frames > limits.MAX_FRAMES:
        raise TooLarge(f"body: over the limit of {limits.MAX_FRAMES:,} sets of metric names in a batch")
    if names > limits.MAX_NAMES_PER_BATCH:
        raise TooLarge(f"body: over the limit of {limits.MAX_NAMES_PER_BATCH:,} names in a batch's frames")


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
    _check_counts(len(batch.frames), sum(len(frame.names) for frame in batch.frames))
    for index, frame in enumerate(batch.frames):
        _check_frame(f"frames[{index}]", frame)
    # The run's catalogue and its rules keep these, and need only one copy.
    batch.frames = sharing_names(batch.frames)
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
    times = np.frombuffer(frame.times)
    if frame.times and (np.fmin.reduce(times) < 0 or np.fmax.reduce(times) > limits.MAX_TIME):
        _refuse(f"{field}.times", "expected Unix times in seconds")


def _check_positions(frames: list[Frame]) -> None:
    sizes = [len(frame) for frame in frames]
    places = np.frombuffer(b"".join(frame.positions for frame in frames), np.uint32)
    if not np.array_equal(np.sort(places), np.arange(sum(sizes))):
        _refuse("frames.positions", "must number every row of every frame once, from 0")
    falls = np.flatnonzero(places[1:] < places[:-1]) + 1
    if not np.isin(falls, np.cumsum(sizes)).all():
        _refuse("frames.positions", "must rise within each frame")


def _names_fault(names: tuple[str, ...]) -> str | None:
    # All at once first, since this runs for every row.
    is_sound = all(names) and max(map(len, names), default=0) <= limits.MAX_NAME_LENGTH
    if not is_sound or text_fault("".join(names)):
        name = next(filter(_name_fault, names))
        return f"the name {_shown(name)} {_name_fault(name)}"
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
