"""Works out a table's separator, header and decimal mark from its first lines."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from stepwatch.logs.formats.base import is_comment
from stepwatch.logs.names import is_outcome
from stepwatch.logs.steps import is_step_name
from stepwatch.logs.values import number_of

DecimalMark = Literal[".", ","]
_Line = tuple[int, str]  # with its number
_Row = tuple[int, list[str]]

_SEPARATORS = ("\t", ";", ",", "|", " ")
_MAX_TITLE_ROWS = 30
_SAMPLE_ROWS = 200
_DIGITS = re.compile(
    r"[-+\N{MINUS SIGN}]?\d[\d.,' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*(?:[eE][-+]?\d+)?"
)
_GROUP_SPACES = str.maketrans("", "", "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}")

# RLlib puts whole histories in one cell, far past the csv module's default limit.
csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None  # None in a file of bare numbers
    width: int
    header_line: int  # counted from 1; lines up to it hold no data
    decimal_mark: DecimalMark | None  # None if the first lines do not tell


def split_row(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = text.strip()
    elif '"' not in text:
        return text.split(separator)
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])


def find_layout(lines: list[str], step_key: str | None = None, is_asked_for: bool = False) -> Layout | None:
    """The layout that explains most of the lines; None if they are no table."""
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()][:_SAMPLE_ROWS]
    if numbered and (declared := re.fullmatch(r'"?sep=([^"\w])"?[,;\t]*', numbered[0][1], re.IGNORECASE)):
        return _fit(numbered[1:], declared[1], step_key)[1]
    fits = [_fit(numbered, separator, step_key) for separator in _SEPARATORS]
    layout = max(fits, key=lambda fit: fit[0])[1]
    return None if layout and not is_asked_for and _is_banner(layout, numbered, step_key) else layout


def _is_banner(layout: Layout, numbered: list[_Line], step_key: str | None) -> bool:
    """A table among other output, such as nvidia-smi's, with nothing in its header about training."""
    if layout.header is None or _has_step(layout.header, step_key) or any(map(is_outcome, layout.header)):
        return False
    rows = _rows([(n, line) for n, line in numbered if n > layout.header_line], layout.separator)
    others = sum(not _fits(cells, layout.header, layout.width, layout.separator) for _, cells in rows)
    return others > 1 + len(rows) // 10


def _fit(numbered: list[_Line], separator: str, step_key: str | None) -> tuple[float, Layout | None]:
    """The layout under this separator, scored by the numbers that it finds."""
    rows = _rows([(number, line) for number, line in numbered if not is_comment(line)], separator)
    data = [(number, cells) for number, cells in rows if any(map(_is_numeric, cells))]
    widths = [len(cells) for _, cells in data]
    width = max(sorted(set(widths)), key=widths.count, default=0)
    first = next((number for number, cells in data if len(cells) == width), None)
    titles = [(number, cells) for number, cells in rows if number < (first or 0)]
    if first is None or len(titles) > _MAX_TITLE_ROWS:
        return 0, None
    # NumPy's savetxt writes the header as a comment.
    comments = [(n, split_row(line.lstrip("# "), separator)) for n, line in numbered if line.startswith("#")]
    titles[:0] = [(number, cells) for number, cells in comments if number < first and len(cells) == width > 1]
    header_line, header = _header_among(titles, width, step_key) or (first - 1, None)
    if header and len(header) == 1 and "," in header[0] and _has_step(header[0].split(","), step_key):
        return 0, None  # its rows, such as `1,` and `2,5`, only look like decimal commas
    body = [cells for number, cells in rows if number > header_line]
    regular = [cells for cells in body if _fits(cells, header, width, separator)]
    filled = [cell for cells in regular for cell in cells if cell]
    numbers = sum(map(_is_numeric, filled))
    if header is None:
        width = max((place for cells in regular for place, cell in enumerate(cells, 1) if cell), default=0)
        is_table = len(regular) * 10 >= len(rows) * 8 and numbers * 10 >= len(filled) * 8
    else:
        is_table = len(regular) * 2 >= len(body) and (
            _has_step(header, step_key) or numbers * 2 >= len(filled)
        )
    if not is_table or not regular:
        return 0, None
    # Decimal commas split the rows of a semicolon table too, but not its header.
    score = numbers if header and len(header) == width else numbers / 4
    return score, Layout(separator, header, width, header_line, decimal_mark_of(filled))


def _header_among(titles: list[_Row], width: int, step_key: str | None) -> _Row | None:
    """The last row of words above the data, or the last with a step: a row of units may follow it."""
    worded = [(number, cells) for number, cells in titles if is_header(cells) and not _is_aside(cells)]
    named = [(number, cells) for number, cells in worded if _has_step(cells, step_key)]
    fitting = [(number, cells) for number, cells in named or worded if abs(len(cells) - width) <= 1]
    return (fitting or named)[-1] if fitting or named else None


def _is_aside(cells: list[str]) -> bool:
    """A title in the first cell of a padded row, or a row of units."""
    is_title = len(cells) > 1 and not any(cells[1:]) and not is_step_name(cells[0])
    return is_title or sum(bool(re.fullmatch(r"-|\(.*\)|\[.*\]", cell)) for cell in cells) * 2 >= len(cells)


def _has_step(header: list[str], step_key: str | None) -> bool:
    return any(is_step_name(cell) or cell == step_key for cell in header)


def _fits(cells: list[str], header: list[str] | None, width: int, separator: str) -> bool:
    if not any(map(_is_numeric, cells)):
        return False
    # Words split at spaces look like a table far too easily.
    if header is None or separator == " " or len(header) == 1:
        return len(cells) == (len(header) if header else width)
    return 1 < len(cells) <= len(header) + 1


def _rows(numbered: list[_Line], separator: str) -> list[_Row]:
    """Each row with the number of its first line; a quoted cell may span lines."""
    lines = (line.strip() if separator == " " else line for _, line in numbered)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = [], 0
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            rows.append((numbered[start][0], stripped))
        start = reader.line_num
    return rows


def is_header(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return bool(filled) and sum(map(_is_numeric, filled)) * 4 < len(filled)


def _is_numeric(cell: str) -> bool:
    if number_of(cell) is not None:
        return True
    return local_number(cell, ",") is not None or local_number(cell, ".") is not None


def decimal_mark_of(cells: Iterable[str]) -> DecimalMark | None:
    """The mark under which more cells are numbers; `1,234` is one under both, and so has no vote."""
    marked = [cell for cell in cells if "," in cell or "." in cell]
    lead = sum((local_number(cell, ",") is None) - (local_number(cell, ".") is None) for cell in marked)
    return "." if lead > 0 else "," if lead < 0 else None


def local_number(cell: str, mark: DecimalMark) -> float | None:
    """The number in `1.234,5` or `1 234,5` if the decimal mark is a comma, or in `1,234.5` if a point."""
    text = cell.strip().removesuffix("%").rstrip()
    if not _DIGITS.fullmatch(text):
        return None
    other = "." if mark == "," else ","
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}' \N{{NO-BREAK SPACE}}\N{{NARROW NO-BREAK SPACE}}]\d{{3}})+"
    if not re.fullmatch(rf"\D?(?:{grouped}|\d+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?", text):
        return None
    return number_of(text.translate(_GROUP_SPACES).replace(other, "").replace(mark, "."))
