"""The bytes of a file that may be gzipped, and may grow or be rewritten while it is read."""

import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO, NamedTuple

from stepwatch.logs.model import LogError

STDIN = Path("-")

_CHUNK_SIZE = 1 << 18
_MARK_SIZE = 4096
_GZIP_MAGIC = b"\x1f\x8b"


def is_pipe(path: Path) -> bool:
    """Whether it can be read only once."""
    try:
        return path == STDIN or not stat.S_ISREG(path.stat().st_mode)
    except OSError:
        return False


def modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


class Look(NamedTuple):
    path: Path
    size: int
    modified: float
    inode: int


def looks_at(paths: Iterable[Path]) -> list[Look]:
    """Of the files that exist. Opens them, since NFS may answer a bare stat from its cache."""
    looks = []
    for path in paths:
        try:
            with path.open("rb", buffering=0) as file:
                status = os.fstat(file.fileno())
            looks.append(Look(path, status.st_size, status.st_mtime, status.st_ino))
        except PermissionError:
            looks.append(Look(path, -1, 0.0, 0))  # reading it will name the cause
        except OSError:
            continue
    return looks


class Rewritten(LogError):
    """What was read from the file is no longer what it holds."""


class FileBytes:
    """Reads on from where it left off. The file is opened for every piece, which makes NFS look afresh."""

    def __init__(self, path: Path, on_read: Callable[[int], None]) -> None:
        self.path = path
        self._on_read = on_read
        self._is_pipe = is_pipe(path)
        self.offset = 0
        # The first and last bytes read. Unlike the inode, they also tell a file rewritten in place.
        self._head = b""
        self._tail = b""
        self._gzip: zlib._Decompress | None = None
        self._is_in_member = False

    @property
    def is_cut_off(self) -> bool:
        return self._is_in_member

    def is_intact(self) -> bool:
        try:
            with self.path.open("rb") as file:
                return self._holds_what_was_read(file)
        except OSError:
            return False

    def read(self) -> Iterator[bytes]:
        """What is new, unpacked, in pieces of bounded size."""
        for data in self._from_pipe() if self._is_pipe else self._from_file():
            if not self.offset and data.startswith(_GZIP_MAGIC):
                self._gzip = zlib.decompressobj(wbits=31)
            self.offset += len(data)
            self._head += data[: _MARK_SIZE - len(self._head)]
            self._tail = (self._tail + data[-_MARK_SIZE:])[-_MARK_SIZE:]
            self._on_read(len(data))
            yield from self._unpacked(data) if self._gzip else [data]

    def _from_file(self) -> Iterator[bytes]:
        while True:
            with self.path.open("rb") as file:
                if not self._holds_what_was_read(file):
                    raise Rewritten("it was rewritten while it was being read; try again")
                data = file.read(_CHUNK_SIZE)
            if data:
                yield data
            if len(data) < _CHUNK_SIZE:
                return

    def _from_pipe(self) -> Iterator[bytes]:
        with nullcontext(sys.stdin.buffer) if self.path == STDIN else self.path.open("rb") as file:
            while data := file.read(_CHUNK_SIZE):
                yield data

    def _holds_what_was_read(self, file: BinaryIO) -> bool:
        """Leaves the file at the first unread byte."""
        if file.read(len(self._head)) != self._head:
            return False
        file.seek(self.offset - len(self._tail))
        return file.read(len(self._tail)) == self._tail

    def _unpacked(self, data: bytes) -> Iterator[bytes]:
        while self._gzip:
            if self._gzip.eof:
                # Appending to a gzip file adds a member, and some tools pad the end with zeros.
                if not (data := (self._gzip.unused_data + data).lstrip(b"\0")):
                    return
                self._gzip = zlib.decompressobj(wbits=31)
            try:
                piece = self._gzip.decompress(data, _CHUNK_SIZE)
            except zlib.error:
                raise LogError("its gzip data is damaged") from None
            data = b"" if self._gzip.eof else self._gzip.unconsumed_tail
            self._is_in_member = not self._gzip.eof
            if piece:
                yield piece
            elif self._is_in_member and not data:
                return
