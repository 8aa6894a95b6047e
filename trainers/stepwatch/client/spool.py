"""One writer's backlog: append-only segment files, with memory to fall back on when the disk fails.

The recorder's thread appends and does all the writing; the sender's thread only reads and acknowledges.
Files get plain appends and nothing else, which is all that cluster filesystems can be trusted with.
"""

import contextlib
import io
import os
import sys
import time
from collections import deque
from pathlib import Path

from stepwatch.client import notes, records
from stepwatch.client.notices import Notices
from stepwatch.client.records import Kind, Parcel, Record, SpoolHeader

if sys.platform != "win32":
    import fcntl

LOCK_NAME = "lock"
DEFAULT_LIMIT_BYTES = 1024 << 20
MEMORY_LIMIT_BYTES = 64 << 20  # for what the disk has not taken

# A batch is frozen by this age, and a live writer touches its lock file this often. So a spool that has
# been still for much longer can be synced from another machine, where locks may not be visible.
STILL_SECONDS = 10.0

_SEGMENT_BYTES = 4 << 20
_BATCH_BYTES = 640 << 10  # with one more piece, still under the 1 MB that proxies allow by default
_DISK_RETRY_SECONDS = 2.0


def default_root() -> Path:
    if chosen := os.environ.get("STEPWATCH_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()  # noqa: PTH111 (Path's raises without a home)
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(state, "stepwatch", "spool").absolute()


def try_lock(file: io.FileIO) -> bool | None:
    """Hold the file's lock until it is closed. False if another holds it; None where there are no locks."""
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


class _Segment:
    def __init__(self, path: Path, start: bytes) -> None:
        self.path = path
        self.data: bytearray | None = bytearray(start)  # None once it is full and wholly on disk
        self.size = len(start)
        self.written = 0  # bytes on disk
        self.frozen = len(start)  # bytes that hold whole entries
        self.shown = len(start)  # frozen bytes as of the last flush: what the sender may take
        self.taken = len(start)  # bytes handed to the sender
        self.last_seq = 0


class Spool:
    def __init__(
        self, root: Path, origin: SpoolHeader, notices: Notices, limit: int = DEFAULT_LIMIT_BYTES
    ) -> None:
        self.folder = root / f"{origin.run}.{origin.writer}"
        self.origin = origin
        self.delivered = 0  # every entry up to this seq is dealt with
        self._notices = notices
        self._limit = limit
        self._segment_bytes = min(_SEGMENT_BYTES, limit // 4)
        self._segments: deque[_Segment] = deque()
        self._segments_begun = 0
        self._seq = 0
        self._batch = 0
        self._batch_bytes = 0  # of the batch that is still growing
        self._batch_began = 0.0
        self._file: io.FileIO | None = None
        self._lock: io.FileIO | None = None
        self._touched = time.monotonic()
        self._retry_disk_at = 0.0

    @property
    def has_backlog(self) -> bool:
        """Whether a frozen entry awaits the server."""
        return self.delivered < self._seq - bool(self._batch_bytes)

    @property
    def is_on_disk(self) -> bool:
        return all(segment.written == segment.size for segment in self._segments)

    def acknowledge(self, seq: int) -> None:
        self.delivered = max(self.delivered, seq)

    def has_room(self, reserve: int = 0) -> bool:
        """Whether more fits, with `reserve` bytes allowed on top of the limits."""
        unsent = [segment for segment in self._segments if segment.last_seq > self.delivered]
        size = sum(segment.size for segment in unsent)
        held = sum(segment.size for segment in unsent if segment.written < segment.size)
        return size < self._limit + reserve and held < MEMORY_LIMIT_BYTES + reserve

    def add_piece(self, payload: bytes) -> None:
        self.freeze_batch(older_than=STILL_SECONDS)
        if not self._batch_bytes:
            self._begin_entry()
            self._batch += 1
            self._batch_began = time.monotonic()
        size = self._batch_bytes + len(payload)
        last = size >= min(_BATCH_BYTES, self._segment_bytes)
        self._append(Kind.LAST_PIECE if last else Kind.PIECE, payload)
        self._batch_bytes = 0 if last else size

    def freeze_batch(self, older_than: float = 0.0) -> bool:
        """End the growing batch, so that it can be sent. Returns whether there was one old enough."""
        if not self._batch_bytes or time.monotonic() - self._batch_began < older_than:
            return False
        self._append(Kind.LAST_PIECE, b"")
        self._batch_bytes = 0
        return True

    def add_message(self, kind: int, payload: bytes) -> None:
        self.freeze_batch()
        self._begin_entry()
        self._append(kind, payload)

    def _begin_entry(self) -> None:
        if not self._segments or self._segments[-1].size >= self._segment_bytes:
            self._segments_begun += 1
            path = self.folder / f"{self._segments_begun:08}{records.SUFFIX}"
            self._segments.append(_Segment(path, records.segment_start(self.origin)))
        self._seq += 1

    def _append(self, kind: int, payload: bytes) -> None:
        segment = self._segments[-1]
        assert segment.data is not None
        segment.data += Record(kind, self._seq, self._batch, self.delivered, payload).encode()
        segment.size = len(segment.data)
        segment.last_seq = self._seq
        if kind != Kind.PIECE:
            segment.frozen = segment.size

    def flush(self) -> None:
        """Write what was appended, and only then show it to the sender."""
        while len(self._segments) > 1 and self._segments[0].last_seq <= self.delivered:
            with contextlib.suppress(OSError):
                self._segments.popleft().path.unlink()
        if self._segments and time.monotonic() >= self._retry_disk_at:
            try:
                self._write_segments()
            except OSError as error:
                self._retry_disk_at = time.monotonic() + _DISK_RETRY_SECONDS
                self.close_files()
                self._notices.once(
                    "disk",
                    f"cannot write the spool in {self.folder.parent} ({error.strerror or error}). "
                    "Data is still sent, but waits in memory only. Set STEPWATCH_DIR to a writable folder.",
                )
        for segment in self._segments:
            segment.shown = segment.frozen

    def _write_segments(self) -> None:
        newest = self._segments[-1]
        if time.monotonic() - self._touched >= STILL_SECONDS:
            self._touched = time.monotonic()
            self._recover_if_deleted(newest)
            if self._lock is not None:
                (self.folder / LOCK_NAME).touch()
        for segment in self._segments:
            if segment.data is None:
                continue
            if segment is not newest:
                self._recover_if_deleted(segment)
            while segment.written < segment.size:
                segment.written += self._file_of(segment).write(segment.data[segment.written :])
            if segment is not newest:
                segment.data = None

    def _recover_if_deleted(self, segment: _Segment) -> None:
        """Scratch folders get purged under running jobs; what is still in memory can be written again."""
        if segment.written and not segment.path.exists():
            segment.written = 0
            self.close_files()

    def _file_of(self, segment: _Segment) -> io.FileIO:
        if self._lock is None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = io.FileIO(self.folder / LOCK_NAME, "a")
            try_lock(self._lock)
        if self._file is None or self._file.name is not segment.path:
            if self._file is not None:
                self._file.close()
            self._file = io.FileIO(segment.path, "a")
            segment.written = os.fstat(self._file.fileno()).st_size  # a failed write may have left a part
        return self._file

    def take(self) -> list[Parcel]:
        """The oldest frozen entries that the sender has not had yet; at most a segment's worth."""
        for segment in self._segments.copy():
            start, end, data = segment.taken, segment.shown, segment.data
            if start == end:
                if end < segment.size:
                    break  # its tail is yet to be shown, and later segments must not overtake it
                continue
            stretch = self._read_back(segment)[start:end] if data is None else bytes(data[start:end])
            segment.taken = end
            found = records.scan(stretch).records
            if sum(record.size for record in found) < end - start:
                self._notices.once("damage", f"{segment.path} was damaged or removed; its data is lost")
            if entries := list(records.entries_of(found)):
                return entries
            self.acknowledge(segment.last_seq if data is None else 0)
        return []

    def _read_back(self, segment: _Segment) -> bytes:
        try:
            return segment.path.read_bytes()
        except FileNotFoundError:
            return b""

    def close(self) -> None:
        """Remove the spool if all was delivered; otherwise leave it whole for `stepwatch sync`."""
        self.freeze_batch()
        if self.has_backlog:
            self._append(Kind.END, b"")
            self._recover_if_deleted(self._segments[-1])
            self._retry_disk_at = 0.0
            self.flush()
            self.close_files()
            return
        self.close_files()
        remove(self.folder, [segment.path for segment in self._segments])

    def close_files(self) -> None:
        """Let go of the files and the lock. A forked child does this to its copy of the parent's spool."""
        files, self._file, self._lock = (self._file, self._lock), None, None
        for file in files:
            if file is not None:
                with contextlib.suppress(OSError):
                    file.close()


def remove(folder: Path, segments: list[Path]) -> None:
    """Delete a delivered spool, and nothing else that may lie in its folder."""
    for path in [*segments, *(folder / name for name in (notes.PULSE_NAME, notes.RECEIPT_NAME, LOCK_NAME))]:
        with contextlib.suppress(OSError):
            path.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()
