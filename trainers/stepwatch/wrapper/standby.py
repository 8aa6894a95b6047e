"""A small process beside the program, which does two things that the wrapper cannot do for itself.

It shows whether a signal was for the wrapper alone. Ctrl-C, `kill -- -PGID` and Slurm signal every process,
and a program that got a signal twice might abandon the checkpoint that the first one began.

And once the wrapper has gone, even by SIGKILL, it carries the output of whatever is still running.
"""

import os
import signal
import socket
from collections.abc import Collection

from stepwatch.wrapper.channels import Outlet, ready

_ANSWER_SECONDS = 1.0


class Standby:
    def __init__(self, channels: list[Outlet], signals: Collection[int]) -> None:
        """Forks, and so must come before any thread."""
        self._line, other_end = socket.socketpair()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        if os.fork() == 0:
            try:
                self._line.close()
                for descriptor in (0, *(channel.program_end for channel in channels)):
                    os.close(descriptor)
                _answer(other_end)
                _carry(channels)
            finally:
                os._exit(0)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        other_end.close()
        self._line.settimeout(_ANSWER_SECONDS)

    def also_got(self, number: int) -> bool:
        try:
            self._line.send(bytes([number]))
            return self._line.recv(1) == b"y"
        except OSError:
            return False


def _answer(line: socket.socket) -> None:
    while asked := line.recv(1):
        if is_pending := asked[0] in signal.sigpending():
            signal.sigwait(asked)
        line.send(b"y" if is_pending else b"n")


def _carry(channels: list[Outlet]) -> None:
    while channels:
        for channel in ready(channels, None):
            if not ((data := channel.read()) and channel.write(data)):
                channels.remove(channel)
                os.close(channel.source)
