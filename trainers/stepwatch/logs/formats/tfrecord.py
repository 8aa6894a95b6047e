"""The framing of TensorBoard's files: length, checksum, payload, checksum."""

import re
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache

import google_crc32c

HEADER_SIZE = 12
_FOOTER_SIZE = 4
_MAYBE_HEADER = re.compile(rb"(?!\0{4}).{4}\0{4}", re.DOTALL)


def checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as the format demands."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


@lru_cache(maxsize=4096)
def payload_size(header: bytes) -> int | None:
    """None if the bytes are no record's header."""
    return int.from_bytes(header[:8], "little") if checksum(header[:8]) == header[8:] else None


class RecordSplitter:
    """Holds back a record until it is whole, and finds the next good one after damage."""

    def __init__(self, on_damage: Callable[[int], None]) -> None:
        self._on_damage = on_damage
        self._buffer = bytearray()
        self._offset = 0  # of the buffer in the file
        self._is_lost = False

    @property
    def is_in_mid_record(self) -> bool:
        return bool(self._buffer) and not self._is_lost

    def feed(self, data: bytes) -> Iterator[bytes]:
        buffer, at = self._buffer, 0
        buffer += data
        while (start := at + HEADER_SIZE) <= len(buffer):
            size = payload_size(bytes(buffer[at:start]))
            if size is not None:
                end = start + size
                if end + _FOOTER_SIZE > len(buffer):
                    break
                payload = bytes(buffer[start:end])
                if checksum(payload) == buffer[end : end + _FOOTER_SIZE]:
                    at, self._is_lost = end + _FOOTER_SIZE, False
                    yield payload
                    continue
            if not self._is_lost:
                self._is_lost = True
                self._on_damage(self._offset + at)
            candidate = _MAYBE_HEADER.search(buffer, at + 1)
            at = candidate.start() if candidate else len(buffer) - HEADER_SIZE + 1
        del buffer[:at]
        self._offset += at
