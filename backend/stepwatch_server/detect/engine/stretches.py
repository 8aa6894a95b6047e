"""A batch's rows in the order in which they were logged."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from stepwatch.wire import Frame


class Stretch(NamedTuple):
    """Rows in a row that have the same names."""

    names: tuple[str, ...]
    steps: list[int]
    values: list[float]  # row after row


def stretches_of(frames: Iterable[Frame]) -> Iterator[Stretch]:
    whole: list[Stretch] = []
    rows: list[tuple[int, int, int]] = []  # place in the batch, frame, place in the frame
    for frame in frames:
        places = array("I", frame.positions) or range(len(rows), len(rows) + len(frame))
        rows += [(place, len(whole), row) for row, place in enumerate(places)]
        whole.append(
            Stretch(frame.names, array("q", frame.steps).tolist(), array("d", frame.values).tolist())
        )
    # Within a stretch, a row's two places differ by a constant.
    for (index, _), run in groupby(enumerate(sorted(rows)), lambda item: (item[1][1], item[0] - item[1][2])):
        (names, steps, values), own = whole[index], list(map(itemgetter(1), run))
        start, end = own[0][2], own[-1][2] + 1
        yield Stretch(names, steps[start:end], values[start * len(names) : end * len(names)])
