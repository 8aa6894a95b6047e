"""Which attempt each row of a log belongs to, remembered from one reading to the next.

A launch key comes from the attempt's first row, so any machine finds the same keys in the same file, and
the server drops the points that it has. Only the ledger can tell that a file was overwritten by a job
that began the same way: it has a checksum of every row, and starts a new attempt at the first that differs.
"""

import math
import os
import struct
import time
import zlib
from array import array
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec

from stepwatch.logs.sink import PlacedRow
from stepwatch.wire import Row

_LATER = 0.001


class Launch(msgspec.Struct, frozen=True):
    key: str
    time: float
    first_row: int = 0


class _State(msgspec.Struct):
    version: Literal[1, 2]
    launches: list[Launch] = []
    launches_made: int = 0  # also counts those of overwritten content, whose keys must not come again
    latest_time: float = 0.0
    was_live: bool = False
    is_from_version_1: bool = False
    unconverted: int = 0  # the last checksums are version 1's, whose readers found fewer points in a log


def fingerprint(row: Row) -> str:
    return sha256(repr((row.step, row.time, sorted(row.metrics.items()))).encode()).hexdigest()[:16]


def _checksum(row: Row) -> int:
    """Blind to the order of columns, which changes when a logger rewrites its header."""
    values = [row.metrics[name] for name in sorted(row.metrics)]
    return zlib.crc32(struct.pack(f"<qd{len(values)}d", row.step, row.time or 0, *values))


class Ledger:
    """Two files, `path`.json and `path`.rows. Where they cannot be written, it lives in memory."""

    def __init__(self, path: Path) -> None:
        self._state_path, self._rows_path = path.with_suffix(".json"), path.with_suffix(".rows")
        self._checksums = array("I")
        try:
            self._saved_state = self._state_path.read_bytes()
            self._state = msgspec.json.decode(self._saved_state, type=_State)
            stored = self._rows_path.read_bytes()
            self._checksums.frombytes(stored[: len(stored) // 4 * 4])
        except (OSError, ValueError):
            self._saved_state, self._state = b"", _State(version=2)
        if self._state.version == 1:
            self._state.version, self._state.is_from_version_1 = 2, True
            self._state.unconverted = len(self._checksums)
        self._saved_rows = len(self._checksums)
        self._row = 0
        self._launch = -1

    @property
    def was_live(self) -> bool:
        """Whether the log has ever been followed while it grew."""
        return self._state.was_live

    @property
    def is_from_version_1(self) -> bool:
        return self._state.is_from_version_1

    def note_live(self) -> None:
        self._state.was_live = True

    def rewind(self) -> None:
        """The log is about to be read from its start again."""
        self._row, self._launch = 0, -1

    def launch_of(self, entry: PlacedRow) -> Launch:
        """Call for each row in turn."""
        row, resumed = entry.row, entry.resumed
        launches, index, checksum = self._state.launches, self._row, _checksum(row)
        self._row += 1
        if 0 < len(self._checksums) - index <= self._state.unconverted:
            self._convert(entry, index)
        is_known = index < len(self._checksums)
        differs = is_known and self._checksums[index] != checksum
        if differs:
            del self._checksums[index:], launches[self._launch + 1 :]
            self._saved_rows = min(self._saved_rows, index)
        if differs or not is_known:
            self._checksums.append(checksum)
        if self._launch + 1 < len(launches) and launches[self._launch + 1].first_row <= index:
            self._launch += 1
        elif differs or self._launch < 0 or (resumed and not is_known):
            self._begin(row, index)
        return launches[self._launch]

    def _convert(self, entry: PlacedRow, index: int) -> None:
        """Points that version 1 passed over, such as a NaN written as null, are no sign of another job."""
        state, checksums, row = self._state, self._checksums, entry.row
        numbers = {name: value for name, value in row.metrics.items() if not math.isnan(value)}
        if checksums[index] in (_checksum(row), _checksum(row._replace(metrics=numbers))):
            checksums[index] = _checksum(row)
            state.unconverted -= 1
        elif entry.is_added or not numbers:
            checksums.insert(index, _checksum(row))
            state.launches[:] = [
                Launch(each.key, each.time, each.first_row + (each.first_row >= max(index, 1)))
                for each in state.launches
            ]
        else:
            state.unconverted = 0
        self._saved_rows = min(self._saved_rows, index)

    def _begin(self, row: Row, index: int) -> None:
        state = self._state
        state.latest_time = max(row.time or time.time(), state.latest_time + _LATER)
        self._launch += 1
        key = f"{fingerprint(row)}-{state.launches_made}"
        state.launches[self._launch :] = [Launch(key, state.latest_time, index)]
        state.launches_made += 1

    def save(self) -> None:
        """Call before sending, so that the server never knows an attempt that the ledger does not."""
        with suppress(OSError):
            self._state_path.parent.mkdir(parents=True, exist_ok=True)
            with self._rows_path.open("ab") as rows:
                self._saved_rows = min(self._saved_rows, rows.tell() // 4)
                rows.truncate(self._saved_rows * 4)
                # Stale checksums go first and new ones come last: a crash between leaves none unexplained.
                self._save_state()
                rows.write(self._checksums[self._saved_rows :].tobytes())
            self._saved_rows = len(self._checksums)

    def _save_state(self) -> None:
        if (encoded := msgspec.json.encode(self._state)) != self._saved_state:
            partial = self._state_path.with_suffix(f".{os.getpid()}.partial")
            partial.write_bytes(encoded)
            partial.replace(self._state_path)
            self._saved_state = encoded
