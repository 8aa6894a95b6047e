"""Copying a table of samples at the moment of the call, at about the cost of copying its bytes."""

import contextlib
import math
import numbers
import os
import sys
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from stepwatch import limits
from stepwatch.client.in_flight import InFlight
from stepwatch.client.values import scalar_of_tensor
from stepwatch.media import Sample, fitted_sample

_ON_GPU = 1  # the msgpack extension that stands for a scalar on its way from a GPU, and holds its name
_MOST_ITEMS = limits.MAX_SAMPLE_BYTES // 8  # of an array in a cell


class PackedTable(NamedTuple):
    rows: bytes  # msgpack
    size: int
    gpu_names: list[str]  # in the order of the values
    values: bytes | InFlight

    def unpack(self, landed: bytes, mask: Callable[[str], str]) -> list[Sample]:
        """The rows, masked and within the limits. Values that never left the GPU are missing."""
        numbers = dict(zip(self.gpu_names, array("d", landed), strict=False))
        rows = msgspec.msgpack.decode(self.rows, ext_hook=lambda _, name: numbers.get(str(name, "utf-8")))
        return [fitted_sample(row if isinstance(row, dict) else {"text": row}, mask) for row in rows]


def pack(table: Any) -> PackedTable:
    """Raises TypeError for what is no table."""
    if hasattr(table, "columns") and hasattr(table, "to_dict"):
        table = table.to_dict("records")
    if isinstance(table, str | bytes | Mapping) or not isinstance(table, Iterable):
        raise TypeError(f"it takes a list of dicts, one for each sample, not a {type(table).__name__}")
    rows = list(table)
    on_gpu: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if type(found := _plain(value)) is not _Scalar:
            return found
        on_gpu[name := str(len(on_gpu))] = found.tensor
        return msgspec.msgpack.Ext(_ON_GPU, name.encode())

    try:
        encoded = msgspec.msgpack.encode(rows, enc_hook=plain)
    except (UnicodeError, OverflowError, RecursionError, TypeError):
        on_gpu.clear()
        encoded = msgspec.msgpack.encode([_encodable(row) for row in rows], enc_hook=plain)
    if not on_gpu:
        return PackedTable(encoded, len(rows), [], b"")
    from stepwatch.client import cuda

    names, slots = cuda.snapshot(on_gpu)
    return PackedTable(encoded, len(rows), names, InFlight(b"", slots))


class _Scalar(NamedTuple):
    tensor: Any


def _plain(value: Any) -> Any:
    """For a value that msgpack has no form for. One odd cell must not cost the table."""
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", ())
    with contextlib.suppress(Exception):
        if isinstance(value, tensor_type) and (not value.ndim or (value.is_cuda and value.numel() == 1)):
            number = scalar_of_tensor(value, tensor_type)
            return number if type(number) is float else _Scalar(number)
        if hasattr(value, "shape") and hasattr(value, "tolist"):
            if getattr(value, "is_cuda", False) or math.prod(value.shape) > _MOST_ITEMS:
                return f"<{type(value).__name__} of shape {tuple(value.shape)}>"
            return plain if type(plain := value.tolist()) is not type(value) else float(plain)
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, numbers.Real):
            return float(value)
        if isinstance(value, Mapping) or hasattr(value, "model_dump"):  # chat messages are often pydantic's
            return dict(value)
        if isinstance(value, deque | range):
            return list(islice(value, _MOST_ITEMS))
        if isinstance(value, os.PathLike | BaseException):
            return str(value)
    # Not its text: that of an object which holds a CUDA tensor would wait for the GPU.
    return f"<{type(value).__name__}>"


def _encodable(value: Any, within: tuple[int, ...] = ()) -> Any:
    """The slow way, for half of a surrogate pair, a huge integer, or a structure that holds itself."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return hex(value) if value.bit_length() > 1000 else str(value)
    if not isinstance(value, Mapping | list | tuple):
        return value
    if id(value) in within or len(within) >= limits.MAX_SAMPLE_NESTING:
        return f"<{type(value).__name__}>"
    within = (*within, id(value))
    if isinstance(value, Mapping):
        return {_encodable(str(key)): _encodable(item, within) for key, item in value.items()}
    return [_encodable(item, within) for item in value]
