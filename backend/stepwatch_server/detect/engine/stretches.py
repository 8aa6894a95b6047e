"""A batch's rows in the order in which they were logged."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.wire import Frame

_MOST_ROWS = 4096  # whose steps are unpacked at a time


class Stretch(NamedTuple):
    """Rows in a row that have the same names."""

    names: tuple[str, ...]
    steps: list[int]
    rows: NDArray[np.float64]


def stretches_of(frames: Iterable[Frame]) -> Iterator[Stretch]:
    for frame, first, end in _in_order(list(frames)):
        steps, rows = (
            np.frombuffer(frame.steps, np.int64),
            np.frombuffer(frame.values).reshape(-1, len(frame.names)),
        )
        for start in range(first, end, _MOST_ROWS):
            stop = min(start + _MOST_ROWS, end)
            yield Stretch(frame.names, steps[start:stop].tolist(), rows[start:stop])


def _in_order(frames: Sequence[Frame]) -> Iterator[tuple[Frame, int, int]]:
    """Each unbroken range of one frame's rows."""
    if not any(frame.positions for frame in frames):
        yield from ((frame, 0, len(frame)) for frame in frames)
        return
    sizes = [len(frame) for frame in frames]
    offsets = np.cumsum(sizes) - sizes
    places = [
        np.frombuffer(frame.positions, np.uint32)
        if frame.positions
        else np.arange(offset, offset + len(frame))
        for frame, offset in zip(frames, offsets, strict=True)
    ]
    order = np.argsort(np.concatenate(places), kind="stable")
    owners = np.repeat(np.arange(len(frames)), sizes)[order]
    rows = order - offsets[owners]
    starts = np.flatnonzero((np.diff(owners, prepend=-1) != 0) | (np.diff(rows, prepend=-2) != 1))
    lengths = np.diff(starts, append=len(rows))
    for owner, first, length in zip(owners[starts].data, rows[starts].data, lengths.data, strict=True):
        yield frames[owner], first, first + length
