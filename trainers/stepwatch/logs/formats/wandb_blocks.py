"""The framing of W&B's files, which is LevelDB's: blocks of 32 KiB, and records in checksummed pieces."""

import struct
import zlib
from collections.abc import Callable, Iterator

MAGIC = b":W&B"

_FILE_HEADER_SIZE = 7
_BLOCK_SIZE = 1 << 15
_PIECE_HEADER = struct.Struct("<IHB")  # checksum, size, kind
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


class BlockSplitter:
    """Holds back a record until it is whole. Damage costs the rest of its block."""

    def __init__(self, on_damage: Callable[[int], None]) -> None:
        self._on_damage = on_damage
        self._buffer = bytearray()
        self._offset = 0  # of the buffer in the file
        self._next = _FILE_HEADER_SIZE  # where in the file the next piece starts
        self._pieces: list[bytes] = []

    @property
    def is_in_mid_record(self) -> bool:
        return bool(self._pieces or self._buffer.strip(b"\0"))

    def feed(self, data: bytes) -> Iterator[bytes]:
        buffer = self._buffer
        buffer += data
        while (start := self._next - self._offset + _PIECE_HEADER.size) <= len(buffer):
            room = _BLOCK_SIZE - self._next % _BLOCK_SIZE
            checksum, size, kind = _PIECE_HEADER.unpack_from(buffer, start - _PIECE_HEADER.size)
            fits = _PIECE_HEADER.size + size <= room
            if fits and start + size > len(buffer):
                break
            if fits and zlib.crc32(buffer[start - 1 : start + size]) == checksum:
                self._next += _PIECE_HEADER.size + size
                yield from self._joined(kind, bytes(buffer[start : start + size]))
                continue
            if room >= _PIECE_HEADER.size and (checksum or size or kind):  # zeros pad a block
                self._on_damage(self._next)
                self._pieces = []
            self._next += room
        done = min(self._next - self._offset, len(buffer))
        del buffer[:done]
        self._offset += done

    def _joined(self, kind: int, piece: bytes) -> Iterator[bytes]:
        if kind in (_WHOLE, _FIRST):
            self._pieces = [piece]
        elif self._pieces and kind in (_MIDDLE, _LAST):
            self._pieces.append(piece)
        if self._pieces and kind in (_WHOLE, _LAST):
            record, self._pieces = b"".join(self._pieces), []
            yield record
