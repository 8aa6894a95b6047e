"""Signs of life. A process that shows one is watched, whatever is stored about its run or its attempt."""

from typing import Any

from stepwatch_server.ingest import attempts, editing, pace, status
from stepwatch_server.ingest.appending import Appended
from stepwatch_server.ingest.attempts import Sender
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store import presence, runs
from stepwatch_server.store.presence import Presence
from stepwatch_server.store.ranks import Rank
from stepwatch_server.store.runs import Attempt


def presence_of(locked: LockedRun, attempt: Attempt) -> Presence | None:
    """None for an earlier attempt that is long gone, as far as is known."""
    if attempt is locked.newest:
        return presence.newest(locked.run)
    return presence.earlier(locked.run).get(attempt.pk)


def note_heartbeat(locked: LockedRun, attempt: Attempt, sender: Sender) -> None:
    tx, run, now = locked.tx, locked.run, locked.now
    if attempt.ending or (run.has_ended and sender.launch is None):
        return
    enrolled = locked.live.ranks[attempt.pk]
    if not enrolled and sender.clock_offset is None and sender.launch_time is not None:
        _estimate_clock(locked, attempt, sender.launch_time)
    if sender.rank not in enrolled:
        # From now on this rank is expected to say how it ends.
        locked.save_rank(attempt, sender.rank, Rank(sender.launch_time))
    job = presence_of(locked, attempt) or _reappearing(locked, attempt)
    _take_as_alive(locked, attempt, job)
    presence.change(tx, run, job, last_seen=now, sends_heartbeats=True)


def note_points(
    locked: LockedRun, attempt: Attempt, sender: Sender, added: Appended, is_history: bool, lost_after: float
) -> dict[str, Any] | None:
    """Gives the run's columns that the batch moves, for the caller to write with its counters.

    None for the old points of an earlier attempt, which are no sign of life.
    """
    run, now = locked.run, locked.now
    logged_at = now if added.last_time is None else _on_server_clock(locked, attempt, sender, added.last_time)
    if attempt is not locked.newest and not _outlives(locked, attempt, logged_at, is_history):
        return None
    if attempt is not locked.newest and _may_take_over(locked, attempt, logged_at, lost_after):
        attempts.promote(locked, attempt, "an earlier launch is still training")
    job = presence_of(locked, attempt) or _reappearing(locked, attempt)

    values: dict[str, Any] = {}
    if (step := added.training_step) is not None:
        # Only an attempt's first steps, which have no pace yet, can take the run's step back.
        rewinds = added.supersedes and pace.of_run(job).step is None
        values["step"] = step if job.step is None or rewinds else max(job.step, step)
    # A dead trainer's spool, synced later, holds only what was logged before it went silent.
    if job.status == "lost" and logged_at < job.last_seen + lost_after / 2:
        return presence.columns(run, job, **values)
    was_overruled = sender.launch is not None and not attempt.ending and logged_at > (run.ended or 0)
    if not job.has_ended or was_overruled:
        _take_as_alive(locked, attempt, job)
    if step is not None:
        values["pace"] = pace.advanced(job, step, now)
    # With no heartbeats, only a silence can show a hang, and samples of the machine must not break it.
    if step is not None or job.sends_heartbeats:
        values["last_seen"] = now
    return presence.columns(run, job, **values)


def _take_as_alive(locked: LockedRun, attempt: Attempt, job: Presence) -> None:
    tx, run = locked.tx, locked.run
    if run.source in runs.QUIET_SOURCES and run.source != attempt.source and locked.live.ranks[attempt.pk]:
        status.take_back_source(tx, run, attempt.source or "rest", locked.now)
    status.heard_from(tx, run, job, locked.now)


def _reappearing(locked: LockedRun, attempt: Attempt) -> Presence:
    sends_heartbeats = bool(locked.live.ranks[attempt.pk])
    return Presence(
        "running", locked.now, sends_heartbeats, pace=pace.starting(locked.now), earlier_pk=attempt.pk
    )


def _estimate_clock(locked: LockedRun, attempt: Attempt, launch_time: float) -> None:
    """A first heartbeat comes as a launch begins, and so tells the time of a trainer that does not.

    If the server was out of reach until now, the estimate is too large, and the trainer's points lower it.
    """
    locked.change_attempt(attempt, clock_offset=locked.now - launch_time)
    if attempt.pk > locked.newest.pk and attempt.pk not in locked.live.lowest_rank:
        attempts.promote(locked, attempt)
        editing.apply_deferred(locked, attempt)


def _on_server_clock(locked: LockedRun, attempt: Attempt, sender: Sender, logged_at: float) -> float:
    if attempt.clock_offset is not None and locked.now - logged_at < attempt.clock_offset - 1:
        locked.change_attempt(attempt, clock_offset=locked.now - logged_at)
    return sender.on_server_clock(logged_at, attempt.clock_offset)


def _outlives(locked: LockedRun, attempt: Attempt, logged_at: float, is_history: bool) -> bool:
    """Whether an earlier attempt logged these points after the newest had begun."""
    # Rows without times are timed on arrival, which says nothing of a log that is read, or of an old spool.
    is_process = locked.live.ranks[attempt.pk] or (attempt.pk < locked.newest.pk and not is_history)
    return bool(is_process) and not attempt.ending and logged_at > locked.newest.started


def _may_take_over(locked: LockedRun, attempt: Attempt, logged_at: float, lost_after: float) -> bool:
    """It takes new points, since a hung process sends heartbeats too."""
    run = locked.run
    has_gone = run.status != "running" or (
        not run.sends_heartbeats and locked.now - run.last_seen > lost_after
    )
    return has_gone and bool(locked.live.ranks[attempt.pk]) and logged_at > run.last_seen
