"""Jupyter notebooks: the Trainer's table, or else whatever a cell has printed."""

from contextlib import suppress
from dataclasses import replace
from html.parser import HTMLParser
from typing import Any

from stepwatch.logs.formats.base import cleaned, with_plain_line_ends
from stepwatch.logs.formats.console import ConsoleReader
from stepwatch.logs.model import NotALog
from stepwatch.logs.records import Records
from stepwatch.logs.sink import Sink
from stepwatch.logs.steps import is_step_name


def is_notebook(document: Any) -> bool:
    return isinstance(document, dict) and "nbformat" in document and isinstance(document.get("cells"), list)


def read_notebook(document: dict[str, Any], sink: Sink) -> None:
    """Each cell that trained is a run, since the next may well train another model."""
    for number, cell in enumerate(document["cells"], 1):
        outputs = cell.get("outputs") if isinstance(cell, dict) else None
        outputs = [each for each in outputs if isinstance(each, dict)] if isinstance(outputs, list) else []
        found = Sink(sink.stem, replace(sink.options, discovered=False), sink.facts)
        _read_tables(outputs, found)
        if not found.has_rows:
            # As strictly as a file in a folder, since most cells print something else.
            found = Sink(sink.stem, replace(sink.options, discovered=True), sink.facts)
            with suppress(NotALog):
                _read_printed(outputs, found)
        run = f"{sink.stem} (cell {number})" if sink.has_rows else ""
        for entry in found.take():
            sink.add(entry.row.step, dict(entry.row.metrics), entry.row.time, run)
    if not sink.has_rows:
        raise NotALog("it is a notebook whose saved outputs hold no Trainer table and no printed log")


def _read_tables(outputs: list[dict[str, Any]], sink: Sink) -> None:
    parser = _Tables()
    for output in outputs:
        if isinstance(data := output.get("data"), dict):
            parser.feed(_text_of(data.get("text/html")).replace("<![", ""))  # a bad one makes it raise
    for header, *rows in filter(None, parser.tables):
        if header and is_step_name(header[0]):
            records = Records(sink)
            for cells in rows:
                records.add(
                    {name: cell for name, cell in zip(header, cells, strict=False) if cell != "No log"}
                )
            records.flush()


def _read_printed(outputs: list[dict[str, Any]], sink: Sink) -> None:
    reader = ConsoleReader(sink)
    for stream in ("stdout", "stderr"):  # each may be cut in mid-line by the other
        text = "".join(_text_of(each.get("text")) for each in outputs if each.get("name") == stream)
        for line in cleaned(with_plain_line_ends(text)).split("\n"):
            reader.read(line)
    reader.close()


def _text_of(value: object) -> str:
    return "".join(map(str, value)) if isinstance(value, list) else value if isinstance(value, str) else ""


class _Tables(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.tables: list[list[list[str]]] = []
        self._cells: list[str] = []
        self._is_in_cell = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "table":
            self.tables.append([])
        elif tag == "tr" and self.tables:
            self._cells = []
            self.tables[-1].append(self._cells)
        elif tag in ("td", "th"):
            self._cells.append("")
            self._is_in_cell = True

    def handle_endtag(self, tag: str) -> None:
        self._is_in_cell &= tag not in ("td", "th")

    def handle_data(self, data: str) -> None:
        if self._is_in_cell and self._cells:
            self._cells[-1] += data.strip()
