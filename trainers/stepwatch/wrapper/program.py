"""Running a program so that it cannot tell: its input, output and signals are what they would have been."""

import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from stepwatch.wrapper.channels import open_channels, ready
from stepwatch.wrapper.standby import Standby

_PASSED_ON = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
)
_POLL_SECONDS = 0.05
_SPREAD_SECONDS = 0.1  # a scheduler signals a job's processes one by one
_LEFTOVER_READS = 64  # after its end: more than a pipe holds, but no wait for children that keep writing


class Program:
    """Make it before any thread starts. Once it has ended, it may be started again."""

    def __init__(self, command: Sequence[str]) -> None:
        self.command = command
        self.signalled: dict[int, float] = {}  # when each signal last came, by the monotonic clock
        self._channels = open_channels()
        self._standby = Standby(self._channels, _PASSED_ON)
        self._ignored = [number for number in _PASSED_ON if signal.getsignal(number) is signal.SIG_IGN]
        self._unpassed: deque[tuple[int, float]] = deque()

    def start(self, variables: Mapping[str, str]) -> None:
        """Raises OSError if it cannot be run."""
        for number in _PASSED_ON:
            if number not in self._ignored:  # as under nohup, which the program then inherits
                signal.signal(number, self._on_signal)
        self._process = subprocess.Popen(
            self.command,
            env={"PYTHONUNBUFFERED": "1", **os.environ, **variables},
            stdout=self._channels[0].program_end,
            stderr=self._channels[-1].program_end,
            close_fds=False,  # MPI and shells hand some down
        )
        signal.signal(signal.SIGWINCH, self._on_resize)

    def output(self) -> Iterator[tuple[int, bytes]]:
        """Pass on output and signals until it ends. Yields each piece with its stream's number."""
        channels, reads_left = self._channels.copy(), _LEFTOVER_READS
        while reads_left:
            self._pass_on_signals()
            has_ended = self._process.poll() is not None
            reads_left -= has_ended
            readable = ready(channels, 0 if has_ended else _POLL_SECONDS)
            if has_ended and not readable:
                return
            for channel in readable:
                if not (data := channel.read()):
                    channels.remove(channel)
                    continue
                if not channel.write(data):
                    self.send(signal.SIGPIPE)
                yield channel.target, data

    @property
    def exit_code(self) -> int:
        """Negative if a signal killed it."""
        return self._process.wait()

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, number: int) -> None:
        self._process.send_signal(number)

    def _on_signal(self, number: int, _: object) -> None:
        self.signalled[number] = time.monotonic()
        self._unpassed.append((number, time.monotonic()))

    def _pass_on_signals(self) -> None:
        while self._unpassed and time.monotonic() - self._unpassed[0][1] >= _SPREAD_SECONDS:
            number, _ = self._unpassed.popleft()
            if not self._standby.also_got(number):
                self.send(number)

    def _on_resize(self, number: int, _: object) -> None:
        for channel in self._channels:
            channel.resize()
        self.send(number)
