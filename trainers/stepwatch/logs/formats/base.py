"""What the readers of text formats have in common."""

import re
from abc import ABC, abstractmethod

from stepwatch.logs.records import Records
from stepwatch.logs.sink import Sink

_SPREADSHEET_ERROR = re.compile(r"\s*#(N/A|[A-Z/0]+[!?])")


class LineReader(ABC):
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.records = Records(sink)

    @abstractmethod
    def read(self, line: str) -> None:
        """Take the next line, without its line end."""

    def read_last(self, line: str) -> None:
        """Take a last line that has no line end, and so may be cut off."""
        self.read(line)

    def pause(self) -> None:
        """There is no more for now: pass on whatever is complete."""
        self.records.flush()

    def close(self) -> None:
        """There is no more."""
        self.pause()


def is_comment(line: str) -> bool:
    """A comment, or the code fence that comes along with text copied from a chat."""
    return line.lstrip().startswith(("#", "//", "```")) and not _SPREADSHEET_ERROR.match(line)
