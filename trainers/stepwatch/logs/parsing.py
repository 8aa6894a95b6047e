"""From a file's bytes to its reader: the encoding, the lines and the format are all told from the content."""

import codecs
import json
import re
from dataclasses import replace
from typing import Protocol

from stepwatch.logs.formats import tfrecord, wandb_blocks
from stepwatch.logs.formats.base import LineReader, cleaned, with_plain_line_ends
from stepwatch.logs.formats.console import ConsoleReader
from stepwatch.logs.formats.json_logs import (
    JsonDocumentReader,
    JsonLinesReader,
    is_json_document,
    is_json_lines,
)
from stepwatch.logs.formats.table_layout import find_layout
from stepwatch.logs.formats.tables import TableReader
from stepwatch.logs.model import NotALog
from stepwatch.logs.sink import Facts, Sink

FORMATS = ("jsonl", "json", "csv", "csv-decimal-comma", "tensorboard", "console", "wandb")

_SNIFFED_BYTES = 512
_SNIFFED_LINES = 200
_SNIFFED_LENGTH = 1 << 22
_MAX_LINE_LENGTH = 1 << 28
_OTHER_KINDS = {
    b"PK\x03\x04": "a ZIP archive, a checkpoint or a workbook; unpack it, or save the sheet as CSV",
    b"PAR1": "Parquet; save it as CSV or JSON Lines",
    b"SQLite format": "an SQLite database",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it through `zstdcat` and read -",
    b"\xfd7zXZ": "compressed with xz; pipe it through `xzcat` and read -",
    b"BZh9": "compressed with bzip2; pipe it through `bzcat` and read -",
}


class _ByteReader(Protocol):
    def feed(self, data: bytes) -> None: ...
    def pause(self) -> None: ...
    def close(self) -> None: ...


class Parser:
    """Feed it a file's bytes in pieces of any size; the rows appear in the sink."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._head = b""
        self._reader: _ByteReader | None = None

    @property
    def can_go_on(self) -> bool:
        """Whether appended bytes can simply be fed. If not, a file that has changed must be read anew."""
        return self._reader.can_go_on if isinstance(self._reader, _TextReader) else self._reader is not None

    def feed(self, data: bytes) -> None:
        if self._reader:
            self._reader.feed(data)
        else:
            self._head += data
            if len(self._head) >= _SNIFFED_BYTES:
                self._started()

    def pause(self) -> None:
        """The file ends here for now. A half-written line or record waits for its rest."""
        self._started().pause()

    def close(self) -> None:
        is_empty = self._reader is None and not self._head.strip()
        self._started().close()
        if is_empty:
            raise NotALog("it is empty")

    def _started(self) -> _ByteReader:
        if self._reader is None:
            self._reader = self._reader_for(self._head[:_SNIFFED_BYTES])
            self._reader.feed(self._head)
        return self._reader

    def _reader_for(self, head: bytes) -> _ByteReader:
        wanted = self._sink.options.format
        is_framed = tfrecord.payload_size(head[: tfrecord.HEADER_SIZE]) is not None
        if wanted == "tensorboard" or (wanted is None and (is_framed or b"brain.Event:" in head[:64])):
            from stepwatch.logs.formats.events import EventReader  # protobuf is slow to import

            return EventReader(self._sink)
        if wanted == "wandb" or (wanted is None and head.startswith(wandb_blocks.MAGIC)):
            from stepwatch.logs.formats.wandb import WandbReader

            return WandbReader(self._sink)
        for magic, kind in _OTHER_KINDS.items():
            if head.startswith(magic):
                raise NotALog(f"it is {kind}")
        # A log that was truncated under its writer starts with a hole of zeros.
        return _TextReader(self._sink, json.detect_encoding(head.replace(b"\0" * 4, b"")))


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 most often come from a Western Windows."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("stepwatch.windows", _as_windows_text)


class _TextReader:
    """Splits text into clean lines, and holds back the first of them until they tell the format."""

    def __init__(self, sink: Sink, encoding: str) -> None:
        self._saw_enough = False
        self._sink = sink
        errors = "stepwatch.windows" if encoding.startswith("utf-8") else "replace"
        self._decoder = codecs.getincrementaldecoder(encoding)(errors)
        self._after_return = False
        self._unfinished: list[str] = []
        self._unfinished_length = 0
        self._first_lines: list[str] = []
        self._reader: LineReader | None = None

    @property
    def can_go_on(self) -> bool:
        """Not after a guess from a file's first few lines: more of them may tell otherwise."""
        if self._reader is None or isinstance(self._reader, JsonDocumentReader):
            return False
        return (self._sink.has_rows or self._saw_enough) and not self._reader.chose_early

    def feed(self, data: bytes) -> None:
        if not (text := self._decoder.decode(data)):
            return
        if self._after_return:
            text = text.removeprefix("\n")
        self._after_return = text.endswith("\r")
        ended, newline, rest = with_plain_line_ends(text).rpartition("\n")
        if newline:
            self._read(cleaned("".join([*self._unfinished, ended])).split("\n"))
            self._unfinished, self._unfinished_length = [], 0
        self._unfinished.append(rest)
        self._unfinished_length += len(rest)
        if self._unfinished_length > _MAX_LINE_LENGTH:
            raise NotALog("it has a line of over 256 MiB")

    def pause(self) -> None:
        last = cleaned("".join(self._unfinished))
        reader = self._chosen(last)
        if isinstance(reader, JsonDocumentReader):
            self.close()
            return
        # A JSON object shows by itself that it is whole, line end or not.
        if isinstance(reader, JsonLinesReader) and last.rstrip().endswith("}") and is_json_lines([last]):
            self._unfinished, self._unfinished_length = [], 0
            self._read([last])
            self._sink.line -= 1
        reader.pause()

    def close(self) -> None:
        last = cleaned("".join(self._unfinished) + self._decoder.decode(b"", final=True))
        reader = self._chosen(last)
        if last.strip():
            self._sink.line += 1
            self._sink.last_lines.append(last)
            reader.read_last(last)
        reader.close()

    def _read(self, lines: list[str]) -> None:
        if self._reader is None:
            self._first_lines += lines
            first = self._first_lines
            if sum(map(bool, first)) >= _SNIFFED_LINES or sum(map(len, first)) >= _SNIFFED_LENGTH:
                self._saw_enough = True
                self._chosen()
            return
        sink, read = self._sink, self._reader.read
        sink.last_lines.extend(lines)
        for line in lines:
            sink.line += 1
            read(line)

    def _chosen(self, last: str = "") -> LineReader:
        if self._reader is None:
            lines, self._first_lines = self._first_lines, []
            self._reader = _reader_for([*lines, last], self._sink)
            self._read(lines)
        return self._reader


def _reader_for(lines: list[str], sink: Sink) -> LineReader:
    wanted = sink.options.format
    if wanted == "jsonl" or (wanted is None and is_json_lines(lines)):
        return JsonLinesReader(sink)
    trial = None if wanted else _tried_as_console(lines, sink)
    if wanted == "json" or (wanted is None and is_json_document(lines) and not trial):
        # Objects that a long traceback follows are still one to a line.
        is_lines = wanted is None and all(is_json_lines([line]) for line in lines[:2])
        return JsonLinesReader(sink) if is_lines else JsonDocumentReader(sink)
    if wanted == "console" or (trial and trial.knows_dialect):
        return ConsoleReader(sink)
    layout = find_layout(lines, sink.options.step_key, is_asked_for=wanted is not None)
    if layout and wanted:
        layout = replace(layout, decimal_mark="," if wanted == "csv-decimal-comma" else ".")
    # Printed lines can line up under a banner as if it were their header.
    if layout and not (trial and (layout.header is None or layout.separator in " |")):
        return TableReader(sink, layout)
    if wanted:
        raise NotALog("it holds no table: there is no header with rows of numbers below it")
    # A job may print thousands of lines before its first metric.
    return ConsoleReader(sink)


def _tried_as_console(lines: list[str], sink: Sink) -> ConsoleReader | None:
    """None unless there is console output, and not just in the cells of a table or in a JSON document."""
    reader = ConsoleReader(Sink(sink.stem, replace(sink.options, step_key=None), Facts()))
    for line in lines[:_SNIFFED_LINES]:
        if not re.search(r'(?:^|[,;\t]) ?"\{|^\s*\[?\{"|^\s+"', line):
            reader.read(line)
    reader.close()
    return reader if reader.is_sure else None
