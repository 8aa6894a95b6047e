"""The way from a program's output to ours."""

import contextlib
import fcntl
import os
import select
import termios
import tty
from typing import NamedTuple

_CHUNK_BYTES = 1 << 16


class Outlet(NamedTuple):
    """A pipe, or a pseudo-terminal if `target` is a terminal, so that the program keeps its colours."""

    source: int
    program_end: int
    target: int

    @classmethod
    def to(cls, target: int) -> "Outlet":
        channel = cls(*(os.openpty() if os.isatty(target) else os.pipe()), target)
        if os.isatty(target):
            tty.setraw(channel.program_end)  # the real terminal does the translating
            channel.resize()
        return channel

    def resize(self) -> None:
        with contextlib.suppress(OSError):
            fcntl.ioctl(
                self.source, termios.TIOCSWINSZ, fcntl.ioctl(self.target, termios.TIOCGWINSZ, bytes(8))
            )

    def read(self) -> bytes:
        """Empty once every process has closed the other end."""
        try:
            return os.read(self.source, _CHUNK_BYTES)
        except OSError:  # a pseudo-terminal's way to say so
            return b""

    def write(self, data: bytes) -> bool:
        """Returns False if the target's reader has gone. What a full disk will not take is dropped."""
        while data:
            try:
                data = data[os.write(self.target, data) :]
            except BlockingIOError:
                select.select([], [self.target], [])
            except OSError as error:
                return not isinstance(error, BrokenPipeError)
        return True


def open_channels() -> list[Outlet]:
    """For standard output and standard error. Two streams to one place share one, which keeps their order."""
    return [Outlet.to(target) for target in ([1] if os.path.sameopenfile(1, 2) else [1, 2])]


def ready(channels: list[Outlet], timeout: float | None) -> list[Outlet]:
    sources, _, _ = select.select([channel.source for channel in channels], [], [], timeout)
    return [channel for channel in channels if channel.source in sources]
