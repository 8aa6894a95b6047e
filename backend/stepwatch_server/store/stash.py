"""Rows set aside on disk, so that a log of any size can be gone through again in little memory."""

import sqlite3
from collections.abc import Iterable, Iterator

import msgspec

from stepwatch.wire import Row

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(dict[str, float]).decode


class Stash:
    """Takes each row with the number of its attempt. Raises OSError if the temporary folder has no room."""

    def __init__(self, rows: Iterable[tuple[int, Row]]) -> None:
        self._db = sqlite3.connect("")  # a nameless file, which goes with the process
        try:
            self._db.execute("CREATE TABLE rows (attempt INTEGER, step INTEGER, metrics BLOB)")
            packed = ((attempt, row.step, _encode(row.metrics)) for attempt, row in rows)
            self._db.executemany("INSERT INTO rows VALUES (?, ?, ?)", packed)
        except sqlite3.OperationalError as error:
            raise OSError(str(error)) from error

    def rows(self, by_step: bool = False) -> Iterator[tuple[int, Row]]:
        order = "step, rowid" if by_step else "rowid"
        for attempt, step, metrics in self._db.execute(f"SELECT * FROM rows ORDER BY {order}"):
            yield attempt, Row(step, _decode(metrics))

    def close(self) -> None:
        self._db.close()
