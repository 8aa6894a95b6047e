"""Every process that a program has started. Launchers give workers their own sessions, and orphan them."""

import contextlib
import signal
import time

import psutil

_DEATH_SECONDS = 10.0


class Family:
    def __init__(self) -> None:
        self._members: set[psutil.Process] = set()

    def add(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            self._members.add(psutil.Process(pid))

    def look(self) -> None:
        """Call it now and then: once its parent has died, nothing ties a process to the program."""
        found: set[psutil.Process] = set()
        for member in sorted(self._members, key=lambda member: member.pid):  # parents first, as a rule
            with contextlib.suppress(psutil.Error):
                if member not in found and member.is_running():
                    found |= {member, *member.children(recursive=True)}
        self._members = found

    def send(self, number: int) -> None:
        self.look()
        for member in self._members:
            with contextlib.suppress(psutil.Error):
                member.send_signal(number)

    def end(self) -> None:
        """Returns once they have let go of their GPUs and ports. An orphan may stay a zombie."""
        self.send(signal.SIGKILL)
        deadline = time.monotonic() + _DEATH_SECONDS
        for member in self._members:
            with contextlib.suppress(psutil.Error):
                while (
                    member.is_running()
                    and member.status() != psutil.STATUS_ZOMBIE
                    and time.monotonic() < deadline
                ):
                    time.sleep(0.02)
