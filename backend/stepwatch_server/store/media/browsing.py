"""Reading samples and the console as a person does: searched, sorted, and a page at a time."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from stepwatch.media import Sample
from stepwatch_server.errors import InvalidInput
from stepwatch_server.store import runs
from stepwatch_server.store.media import catalog, console
from stepwatch_server.store.runs import Run
from stepwatch_server.store.series import Selection, numbered
from stepwatch_server.store.transaction import Reader

_SEARCH_CHARACTERS = 32 << 20  # a search gives what it has found by then, and a cursor to go on from
_LINES_AFTER = 16
_CURSOR = re.compile(r"(\d{1,9})\.(\d{1,18})\.(\d{1,9})")


def matching(rows: Iterable[Sample], search: str) -> list[Sample]:
    """Those in which some text holds `search`, in any case."""
    wanted = search.casefold()
    return [row for row in rows if not wanted or any(wanted in text.casefold() for text in _texts(row))]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def ordered(rows: list[Sample], sort: str) -> list[Sample]:
    """By a column, or with a leading `-` from its greatest. NaN and rows without it come last either way."""
    column = sort.removeprefix("-")
    numbers: list[Sample] = []
    texts: list[Sample] = []
    rest: list[Sample] = []
    for row in rows:
        value = row.get(column)
        if isinstance(value, int | float) and value == value:
            numbers.append(row)
        else:
            (texts if isinstance(value, str) else rest).append(row)
    for kind in (numbers, texts):
        kind.sort(key=lambda row: row[column], reverse=column != sort)
    return [*numbers, *texts, *rest]


class Line(NamedTuple):
    text: str
    attempt: int  # from 1
    rank: int
    stream: str
    number: int  # in its stream, from 0
    time: float
    cursor: str | None


def last_lines(
    reader: Reader, run: Run, selection: Selection, search: str, before: str | None, most: int
) -> tuple[list[Line], str | None]:
    """The last lines before a cursor, oldest first, and the cursor of any that are earlier still.

    Each line's own cursor lies a few lines after it, so as to show it in its context.
    """
    wanted = search.casefold()
    found: list[Line] = []
    seen = 0
    passed = deque([before], maxlen=_LINES_AFTER)
    for line in _lines_backwards(reader, run, selection, before):
        if len(found) == most or seen > _SEARCH_CHARACTERS:
            return found[::-1], passed[-1]
        if wanted in line.text.casefold():
            found.append(line._replace(cursor=passed[0]))
        seen += len(line.text) + 100
        passed.append(line.cursor)
    return found[::-1], None


def _lines_backwards(reader: Reader, run: Run, selection: Selection, before: str | None) -> Iterator[Line]:
    attempts = runs.attempts_of(reader, run)
    if selection.attempt is not None:
        numbered(attempts, selection.attempt)
    last_attempt, last_pk, end = len(attempts), None, None
    if before is not None:
        if not (parts := _CURSOR.fullmatch(before)):
            raise InvalidInput("before: not a cursor that this route gave")
        last_attempt, last_pk, end = map(int, parts.groups())
    streams = [e for e in catalog.of_run(reader, run, "console") if selection.rank in (None, e.key.rank)]
    for number, attempt in reversed(list(enumerate(attempts[:last_attempt], start=1))):
        keys = {entry.pk: entry.key for entry in streams if entry.key.attempt_pk == attempt.pk}
        if not keys or selection.attempt not in (None, number):
            continue
        for block in console.backwards(reader, run, keys, last_pk if number == last_attempt else None):
            stream, _, rank = keys[block.series_pk]
            for index, text in reversed(list(enumerate(block.lines[: end if block.pk == last_pk else None]))):
                cursor = f"{number}.{block.pk}.{index}"
                yield Line(text, number, rank, stream, block.first_line + index, block.time, cursor)
