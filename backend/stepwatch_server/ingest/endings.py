"""What a report of a status means for its attempt, once the reports of all its ranks are added up."""

from stepwatch.wire import StopCause
from stepwatch_server.ingest import life, status
from stepwatch_server.ingest.attempts import NO_LAUNCH, Sender
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.ingest.status import StatusReport
from stepwatch_server.store import presence, runs
from stepwatch_server.store.runs import Attempt, Status

# A launcher answers Ctrl-C with SIGTERM, and not every rank can ask the scheduler. The most telling is last.
_CAUSES: tuple[StopCause | None, ...] = (None, "signal", "preemption", "time_limit", "request", "interrupt")
_SIGTERM_REASON = "Received SIGTERM"  # all that the first clients say of a cause


def take_from_anyone(locked: LockedRun, report: StatusReport) -> None:
    """A status that comes with no launch key. A trainer that has a key and sends heartbeats outranks it."""
    if locked.live.attempts:
        attempt = locked.newest
        if attempt.launch == NO_LAUNCH or not locked.live.ranks[attempt.pk] or not report.is_ending:
            _note_own(locked, attempt, report)
        if report.output:
            runs.set_output(locked.tx, attempt, report.output)
    status.report(locked.tx, locked.run, presence.newest(locked.run), locked.rules, report, locked.now)


def take_from_rank(
    locked: LockedRun, attempt: Attempt, sender: Sender, report: StatusReport, lost_after: float
) -> None:
    tx, run, now = locked.tx, locked.run, locked.now
    if report.output:
        runs.set_output(tx, attempt, report.output)
    if attempt is locked.newest and report.status == "stopped":
        runs.change(tx, run, stop_cause=max(run.stop_cause, _cause(locked, report), key=_CAUSES.index))
    if (outcome := _outcome(locked, attempt, sender, report.status)) is None:
        return
    report = report._replace(status=outcome, stop_cause=run.stop_cause)
    _note_own(locked, attempt, report)
    job = life.presence_of(locked, attempt)
    if job and (job.earlier_pk is None or job.is_rival):
        status.report(tx, run, job, locked.rules, report, now)
    elif job and outcome == "failed" and now - job.last_seen < lost_after:
        status.report_overtaken_crash(tx, run, job, locked.rules, report, now)


def _note_own(locked: LockedRun, attempt: Attempt, report: StatusReport) -> None:
    ending = report.status if report.is_ending else None
    if ending != attempt.ending:
        locked.change_attempt(attempt, ending=ending)


def _cause(locked: LockedRun, report: StatusReport) -> StopCause | None:
    cause = report.stop_cause or ("signal" if report.reason == _SIGTERM_REASON else None)
    was_asked = any(asked.action == "stop" for asked in locked.requests_of(locked.newest))
    return "request" if cause and was_asked else cause


def _outcome(locked: LockedRun, attempt: Attempt, sender: Sender, reported: Status) -> Status | None:
    """The ranks of one launch report in any order, and the worst ending stands. None while it is open."""
    if reported in ("running", "lost"):
        return None if attempt.ending == "failed" else reported
    enrolled = locked.live.ranks[attempt.pk]
    if sender.rank in enrolled:
        locked.save_rank(attempt, sender.rank, enrolled[sender.rank]._replace(ending=reported))
    endings = {rank.ending for rank in enrolled.values()}
    worst: Status = next(
        e for e in ("failed", "stopped", "finished") if e in {reported, attempt.ending, *endings}
    )
    if worst == "failed" or attempt.ending or (endings and None not in endings):
        return worst
    # A launcher stops the other ranks when one is killed. The run waits for that one, and so turns lost.
    awaits_a_rank = worst == "stopped" and None in endings
    lower_rank_logs = locked.live.lowest_rank.get(attempt.pk, sender.rank) < sender.rank
    return None if awaits_a_rank or lower_rank_logs else worst
