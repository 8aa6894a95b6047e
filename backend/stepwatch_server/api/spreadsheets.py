"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

from stepwatch_server.detect.context import as_number

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def inert(text: str) -> str:
    """The quote keeps a spreadsheet from running a text as a formula."""
    is_number = text == "-Infinity" or as_number(text) is not None
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) and not is_number else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
