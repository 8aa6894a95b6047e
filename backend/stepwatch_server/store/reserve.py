"""Disk space held back beside a SQLite file, for the few writes that must work when the disk is full."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MB = 1024 * 1024
_BASE = 8 * _MB  # a checkpoint can add the whole write-ahead log to the file
_MOST = 256 * _MB
_BLOCK = 64 * 1024


class Reserve:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._path = Path(f"{database}-reserve")
        self._lock = threading.RLock()

    @property
    def is_disk_full(self) -> bool:
        return shutil.disk_usage(self._database.parent).free < _BLOCK

    def top_up(self) -> None:
        """Take as much of what is due as the disk has. Deleting a larger run takes a larger log."""
        with self._lock, suppress(OSError), self._path.open("ab", buffering=0) as file:
            due = _BASE + self._database.stat().st_size // 16
            due = min(due, _MOST, shutil.disk_usage(self._database.parent).total // 4)
            # Written, and at random, since a filesystem may store zeros in no space.
            for _ in range((due - file.tell()) // _BLOCK):
                file.write(os.urandom(_BLOCK))

    @contextmanager
    def lent(self) -> Iterator[None]:
        """The space is free only for this long, so that neither batches nor other programs get it."""
        with self._lock:
            with suppress(OSError):
                os.truncate(self._path, 0)
            try:
                yield
            finally:
                self.top_up()
