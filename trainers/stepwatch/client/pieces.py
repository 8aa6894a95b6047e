"""From logged rows to the spool's pieces, and from pieces to one batch's frames."""

from array import array
from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec

from stepwatch.wire import Frame, frames_of, rows_of

T = TypeVar("T")
Names = tuple[str, ...]
PackedRow = tuple[Names, int, float, bytes]  # names, step, Unix time, one float64 per name

_PIECE_BYTES = 256 << 10
_SMALLEST_SPLIT_BYTES = 4096  # more than any one point takes
_ROW_BYTES = 20  # step, time and position

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Frame]).decode


def pieces_of(rows: Sequence[PackedRow]) -> Iterator[tuple[bytes, Sequence[PackedRow]]]:
    """Encode rows in order, in pieces of bounded size. Yields each piece with the rows that it holds."""
    start = 0
    while start < len(rows):
        groups: dict[Names, list[int]] = {}
        names: Names = ()
        group: list[int] = []
        size = 0
        end = start
        while end < len(rows) and size < _PIECE_BYTES:
            row = rows[end]
            if row[0] is not names:  # hashing the names is the dear part, and most rows repeat them
                names = row[0]
                group = groups.setdefault(names, [])
                size += 0 if group else len("".join(names).encode()) + 2 * len(names)
            group.append(end - start)
            size += len(row[3]) + _ROW_BYTES
            end += 1
        held = rows[start:end]
        yield _encode([_frame_of(held, group, len(groups) > 1) for group in groups.values()]), held
        start = end


def _frame_of(rows: Sequence[PackedRow], positions: list[int], interleaved: bool) -> Frame:
    names, steps, times, values = zip(*([rows[i] for i in positions] if interleaved else rows), strict=True)
    return Frame(
        names[0],
        array("q", steps).tobytes(),
        b"".join(values),
        array("d", times).tobytes(),
        array("I", positions).tobytes() if interleaved else b"",
    )


def piece_of(frames: list[Frame]) -> bytes:
    return _encode(frames)


def halves_of(frames: list[Frame]) -> list[list[Frame]] | None:
    """Split between rows, or a lone row between its metrics. None if they are too small to be at fault."""
    if len(_encode(frames)) < _SMALLEST_SPLIT_BYTES:
        return None
    rows = list(rows_of(frames))
    if len(rows) == 1:
        rows = [rows[0]._replace(metrics=dict(part)) for part in _halved(list(rows[0].metrics.items()))]
    return [frames_of(half) for half in _halved(rows)]


def _halved(items: list[T]) -> tuple[list[T], list[T]]:
    return items[: len(items) // 2], items[len(items) // 2 :]


def frames_of_pieces(pieces: Sequence[bytes]) -> list[Frame]:
    """Join pieces into one frame per set of names, keeping the order of the rows."""
    if len(pieces) == 1:
        return _decode(pieces[0])
    groups: dict[Names, tuple[list[Frame], array[int]]] = {}
    rows_before = 0
    for piece in pieces:
        frames = _decode(piece)
        for frame in frames:
            parts, positions = groups.setdefault(frame.names, ([], array("I")))
            parts.append(frame)
            if frame.positions:
                positions.extend(rows_before + position for position in array("I", frame.positions))
            else:
                positions.extend(range(rows_before, rows_before + len(frame)))
        rows_before += sum(map(len, frames))
    return [
        Frame(
            names,
            b"".join(part.steps for part in parts),
            b"".join(part.values for part in parts),
            b"".join(part.times for part in parts),
            positions.tobytes() if len(groups) > 1 else b"",
        )
        for names, (parts, positions) in groups.items()
    ]
