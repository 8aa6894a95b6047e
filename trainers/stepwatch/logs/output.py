"""Reads the metrics of a program that is being launched: from its output, or from the logs that it writes."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from stepwatch.logs.discovery import FileGroup, SourceKind, groups_at
from stepwatch.logs.files import Look, looks_at
from stepwatch.logs.ledger import fingerprint
from stepwatch.logs.model import LogError, NotALog
from stepwatch.logs.parsing import Parser
from stepwatch.logs.runs import RunReader
from stepwatch.logs.sink import Facts, Options, Sink
from stepwatch.media import Item
from stepwatch.wire import Row

_OPTIONS = Options(keeps_media=True)


class OutputReader:
    """For one stream, which cannot be read again, and so is taken for console output whatever it holds."""

    def __init__(self) -> None:
        self.facts = Facts()
        self._sink = Sink("output", Options(format="console"), self.facts)
        self._parser: Parser | None = Parser(self._sink)

    def feed(self, data: bytes) -> list[Row]:
        """The rows that these bytes complete. Empty bytes end the stream."""
        try:
            if self._parser and data:
                self._parser.feed(data)
                self._parser.pause()
            elif self._parser:
                self._parser.close()
        except LogError:  # a program may write anything, such as an archive
            self._parser = None
        return [entry.row for entry in self._sink.take()]

    def error(self) -> str | None:
        """The error, if the output so far ends in a traceback, a kill or Slurm's cancel line."""
        failure = self._sink.failure()
        return failure.reason if failure else None


class NewRows:
    """The rows that are written at `path`, a log or a folder that may not exist yet, from now on."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.facts = Facts()
        self._path = Path(path).absolute()
        self._began = time.time()
        self._logs: dict[tuple[SourceKind, Path], _Log] = {}
        for log, group in self._found():
            log.read(group, final=True)

    def read(self, final: bool = False) -> list[Row]:
        rows = []
        for log, group in self._found():
            new = log.read(group, final)
            if new and log.facts:
                self.facts.config.update(log.facts.config)
                self.facts.total_steps = log.facts.total_steps or self.facts.total_steps
            if log.problem and final:
                self.facts.note(group.source, f"{group.source}: {log.problem}")
            rows += new
        return rows

    def take_media(self) -> list[Item]:
        """Those of a log that is read again come again, and the server knows them by their times."""
        items = [item for log in self._logs.values() for item in log.media]
        for log in self._logs.values():
            log.media.clear()
        return items

    def _found(self) -> Iterator[tuple["_Log", FileGroup]]:
        for group in groups_at(self._path, self._path.is_dir()):
            yield self._logs.setdefault((group.kind, group.home), _Log(self._began)), group


class _Log:
    """A log that has to be read again from its start gives only the rows that it did not have before."""

    def __init__(self, began: float) -> None:
        self.media: list[Item] = []
        self._began = began
        self.facts: Facts | None = None
        self.problem: LogError | None = None
        self._reader: RunReader | None = None
        self._looks: list[Look] = []
        self._known: set[str] = set()

    def read(self, group: FileGroup, final: bool) -> list[Row]:
        looks = looks_at(group.paths)
        if looks == self._looks and not (final and self._reader):
            return []
        self._looks, self.problem = looks, None
        reader = self._reader if self._reader and self._reader.extend(group) else RunReader(group, _OPTIONS)
        is_again, self._reader, self.facts = reader is not self._reader, None, reader.facts
        rows: list[Row] = []
        try:
            for entry in (entry for entry in reader.read(final) if not entry.rank):
                if entry.media is None:
                    rows.append(entry.row)
                elif (entry.media.time or 0) >= self._began:
                    self.media.append(entry.media)
            self._reader = None if final else reader
        except LogError as error:
            self.problem = None if group.discovered and isinstance(error, NotALog) else error
        prints = list(map(fingerprint, rows))
        new = [row for row, mark in zip(rows, prints, strict=True) if not (is_again and mark in self._known)]
        if is_again and rows and prints[0] not in self._known:  # it was begun anew
            new, self._known = rows, set()
        self._known.update(prints)
        return new
