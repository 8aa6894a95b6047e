"""Which nulls stand for NaN. JSON has no NaN, so orjson, pandas and JavaScript write null for it."""

from collections import Counter
from collections.abc import Collection

from stepwatch.logs.names import is_vital

NOTE = "read null under {} as NaN, which many JSON libraries write that way"

_ROWS_TO_BE_STEADY = 5
_MAX_SHAPES = 256


class Nulls:
    """For logs in which null may as well mean that a row has no such metric.

    It means NaN where a vital metric that had a number in every row of its kind has none in one more.
    """

    def __init__(self) -> None:
        self._shapes: Counter[frozenset[str]] = Counter()  # rows, by the names that have numbers in them
        self._sparse: set[str] = set()

    def count(self, numeric: frozenset[str]) -> None:
        if numeric in self._shapes or len(self._shapes) < _MAX_SHAPES:
            self._shapes[numeric] += 1

    def nan_among(self, nulls: Collection[str], numeric: frozenset[str]) -> list[str]:
        for name in nulls:
            if not is_vital(name) or name in self._sparse:
                continue
            shapes = {shape: rows for shape, rows in self._shapes.items() if name in shape}
            usual = max(shapes, key=shapes.__getitem__, default=None)
            if usual is None or not numeric <= usual:  # updates have not begun, or it is another kind of row
                continue
            if sum(shapes.values()) >= _ROWS_TO_BE_STEADY:
                return [null for null in nulls if null in usual and null not in self._sparse]
            self._sparse.add(name)
        return []
