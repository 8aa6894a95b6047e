"""Running the rules over a run inside a transaction, and recording what they find.

Every batch is judged as it arrives. A replay puts the history right, and no page waits for one.
"""

import logging

from stepwatch_server.alerts import lifecycle, trainer_alerts
from stepwatch_server.detect.finding import Finding
from stepwatch_server.detect.liveness import LIVENESS_NAMES
from stepwatch_server.ingest import replay
from stepwatch_server.ingest.appending import Appended
from stepwatch_server.ingest.engines import Replayed
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store import alerts, runs
from stepwatch_server.store.runs import Attempt

log = logging.getLogger(__name__)

# A longer run is replayed in the background, so that it does not hold up other runs' batches.
INLINE_REPLAY_POINTS = 50_000
# So is a run that calls for one with every batch: beyond a burst, this many points a second are allowed.
_INLINE_REPLAY_RATE = 10_000
_INLINE_REPLAY_BURST_SECONDS = 20
_NOT_REPLAYED = (*LIVENESS_NAMES, trainer_alerts.RULE)


def judge_newest(locked: LockedRun, added: Appended, findings: list[Finding], rewrites_history: bool) -> None:
    """Record what the engines found in the newest attempt's batch, which has just been appended."""
    tx, run, now = locked.tx, locked.run, locked.now
    engines = locked.engines()
    if rewrites_history:
        engines.is_outdated = True
        tx.announce("rewind", run.id)
    if rewrites_history or (engines.needs_replay and not run.replay_due):
        _note_news(locked, added.span.first)
        again = engines.rules_to_replay
        if not _replay_soon(locked):
            lifecycle.retire_superseded(tx, run, now)
        elif again is None:
            return
        else:
            findings = [finding for finding in findings if finding.rule not in again]
    elif run.replay_due:
        _note_news(locked, added.span.first)
    lifecycle.record(tx, run, findings, now)
    if engines.newest.can_judge:
        _note_reach(locked, True)


def judge_rival(locked: LockedRun, attempt: Attempt, added: Appended, findings: list[Finding]) -> None:
    """The same for the fresh points of an earlier attempt that is still alive, which has its own engine."""
    if attempt.outlived_pk != locked.newest.pk:
        first = added.span.first if attempt.outlived_from is None else attempt.outlived_from
        locked.change_attempt(attempt, outlived_pk=locked.newest.pk, outlived_from=first)
        locked.tx.announce("rewind", locked.run.id)
        # Its alerts may have been ended by what seemed to be a restart.
        so_far = locked.engines().of_earlier(attempt.pk).findings()
        findings = [*(f for f in so_far if f.resolved_step is None and f not in findings), *findings]
    lifecycle.record(locked.tx, locked.run, findings, locked.now, attempt.pk)


def judge_history(locked: LockedRun, added: Appended, findings: list[Finding]) -> None:
    """The same for an earlier attempt's old points. Those that have been superseded can only be marked."""
    superseded = [finding for finding in findings if _is_superseded(locked, added.entry.attempt_pk, finding)]
    lifecycle.record_history(locked.tx, locked.run, superseded, locked.now, added.entry.attempt_pk)
    locked.tx.announce("rewind", locked.run.id)
    judge_again(locked, added.span.first)


def judge_again(locked: LockedRun, news_from: int | None = None) -> None:
    """Judge the run from its start: now if it is short, and otherwise soon.

    Episodes from the step `news_from` on have not been seen before, and page even if they are over.
    """
    if news_from is not None:
        _note_news(locked, news_from)
    locked.engines().is_outdated = True
    _replay_soon(locked)


def _replay_soon(locked: LockedRun) -> bool:
    """True if it is done already."""
    if _claim_inline_replay(locked):
        try:
            replayed = replay.replay_for(
                locked.tx, locked.run, locked.rules, locked.engines().rules_to_replay
            )
        except Exception:
            log.exception("the replay of run %s failed; its points are stored all the same", locked.run.id)
        else:
            settle(locked, replayed)
            return True
    locked.invalidate_others(replay_due=True)
    locked.save_engines()
    return False


def settle(locked: LockedRun, replayed: Replayed, is_final: bool = True) -> None:
    """Give the run's engine what a replay has found, and bring the alerts into line with it."""
    tx, run, engines = locked.tx, locked.run, locked.engines()
    kept = set(_NOT_REPLAYED)
    if replayed.rules is not None:
        kept |= {alert.rule for alert in alerts.of_run(tx, run)} - replayed.rules
    lifecycle.reconcile(tx, run, replayed.engine.findings(), locked.now, kept, run.news_from)
    engines.adopt(replayed, is_final)
    is_due = engines.needs_replay
    locked.invalidate_others(replay_due=is_due, news_from=run.news_from if is_due else None)
    locked.save_engines()
    _note_reach(locked, engines.newest.can_judge)


def _is_superseded(locked: LockedRun, attempt_pk: int, finding: Finding) -> bool:
    order = [attempt.pk for attempt in locked.live.attempts]
    first_steps = locked.live.first_steps.get(finding.metric or "", {})
    return any(
        first_steps[pk] <= finding.step for pk in order[order.index(attempt_pk) + 1 :] if pk in first_steps
    )


def _note_news(locked: LockedRun, step: int) -> None:
    if locked.run.news_from is None or step < locked.run.news_from:
        runs.change(locked.tx, locked.run, news_from=step)


def _note_reach(locked: LockedRun, judged: bool) -> None:
    if locked.run.judged != judged:
        runs.change(locked.tx, locked.run, judged=judged)
        locked.tx.announce("run", locked.run.id)


def _claim_inline_replay(locked: LockedRun) -> bool:
    run, live, now = locked.run, locked.live, locked.now
    paid_off = max(live.replays_paid_off, now) + run.point_count / _INLINE_REPLAY_RATE
    if (
        run.replay_due
        or locked.is_crowded  # as when a rule's edit concerns them all
        or run.point_count > INLINE_REPLAY_POINTS
        or paid_off > now + _INLINE_REPLAY_BURST_SECONDS
    ):
        return False
    live.replays_paid_off = paid_off
    return True
