"""How a chunk's points are written. docs/storage.md describes the format."""

import struct
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pcodec import ChunkConfig, standalone

from stepwatch_server.errors import StepwatchError
from stepwatch_server.store.points.columns import Points

PCODEC_COLUMNS = 1

_CHECKSUM = struct.Struct("<I")
_SIZES = struct.Struct("<II")
_OUTLINE_POINT = np.dtype([("step", "<i8"), ("value", "<f8"), ("millis", "<i8")])
# The default level, 8, takes over twice as long and saves under 1% on noisy floats.
_CONFIG = ChunkConfig(compression_level=6)


class DamagedData(StepwatchError):
    pass


def encode(points: Points) -> bytes:
    steps = _compress_integers(points.steps.tobytes())
    millis = _compress_integers(points.millis.tobytes())
    values = _compress(points.values)
    body = b"".join((_SIZES.pack(len(steps), len(millis)), steps, millis, values))
    return _CHECKSUM.pack(zlib.crc32(body)) + body


def decode(encoding: int, payload: bytes) -> Points:
    if encoding != PCODEC_COLUMNS:
        raise DamagedData(f"a chunk has encoding {encoding}, which this version of Stepwatch does not know")
    body = payload[_CHECKSUM.size :]
    if _CHECKSUM.pack(zlib.crc32(body)) != payload[: _CHECKSUM.size]:
        raise DamagedData("a chunk fails its checksum; restore the database from a backup")
    steps_size, millis_size = _SIZES.unpack_from(body)
    steps_end = _SIZES.size + steps_size
    millis_end = steps_end + millis_size
    return Points(
        steps=_decompress(body[_SIZES.size : steps_end]),
        millis=_decompress(body[steps_end:millis_end]),
        values=_decompress(body[millis_end:]),
    )


def encode_outline(points: Points) -> bytes:
    """Uncompressed, so that thousands of outlines are read with one join."""
    return np.rec.fromarrays([points.steps, points.values, points.millis], dtype=_OUTLINE_POINT).tobytes()


def decode_outlines(outlines: Sequence[bytes]) -> Points:
    records = np.frombuffer(b"".join(outlines), _OUTLINE_POINT)
    return Points(records["step"], records["value"], records["millis"])


# Metrics that are logged together have the same steps and times.
@lru_cache(maxsize=32)
def _compress_integers(raw: bytes) -> bytes:
    return _compress(np.frombuffer(raw, np.int64))


def _compress(column: NDArray[Any]) -> bytes:
    packed: bytes = standalone.simple_compress(np.ascontiguousarray(column), _CONFIG)
    return packed


def _decompress(column: bytes) -> NDArray[Any]:
    array: NDArray[Any] | None = standalone.simple_decompress(column)
    if array is None:
        raise DamagedData("a chunk holds no points")
    return array
