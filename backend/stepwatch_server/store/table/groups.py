"""Runs gathered by the values of some fields, such as the seeds of each setting of a sweep."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from stepwatch_server.errors import InvalidInput
from stepwatch_server.store.table import survey
from stepwatch_server.store.table.fields import Field
from stepwatch_server.store.table.listing import Listing
from stepwatch_server.store.table.survey import Value
from stepwatch_server.store.transaction import Reader


class Spread(NamedTuple):
    """Of the runs whose value is a finite number."""

    size: int
    mean: float
    deviation: float | None  # of a sample, so one run has none
    least: float
    greatest: float


class Group(NamedTuple):
    values: tuple[Value, ...]
    health: Counter[Value]
    columns: dict[str, Spread | None]

    def described(self) -> dict[str, Any]:
        names = ("count", "mean", "deviation", "min", "max")
        spreads = {name: one and dict(zip(names, one, strict=True)) for name, one in self.columns.items()}
        return {
            "values": self.values,
            "count": self.health.total(),
            "health": self.health,
            "columns": spreads,
        }


def of_runs(
    reader: Reader, wanted: Listing, by: Sequence[Field | str], columns: Sequence[Field], sort: str
) -> list[Group]:
    """In the order of their values, or of `sort`: `count`, one of `by`, or the mean of one of `columns`."""
    members: dict[tuple[Value, ...], list[list[Value]]] = defaultdict(list)
    for row in survey.values(reader, wanted, [*by, "health", *columns]):
        members[tuple(row[: len(by)])].append(row[len(by) :])
    groups = []
    for values in sorted(members, key=lambda values: list(map(_rank, values))):
        health, *cells = zip(*members[values], strict=True)
        spreads = {str(column): _spread(own) for column, own in zip(columns, cells, strict=True)}
        groups.append(Group(values, Counter(health), spreads))
    if not sort:
        return groups

    name = sort.removeprefix("-")
    if name not in ("count", *map(str, [*by, *columns])):
        raise InvalidInput("sort: groups are sorted by count, or by one of `by` or `column`")

    def value_of(group: Group) -> Value:
        means = {column: spread and spread.mean for column, spread in group.columns.items()}
        return {**means, **dict(zip(map(str, by), group.values, strict=True)), "count": group.health.total()}[
            name
        ]

    groups.sort(key=lambda group: _rank(value_of(group)), reverse=sort != name)
    return sorted(groups, key=lambda group: value_of(group) is None)


def _rank(value: Value) -> tuple[int, Value]:
    """Numbers, then text, then nothing."""
    return (2, 0) if value is None else (isinstance(value, str), value)


def _spread(values: Sequence[Value]) -> Spread | None:
    numbers = [value for value in values if isinstance(value, float)]
    if not numbers:
        return None
    # Neither of these overflows on the way, as a sum of squares would for a diverged run.
    mean = statistics.mean(numbers)
    deviation = (
        math.hypot(*(number - mean for number in numbers)) / math.sqrt(len(numbers) - 1)
        if numbers[1:]
        else None
    )
    return Spread(len(numbers), mean, deviation, min(numbers), max(numbers))
