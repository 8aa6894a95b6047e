"""Which attempt a message belongs to, and what its ranks' reports add up to."""

from typing import NamedTuple

from stepwatch_server.ingest import status
from stepwatch_server.ingest.live import LiveRun
from stepwatch_server.store import ranks, runs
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


def resume_if_outliving(
    tx: Transaction, run: Run, live: LiveRun, attempt: Attempt, logged_at: float, now: float
) -> None:
    """Make an earlier attempt the newest again if it is still training after the newest has gone.

    Otherwise an evaluation, or a second launch by mistake, would leave the real job unwatched. It takes new
    points, since a hung process sends heartbeats too, and a dead one's spool holds only old points.
    """
    newest = live.attempts[-1]
    if attempt == newest or run.status == "running" or logged_at <= max(run.last_seen, newest.started):
        return
    if not ranks.any_enrolled(tx, run, attempt):
        return
    runs.move_attempt(tx, attempt, started=logged_at)
    live.attempts = runs.attempts_of(tx, run)
    live.invalidate_others(tx, run)
    tx.announce("timeline", run.id)
    status.restart(tx, run, now, "an earlier launch is still training", sends_heartbeats=True)


def enrol(tx: Transaction, run: Run, live: LiveRun, attempt: Attempt, rank: int) -> None:
    """Note a rank that sends heartbeats, and is therefore expected to say how it ends."""
    if (attempt.pk, rank) not in live.enrolled:
        ranks.enrol(tx, run, attempt, rank)
        live.enrolled.add((attempt.pk, rank))


def status_after(tx: Transaction, run: Run, live: LiveRun, sender: Sender, reported: Status) -> Status:
    """The run's status, given this sender's report of its own."""
    if sender.launch is None:
        return reported
    newest = live.attempts[-1]
    # The ranks of one launch report in any order, and the worst ending stands.
    if sender.launch != newest.launch or run.status == "failed":
        return run.status
    if reported not in ("finished", "stopped"):
        return reported
    endings = ranks.end(tx, run, newest, sender.rank, reported)
    if "stopped" in (reported, run.status, *endings):
        reported = "stopped"
    if run.has_ended or (endings and None not in endings):
        return reported
    # A launcher stops the other ranks when one is killed. The run waits for that one, and so turns lost.
    awaits_a_rank = reported == "stopped" and None in endings
    lower_rank_logs = any(key.attempt_pk == newest.pk and key.rank < sender.rank for key in live.series)
    return run.status if awaits_a_rank or lower_rank_logs else reported
