"""Turning a request's body into media that are safe to store, or into an error that names the field."""

import json
import math
from typing import Any, NoReturn

import msgspec

from stepwatch import limits
from stepwatch.media import Bins, Lines, MediaBatch, Samples
from stepwatch.wire import Batch
from stepwatch_server.errors import InvalidInput
from stepwatch_server.ingest import validation
from stepwatch_server.store.points.columns import MAX_STEP, MIN_STEP

_SCALARS = (str, int, float, bool, type(None))


def batch_of(body: bytes, is_msgpack: bool) -> MediaBatch:
    """It has yet to be `checked`."""
    try:
        if is_msgpack:
            return msgspec.msgpack.decode(body, type=MediaBatch)
        return msgspec.convert(json.loads(body), MediaBatch)  # json takes the bare NaN that Python writes
    except RecursionError:
        _refuse("body", f"nested deeper than the limit of {limits.MAX_NESTING} levels")
    except (msgspec.DecodeError, ValueError, OverflowError) as error:
        _refuse("body", str(error)[:300])


def checked(batch: MediaBatch) -> MediaBatch:
    validation.checked(Batch([], rank=batch.rank, launch=batch.launch, launch_time=batch.launch_time))
    for index, item in enumerate(batch.items):
        field = f"items[{index}]"
        if item.time is not None and not 0 <= item.time <= limits.MAX_TIME:
            _refuse(f"{field}.time", "expected Unix time in seconds")
        if isinstance(item, Lines):
            _check_lines(field, item)
            continue
        _check_name(f"{field}.name", item.name)
        if not MIN_STEP <= item.step <= MAX_STEP:
            _refuse(f"{field}.step", "expected a 64-bit integer")
        if isinstance(item, Samples):
            _check_samples(field, item)
        else:
            _check_bins(field, item)
    return batch


def _check_samples(field: str, samples: Samples) -> None:
    for index, row in enumerate(samples.rows):
        place = f"{field}.rows[{index}]"
        if len(row) > limits.MAX_SAMPLE_COLUMNS:
            _refuse(place, f"has more than the limit of {limits.MAX_SAMPLE_COLUMNS} columns")
        _check_values(place, row)
        try:
            size = len(msgspec.msgpack.encode(row))
        except UnicodeError:
            _refuse(place, "must be valid Unicode, but holds half of a surrogate pair")
        except OverflowError:
            _refuse(place, "holds an integer that does not fit 64 bits")
        if size > limits.MAX_SAMPLE_BYTES:
            _refuse(place, f"{size:,} bytes is over the limit of {limits.MAX_SAMPLE_BYTES:,} for a sample")


def _check_values(place: str, row: dict[str, Any]) -> None:
    level: list[Any] = [row]
    for _ in range(limits.MAX_SAMPLE_NESTING):
        below: list[Any] = []
        for node in level:
            if type(node) is dict and all(type(key) is str for key in node):
                below += node.values()
            elif type(node) is list:
                below += node
            else:
                _refuse(place, "may hold only what JSON can")
        if not (level := [value for value in below if type(value) not in _SCALARS]):
            return
    _refuse(place, f"nested deeper than the limit of {limits.MAX_SAMPLE_NESTING} levels")


def _check_bins(field: str, bins: Bins) -> None:
    if len(bins.counts) > limits.MAX_BINS:
        _refuse(f"{field}.counts", f"has more than the limit of {limits.MAX_BINS} bins")
    if len(bins.edges) != len(bins.counts) + bool(bins.counts):
        _refuse(f"{field}.edges", "must be one more than the counts")
    if not all(map(math.isfinite, bins.edges)) or bins.edges != sorted(bins.edges):
        _refuse(f"{field}.edges", "must be finite, and never fall")
    if not all(0 <= count <= MAX_STEP for count in (*bins.counts, bins.non_finite)):
        _refuse(f"{field}.counts", "must be finite, and not negative")


def _check_lines(field: str, lines: Lines) -> None:
    _check_name(f"{field}.stream", lines.stream)
    if lines.first is not None and not 0 <= lines.first <= MAX_STEP // 2:
        _refuse(f"{field}.first", "must be a line's number, from 0")


def _check_name(field: str, name: str) -> None:
    if not 1 <= len(name) <= limits.MAX_NAME_LENGTH:
        _refuse(field, f"must have from 1 to {limits.MAX_NAME_LENGTH} characters")
    if fault := validation.text_fault(name):
        _refuse(field, fault)


def _refuse(field: str, fault: str) -> NoReturn:
    raise InvalidInput(f"{field}: {fault}") from None
