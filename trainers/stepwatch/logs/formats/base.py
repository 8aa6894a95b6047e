"""What the readers of text formats have in common."""

import re
from abc import ABC, abstractmethod

from stepwatch.logs.records import Records
from stepwatch.logs.sink import Sink

_SPREADSHEET_ERROR = re.compile(r"\s*#(N/A|[A-Z/0]+[!?])")
_ESCAPE_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\))|[\0\ufeff]")


class LineReader(ABC):
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.records = Records(sink)

    @property
    def chose_early(self) -> bool:
        """Whether the step key was chosen from fewer records than it should be."""
        return self.records.chose_early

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


def cleaned(text: str) -> str:
    return _ESCAPE_CODES.sub("", text) if "\x1b" in text or "\0" in text or "\ufeff" in text else text


def with_plain_line_ends(text: str) -> str:
    """A bare carriage return ends a line too: progress bars, and old Macs."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_comment(line: str) -> bool:
    """A comment, or the code fence that comes along with text copied from a chat."""
    return line.lstrip().startswith(("#", "//", "```")) and not _SPREADSHEET_ERROR.match(line)
