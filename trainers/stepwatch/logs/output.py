"""Reads metrics from a program's output as it streams."""

from stepwatch.logs.model import LogError
from stepwatch.logs.parsing import Parser
from stepwatch.logs.sink import Facts, Options, Sink
from stepwatch.wire import Row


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
        return [entry.row for entry in self._sink.take() if not entry.rank]
