"""CSV and TSV, from loggers, W&B and TensorBoard exports, and spreadsheets."""

import csv
import re
from collections import Counter
from typing import Any

from stepwatch.logs.formats.base import LineReader, is_comment
from stepwatch.logs.formats.charts import ChartExport
from stepwatch.logs.formats.table_layout import Layout, decimal_mark_of, is_header, local_number, split_row
from stepwatch.logs.model import LogError, NotALog
from stepwatch.logs.records import is_name_key
from stepwatch.logs.sink import Sink, quoted
from stepwatch.logs.steps import is_step_name
from stepwatch.logs.values import number_of, parse_dict, plain_name, step_of, time_of

_MAX_CELL_LINES = 2000
_SUMMARY_WORDS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})


class TableReader(LineReader):
    def __init__(self, sink: Sink, layout: Layout) -> None:
        super().__init__(sink)
        self._layout = layout
        self._mark = layout.decimal_mark
        self._names: list[str] | None = None
        self._chart: ChartExport | None = None
        self._start_time: float | None = None
        self._open_row: list[str] = []  # the lines of a row whose quoted cell has not ended yet
        if layout.header is not None:
            self._set_header(layout.header)

    def read(self, line: str) -> None:
        if not self._open_row and (is_comment(line) or self.sink.line <= self._layout.header_line):
            self._read_monitor_comment(line)
        elif (cells := self._cells_ending_with(line)) is not None:
            self._read_row(cells)

    def read_last(self, line: str) -> None:
        cells = split_row(line, self._layout.separator)
        if not self._open_row and not is_comment(line) and len(cells) < len(self._names or ()):
            self.sink.skip(f"{quoted(line)} is cut off")
        else:
            self.read(line)

    def close(self) -> None:
        self._abandon_open_row()
        super().close()

    def _read_monitor_comment(self, line: str) -> None:
        """Stable-Baselines3's monitor files start with their settings, and have a row per episode."""
        if "t_start" in line and (settings := parse_dict(line[line.find("{") : line.rfind("}") + 1])):
            start = settings.pop("t_start", None)
            self._start_time = time_of(start) if isinstance(start, int | float) else None
            self.sink.facts.config.update(settings)
            self.records.counts_rows = True

    def _cells_ending_with(self, line: str) -> list[str] | None:
        if not self._open_row and '"' not in line:
            return split_row(line, self._layout.separator)
        self._open_row.append(line)
        if '"' in line:
            text = "\n".join(self._open_row)
            try:
                # A cell that is still open swallows a separator put after it.
                *cells, rest = split_row(f"{text}{self._layout.separator}end", self._layout.separator)
            except csv.Error:
                self._abandon_open_row()
                return None
            # A stray quote, closed by one in a later row, would make one row of all those between.
            if rest == "end" and (len(self._open_row) == 1 or self._is_whole_row(text, cells)):
                self._open_row = []
                return cells
            if rest == "end":
                self._abandon_open_row()
        if len(self._open_row) > _MAX_CELL_LINES:
            self._abandon_open_row()
        return None

    def _is_whole_row(self, text: str, cells: list[str]) -> bool:
        return text.count('"') % 2 == 0 and len(cells) == len(self._layout.header or cells)

    def _abandon_open_row(self) -> None:
        """One stray quote must not swallow the rest of the file."""
        lines, self._open_row = self._open_row, []
        self.sink.line -= len(lines)
        for line in lines:
            self.sink.line += 1
            if line.count('"') % 2:
                self.sink.skip(f"a quote in {quoted(line)} is never closed")
            elif not is_comment(line):
                self._read_row(split_row(line, self._layout.separator))

    def _set_header(self, header: list[str]) -> None:
        # A leading ' keeps a spreadsheet from running a name such as =x or -log p.
        names = [re.sub(r"^'(?= *[-=+@\t\r\n])", "", cell.strip()) for cell in header]
        while names and not names[-1]:
            names.pop()
        if sorted(map(plain_name, names)) == ["step", "value", "walltime"]:  # TensorBoard's CSV download
            _, tagged, tag = self.sink.stem.rpartition("-tag-")
            names = [tag if tagged and plain_name(name) == "value" else name for name in names]
        export = re.match(r"step,(time,)?(attempt,)?(rank,)?", ",".join(names))
        leading = export[0].split(",") if export else []
        self.records.origin_keys = [name for name in leading if name in ("attempt", "rank")]
        self.records.twins.update({f"metrics.{name}": name for name in leading if f"metrics.{name}" in names})
        seen: Counter[str] = Counter()
        self._names = []
        for name in ("" if re.fullmatch(r"Unnamed: \d+", name) else name for name in names):  # pandas' index
            seen[name] += 1
            self._names.append(f"{name}.{seen[name]}" if name and seen[name] > 1 else name)
            if self._names[-1] != name and name in leading:
                self.records.twins[self._names[-1]] = name
            elif self._names[-1] != name:
                self.sink.note("twins", f"{quoted(name)} heads several columns; the later ones are numbered")
        self._chart = ChartExport.of(self._names, self.sink)

    def _read_row(self, cells: list[str]) -> None:
        if not any(map(str.strip, cells)):
            return
        if self._names is None:
            self._names = self._names_without_header(cells)
        fields = {
            name: self._value(cell) for name, cell in zip(self._names, cells, strict=False) if cell and name
        }
        is_short = len(cells) < len(self._names)
        if not any(type(value) is not str for value in fields.values()):
            self._read_wordy_row(cells)
        elif cells[0].strip().lower() in _SUMMARY_WORDS and not is_name_key("".join(self._names[:1])):
            self.sink.skip(f"the {quoted(cells[0])} row")
        elif any(map(str.strip, cells[len(self._names) :])) or (is_short and self._layout.separator == " "):
            self.sink.skip(f"{len(cells)} cells under {len(self._names)} column names")
        else:
            if is_short:
                self.sink.note("short", "has fewer cells than the header; the last ones were read as empty")
            self._add(fields)

    def _read_wordy_row(self, cells: list[str]) -> None:
        """A job that starts again may write its header again, perhaps with other columns."""
        known = set(self._names or ())
        stripped = [cell.strip() for cell in cells]
        repeats = sum(bool(cell) and cell in known for cell in stripped)
        if is_header(cells) and (repeats * 2 > len(cells) or (repeats and any(map(is_step_name, stripped)))):
            self._set_header(cells)
        elif not all(re.fullmatch(r"[-:=\s]*", cell) for cell in cells):
            self.sink.skip(f"{quoted(self._layout.separator.join(cells))} holds no numbers")

    def _names_without_header(self, cells: list[str]) -> list[str]:
        """d3rlpy writes epoch, step and value to a file named after the metric."""
        options, width = self.sink.options, self._layout.width
        if options.step_key is not None:
            return [str(place) for place in range(1, width + 1)]
        are_whole = all(step_of(self._value(cell)) is not None for cell in cells[: width - 1])
        if are_whole and width <= 3 and not options.discovered:
            return ["", "step", self.sink.stem][-width:]
        raise NotALog("the table has no header; add one, or give the step's column number with --step-key")

    def _value(self, cell: str) -> Any:
        if "," not in cell and self._mark != "," and (number := number_of(cell)) is not None:
            return number
        if cell.lstrip().startswith("{"):  # RLlib
            return parse_dict(cell) or {}
        if self._mark is None and "," in cell:
            self._settle_mark(cell)
        number = local_number(cell, self._mark or ".")
        number = number_of(cell) if number is None else number
        return cell if number is None else number

    def _settle_mark(self, cell: str) -> None:
        self._mark = decimal_mark_of([cell])
        if self._mark is not None or local_number(cell, ",") is None:
            return
        if self._layout.separator not in ",;":
            raise LogError(
                self.sink.located(
                    f"the comma in {quoted(cell)} may mark thousands or decimals; "
                    "settle it with --format csv or --format csv-decimal-comma"
                )
            )
        self._mark = "," if self._layout.separator == ";" else "."
        meaning, flag = ("decimals", "csv") if self._mark == "," else ("thousands", "csv-decimal-comma")
        self.sink.note(
            "comma", f"took the comma in {quoted(cell)} for {meaning}; if not, use --format {flag}"
        )

    def _add(self, fields: dict[str, Any]) -> None:
        if self._chart:
            self._chart.add(fields)
            return
        if self._start_time is not None and isinstance(fields.get("t"), float):
            fields["timestamp"] = self._start_time + fields["t"]
        self.records.add(fields)
