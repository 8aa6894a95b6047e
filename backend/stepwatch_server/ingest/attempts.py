"""Which attempt a message belongs to, and whether it speaks for the run."""

from typing import NamedTuple

from stepwatch_server.ingest import status
from stepwatch_server.ingest.live import LiveRun
from stepwatch_server.store import runs
from stepwatch_server.store.runs import Attempt, Run, Status
from stepwatch_server.store.transaction import Transaction

_NO_LAUNCH = ""


class Sender(NamedTuple):
    launch: str | None = None
    launch_time: float | None = None
    rank: int = 0


def attempt_of(tx: Transaction, run: Run, live: LiveRun, sender: Sender, now: float) -> Attempt:
    """The sender's attempt, begun if its launch key is new. With no key, the newest attempt."""
    if sender.launch is None and live.attempts:
        return live.attempts[-1]
    launch = sender.launch or _NO_LAUNCH
    for attempt in live.attempts:
        if attempt.launch == launch:
            return attempt

    started = sender.launch_time
    if started is None:
        started = max([now, *(attempt.started for attempt in live.attempts)])
    runs.add_attempt(tx, run, launch, started)
    live.attempts = runs.attempts_of(tx, run)
    live.invalidate_others(tx, run)
    tx.announce("timeline", run.id)
    # A run that crashed before it logged anything has ended, though it had no attempt.
    follows_another = len(live.attempts) > 1 or (run.has_ended and sender.launch is not None)
    if follows_another and live.attempts[-1].launch == launch:
        status.restart(tx, run, now)
    return next(attempt for attempt in live.attempts if attempt.launch == launch)


def speaks_for_run(run: Run, live: LiveRun, sender: Sender, reported: Status) -> bool:
    """Whether a status reported by this sender becomes the run's."""
    if sender.launch is None:
        return True
    newest = live.attempts[-1]
    if sender.launch != newest.launch:
        return False
    # The ranks of one launch report in any order, and the worst ending stands.
    if run.status == "failed" or (run.status, reported) == ("stopped", "finished"):
        return False
    # A launcher stops the other ranks when one is killed. If that was the lowest, its silence must page.
    if reported in ("finished", "stopped") and sender.rank > 0 and not run.has_ended:
        return not any(key.attempt_pk == newest.pk and key.rank < sender.rank for key in live.series)
    return True
