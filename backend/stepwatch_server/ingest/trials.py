"""Seeing recoveries through: noticing that one has worked, or never will, and so ending its silence."""

import time
from functools import partial
from typing import Any

from msgspec.structs import replace

from stepwatch_server.alerts import lifecycle, paging
from stepwatch_server.alerts.recovery import decisions, stories
from stepwatch_server.alerts.recovery import job as jobs
from stepwatch_server.alerts.recovery.job import Job
from stepwatch_server.detect.finding import Finding
from stepwatch_server.ingest import pace
from stepwatch_server.periodic import Periodic
from stepwatch_server.store import alerts, incidents, recoveries, runs
from stepwatch_server.store.database import Database
from stepwatch_server.store.recoveries import OPEN, Recovery
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader, Transaction

_TICK_SECONDS = 1.0
_SLACK_SECONDS = 120.0  # beyond the wrappers' own waits, for a job to stop and be launched again
_STEPLESS_TRIAL_SECONDS = 600.0
_CLAIM_SECONDS = 60.0  # for a wrapper to say that an attempt is its own launcher's restart
_GAPS_OF_A_KNOWN_PACE = 3  # with fewer, `no_progress` only warns, however long the hang

Changes = dict[str, Any]


class Trials(Periodic):
    def __init__(self, db: Database) -> None:
        super().__init__("recovery trials", _TICK_SECONDS, self.tick)
        self._db = db
        self._listening_since = time.time()

    def tick(self) -> None:
        now = time.time()
        self._listening_since = max(self._listening_since, self._db.writer.available_since or now)
        with self._db.read() as reader:
            due = [run.id for run in recoveries.runs_recovering(reader) if self._news(reader, run, now)]
        for run_id in due:
            self._db.write(partial(self._act, run_id), run_id=run_id, urgent=True)

    def _act(self, run_id: str, tx: Transaction) -> None:
        if (run := runs.try_lock(tx, run_id)) is None:
            return
        now = time.time()
        for recovery, changes in self._news(tx, run, now):
            if "caught_up_at" in changes:
                recoveries.change(tx, run, recovery, caught_up_at=changes.pop("caught_up_at"))
            if changes:
                decisions.end(tx, run, recovery, **changes)
                if recovery.state == "expired" and recovery.resumed_pk:
                    # The restart has ended the alerts that were held back, so the stall has to page.
                    lifecycle.record(
                        tx, run, [replace(one, severity="critical") for one in _stalls(tx, run)], now
                    )
                paging.tell(tx, run, [incidents.get(tx, recovery.incident_pk)], now)

    def _news(self, reader: Reader, run: Run, now: float) -> list[tuple[Recovery, Changes]]:
        each = (
            (
                one,
                _of_trial(reader, run, job, one, now)
                if one.state == "on_trial"
                else self._of_wait(run, job, one, now),
            )
            for job in jobs.by_key(reader, run).values()
            for one in job.recoveries
            if one.state in OPEN
        )
        return [(recovery, changes) for recovery, changes in each if changes]

    def _of_wait(self, run: Run, job: Job, recovery: Recovery, now: float) -> Changes:
        waited = now - max(recovery.asked_at, self._listening_since)
        if run.status != "lost" and waited < 2 * job.foremost.grace + _SLACK_SECONDS:
            return {}
        what = "did not stop on every node" if recovery.state == "stopping" else "was not launched again"
        return {"state": "expired", "reason": f"the job {what}"}


def _of_trial(reader: Reader, run: Run, job: Job, recovery: Recovery, now: float) -> Changes:
    if (newest := runs.attempts_of(reader, run)[-1]).pk != job.foremost.attempt_pk:
        is_anothers = now - newest.started > _CLAIM_SECONDS
        return {"state": "interrupted", "reason": "another launch took its place"} if is_anothers else {}
    story, own = stories.ending_in(recovery, job.recoveries), pace.of_run(run)
    furthest, goal = story.furthest_step, story.goal_step
    changes: Changes = {}
    if recovery.caught_up_at is None and own.step is not None and own.step >= (furthest or 0):
        changes["caught_up_at"] = own.time
    if goal is None:
        has_passed = now - (recovery.resumed_at or now) >= _STEPLESS_TRIAL_SECONDS
    else:
        has_passed = own.step is not None and own.step >= goal
    if has_passed or run.status == "finished":
        return changes | {"state": "worked"}
    if run.status != "running":
        return changes | {
            "state": "interrupted",
            "reason": f"it {'went silent' if run.status == 'lost' else run.status}",
        }
    if len(own.gaps) < _GAPS_OF_A_KNOWN_PACE and _stalls(reader, run):
        return changes | {"state": "expired", "reason": "the job was launched again, but makes no progress"}
    return changes


def _stalls(reader: Reader, run: Run) -> list[Finding]:
    return [alert.finding for alert in alerts.of_run(reader, run, ["no_progress"]) if alert.is_firing]
