"""What a program's exit code means, in the light of the signals that came before it."""

import signal
import time
from collections.abc import Mapping

from stepwatch.client.exits import INTERRUPTED, Ending

_STOPPING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SHUTDOWN_SECONDS = 900  # a program that outlives a signal by more has carried on


def judge_exit(code: int, signalled: Mapping[int, float], told: Ending | None, error: str | None) -> Ending:
    """`told` is the word of a client inside, or our own stop request; `error` is from the output."""
    # A launcher ends the other ranks with SIGTERM when one is killed, so that signal alone excuses nothing.
    if told and told.status != "finished" and (code == 0 or told.cause != "signal"):
        return told
    for number in _STOPPING_SIGNALS:
        if number in stopping_signals(signalled) or code in (-number, 128 + number):
            return (
                INTERRUPTED
                if number == signal.SIGINT
                else Ending("stopped", f"Received {number.name}", "signal")
            )
    if code == 0:
        return Ending("finished")
    how = f"Exited with code {code}" if code > 0 else f"Killed by {_name_of(-code)}"
    return Ending("failed", f"{how}: {error}" if error else how)


def stopping_signals(signalled: Mapping[int, float]) -> list[int]:
    """Those that a program may still be shutting down for."""
    since = time.monotonic() - _SHUTDOWN_SECONDS
    return [number for number in _STOPPING_SIGNALS if signalled.get(number, since) > since]


def _name_of(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
