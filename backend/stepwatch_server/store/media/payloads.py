"""How media are stored: a byte that names the encoding, then msgpack under zlib, which has a checksum."""

import zlib
from typing import Any

import msgspec

from stepwatch_server.errors import StepwatchError

_ZLIB = b"\x01"
_LEVEL = 3  # on text, twice as fast as the default and a tenth larger


def pack(content: object) -> bytes:
    return _ZLIB + zlib.compress(msgspec.msgpack.encode(content), _LEVEL)


def unpack(payload: bytes) -> Any:
    if payload[:1] != _ZLIB:
        raise StepwatchError(f"stored media have the unknown encoding {payload[:1]!r}")
    try:
        return msgspec.msgpack.decode(zlib.decompress(payload[1:]))
    except zlib.error as error:
        raise StepwatchError(f"stored media are damaged ({error})") from None
