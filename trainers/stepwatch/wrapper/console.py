"""A program's output as numbered lines, for the run's console."""

import threading
import time
from collections.abc import Callable

from stepwatch.media import Lines

_SEND_SECONDS = 1.0
_BURST_BYTES = 4 << 20
_BYTES_PER_SECOND = 100 << 10  # once the burst is spent
_LONGEST_LINE_BYTES = 1 << 16


class Console:
    """`add` is quick, for the thread that carries the output. Another one may call `send`."""

    def __init__(self, log: Callable[[Lines], None]) -> None:
        self._log = log
        self._streams = {1: _Stream("stdout"), 2: _Stream("stderr")}
        self._next_send = 0.0

    def add(self, stream: int, data: bytes) -> None:
        self._streams[stream].add(data)

    def send(self, is_last: bool) -> None:
        if is_last or time.monotonic() >= self._next_send:
            self._next_send = time.monotonic() + _SEND_SECONDS
            for lines in filter(None, (stream.take() for stream in self._streams.values())):
                self._log(lines)


class _Stream:
    """A line that is unfinished, such as a progress bar, is given again under its number.

    Of a flood it keeps the latest lines, since a traceback comes last.
    """

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._unsent = bytearray()
        self._is_news = False
        self._first = 0  # the number of the first line in `_unsent`
        self._left_out = 0
        self._allowance = float(_BURST_BYTES)
        self._taken_at = time.monotonic()

    def add(self, data: bytes) -> None:
        with self._lock:
            self._unsent += data
            self._is_news = True
            if len(self._unsent) > 2 * _BURST_BYTES:
                self._keep_last(_BURST_BYTES)

    def take(self) -> Lines | None:
        """What is new since the last call."""
        with self._lock:
            if not self._is_news:
                return None
            now = time.monotonic()
            self._allowance = min(self._allowance + (now - self._taken_at) * _BYTES_PER_SECOND, _BURST_BYTES)
            self._keep_last(max(int(self._allowance), _LONGEST_LINE_BYTES))
            data, first, left_out = bytes(self._unsent), self._first, self._left_out
            finished = data.rfind(b"\n") + 1
            del self._unsent[:finished]
            self._allowance = max(self._allowance - finished, 0)
            self._first += data.count(b"\n")
            self._is_news, self._left_out, self._taken_at = False, 0, now
        lines = data.decode(errors="replace").removesuffix("\n").split("\n")
        note = [f"[stepwatch: {left_out:,} lines came too fast, and are left out]"] if left_out else []
        return Lines([*note, *lines], first - len(note), self._stream, time.time())

    def _keep_last(self, size: int) -> None:
        unsent = self._unsent
        start = unsent.rfind(b"\n") + 1
        start_shown = unsent.rfind(b"\r", start, len(unsent.rstrip(b"\r"))) + 1
        del unsent[start : max(start, start_shown)]  # a progress bar's earlier states
        del unsent[start + _LONGEST_LINE_BYTES :]
        if len(unsent) > size:
            # From a line's start, since the rest of a secret that was cut would not be recognised.
            cut = unsent.find(b"\n", len(unsent) - size - 1) + 1
            lines = unsent.count(b"\n", 0, cut)
            self._first += lines
            self._left_out += lines
            del unsent[:cut]
