"""What a run logs besides numbers: tables of samples, histograms and console lines.

This is a stored format. Add fields with defaults; never change or remove one.
"""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec

from stepwatch import limits

Sample = dict[str, Any]  # by column: text, a number, a boolean, None, or lists and dicts of those

PART_BYTES = 512 << 10  # even if it does not compress, under the 1 MB that proxies allow by default

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_NUMBERED_COLUMN = re.compile(r"(.+)_(\d{1,5})")


class _Item(msgspec.Struct, tag_field="kind", omit_defaults=True, forbid_unknown_fields=True):
    pass


class Samples(_Item, tag="samples"):
    """A table's rows at one step. Of a table that has only grown since it was last sent, the new are kept."""

    name: str
    step: int
    rows: list[Sample]
    time: float | None = None  # Unix seconds
    part: int | None = None  # from 0, if the sender has left out old rows itself, and cut up the rest


class Bins(_Item, tag="histogram"):
    """A histogram at one step."""

    name: str
    step: int
    edges: list[float]  # finite, never falling, and one more than `counts`; none if there are no counts
    counts: list[float]
    time: float | None = None
    non_finite: int = 0  # values that no bin can hold


class Lines(_Item, tag="console"):
    """Console output. A line takes the place of a stored one with its stream and number."""

    lines: list[str]
    first: int | None = None  # the first line's number in its stream, from 0; by default, the next
    stream: str = "stdout"
    time: float | None = None


Item = Samples | Bins | Lines


class MediaBatch(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Items, and who sent them, as in `wire.Batch`. An item that is sent again is stored once."""

    items: list[Item]
    rank: int = 0
    launch: str | None = None
    launch_time: float | None = None
    is_history: bool = False  # read from a log, so it never takes the place of a live trainer


def samples_of_table(columns: Sequence[object], data: Iterable[Sequence[object]]) -> list[Sample]:
    """A table's rows, within the limits.

    One with the columns `input_1, output_1, input_2, output_2`, as verl writes, gives a row for each number.
    """
    names = [str(column) for column in columns]
    shared: dict[str, int] = {}
    numbered: dict[str, dict[str, int]] = {}
    for place, name in enumerate(names):
        if match := _NUMBERED_COLUMN.fullmatch(name):
            numbered.setdefault(match[2], {})[match[1]] = place
        else:
            shared[name] = place
    stems = {tuple(own) for own in numbered.values()}
    if len(stems) == 1 and len(stem := stems.pop()) > 1 and shared.keys().isdisjoint(stem):
        layouts = [shared | own for own in numbered.values()]
    else:
        layouts = [{name: place for place, name in enumerate(names)}]
    return [
        fitted_sample({name: row[place] for name, place in layout.items() if place < len(row)})
        for row in data
        for layout in layouts
    ]


def fitted_sample(row: Mapping[Any, Any], mask: Callable[[str], str] = str) -> Sample:
    """The row as plain data within the limits. If it is too large, its longest texts lose their middles."""
    columns = dict(islice(row.items(), limits.MAX_SAMPLE_COLUMNS))
    room = limits.MAX_SAMPLE_BYTES
    while len(msgspec.msgpack.encode(fitted := _plain(columns, room, 1, mask))) > limits.MAX_SAMPLE_BYTES:
        room = room * 3 // 4
    return dict(fitted)


def _plain(value: Any, room: int, depth: int, mask: Callable[[str], str]) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return int(value)
    if isinstance(value, Mapping) and depth < limits.MAX_SAMPLE_NESTING:
        pairs = islice(value.items(), room)
        return {_shortened(str(key), room): _plain(item, room, depth + 1, mask) for key, item in pairs}
    if isinstance(value, list | tuple) and depth < limits.MAX_SAMPLE_NESTING:
        return [_plain(item, room, depth + 1, mask) for item in value[:room]]
    return _shortened(mask(value.decode(errors="replace") if isinstance(value, bytes) else str(value)), room)


def _shortened(text: str, room: int) -> str:
    if len(text) > room:
        half = max(room // 2 - 20, 0)
        text = f"{text[:half]} [... {len(text) - 2 * half:,} characters cut ...] {text[len(text) - half :]}"
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def fitted_bins(
    name: str, step: int, edges: Sequence[float], counts: Sequence[float], time: float | None = None
) -> Bins | None:
    """Another program's histogram, without its empty ends and within the limits. None if it is malformed."""
    if len(edges) != len(counts) + 1 or not (min(counts, default=0) >= 0 and sum(counts) < 2**62):
        return None
    filled = [place for place, count in enumerate(counts) if count]
    if not filled:
        return Bins(name, step, [], [], time)
    first, end = filled[0], filled[-1] + 1
    starts = range(first, end, math.ceil((end - first) / limits.MAX_BINS))
    kept = [float(edges[place]) for place in (*starts, end)]
    if not all(map(math.isfinite, kept)) or kept != sorted(kept):
        return None
    return Bins(name, step, kept, [float(sum(counts[at : at + starts.step])) for at in starts], time)


def fitted_line(line: str) -> str:
    """A line as a terminal would leave it: without colours, or a progress bar's earlier states."""
    shown = _ESCAPE_CODE.sub("", line).rstrip("\r\n").rpartition("\r")[2]
    return _shortened(shown, limits.MAX_LINE_LENGTH)


def prefix_digests(encoded_rows: Iterable[bytes]) -> list[bytes]:
    """For each n from 0, what identifies a table's first n rows."""
    running = hashlib.sha256()
    digests = [running.digest()[:16]]
    for row in encoded_rows:
        running.update(row)
        digests.append(running.digest()[:16])
    return digests


class Tables:
    """For a sender, which thus never sends a growing table's old rows again."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[int, bytes]] = {}  # by name: the table's size and digest

    def parts_of(self, table: Item) -> Iterator[Item]:
        """The new rows, which must be within the limits, in parts that each fit a request."""
        if not isinstance(table, Samples):
            yield table
            return
        encoded = [msgspec.msgpack.encode(row) for row in table.rows]
        digests = prefix_digests(encoded)
        size, digest = self._last.get(table.name, (0, b""))
        self._last[table.name] = len(encoded), digests[-1]
        start = size if size < len(encoded) and digests[size] == digest else 0
        for part, (first, end) in enumerate(stretches(map(len, encoded[start:]), PART_BYTES)):
            yield msgspec.structs.replace(table, rows=table.rows[start + first : start + end], part=part)


def stretches(sizes: Iterable[int], most: int) -> Iterator[tuple[int, int]]:
    """Cut a sequence into slices whose sizes add up to `most` at the most, or that hold one item."""
    first = end = total = 0
    for size in sizes:
        if end > first and total + size > most:
            yield first, end
            first, total = end, 0
        end += 1
        total += size
    if end > first:
        yield first, end
