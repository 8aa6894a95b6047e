"""The end of a program's output, as a person would have seen it."""

import re

_KEPT_BYTES = 1 << 16
_LINES = 50
_ESCAPE_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_OVERWRITTEN = re.compile(rb"(?m)^[^\n]*\r(?=[^\r\n])")  # a progress bar's earlier states


class Tail:
    def __init__(self) -> None:
        self._kept = bytearray()

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > 2 * _KEPT_BYTES:
            kept = _OVERWRITTEN.sub(b"", self._kept)
            # From a line's start, since the rest of a secret that was cut would not be recognised.
            cut = 0 if len(kept) <= _KEPT_BYTES else kept.find(b"\n", -_KEPT_BYTES) + 1 or len(kept)
            self._kept = bytearray(kept[cut:])

    def text(self) -> str:
        shown = _ESCAPE_CODE.sub("", _OVERWRITTEN.sub(b"", self._kept).decode(errors="replace"))
        return "\n".join(shown.rstrip().splitlines()[-_LINES:])
