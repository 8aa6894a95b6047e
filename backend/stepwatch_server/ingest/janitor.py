"""Background work on runs: sealing journals, and replaying the rules over long runs."""

import logging
import time

from stepwatch_server.alerts import lifecycle
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.errors import Busy, Unavailable
from stepwatch_server.ingest import judging, replay
from stepwatch_server.ingest.live import LiveRuns
from stepwatch_server.ingest.status import PRESENCE_RULES
from stepwatch_server.periodic import Periodic
from stepwatch_server.store import rule_states, runs
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import seal
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

log = logging.getLogger(__name__)

# Every chart reads the journal whole, so it is kept short.
_SEAL_BATCHES = 256
_SEAL_POINTS = 400_000
_SEAL_IDLE_SECONDS = 60
_REST_PER_REPLAY_SECOND = 2  # a run that keeps sending late points gets a third of this thread at most
_REST_AFTER_FAILURE = 60


class Janitor(Periodic):
    def __init__(self, db: Database, rulebook: RuleBook, live: LiveRuns) -> None:
        super().__init__("janitor", 0.25, self.sweep)
        self._db = db
        self._rulebook = rulebook
        self._live = live
        self._resting_until: dict[int, float] = {}

    def sweep(self) -> None:
        now = time.time()
        self._resting_until = {pk: until for pk, until in self._resting_until.items() if until > now}
        with self._db.read() as reader:
            due = runs.with_chores(reader, _SEAL_BATCHES, _SEAL_POINTS, idle_since=now - _SEAL_IDLE_SECONDS)
        # Alerts wait for a replay, so replays come first, and the quickest of them before the rest.
        for run in sorted(due, key=lambda run: (not run.replay_due, run.point_count)):
            if run.pk in self._resting_until:
                continue
            try:
                self._seal(run.id)
                if run.replay_due:
                    self._replay(run.id)
            except (Busy, Unavailable):
                raise
            except Exception:
                log.exception("upkeep of run %s failed; its points are kept", run.id)
                self._resting_until[run.pk] = time.time() + _REST_AFTER_FAILURE

    def _seal(self, run_id: str) -> None:
        with self._db.read() as reader:
            seen = runs.find(reader, run_id)
            if seen is None or seen.last_batch == seen.sealed_batch:
                return
            prepared = seal.prepare(reader, seen)

        def commit(tx: Transaction) -> None:
            if not (run := runs.try_lock(tx, run_id)):
                return
            # The snapshot stands in for the batches that leave the journal.
            engine = self._live.get(tx, run).current_engine(tx, run, self._rulebook.current(tx))
            if seal.commit(tx, run, prepared) and engine is not None:
                rule_states.save(tx, run, engine.snapshot())
            if run.has_ended:
                self._live.forget(run)

        self._db.write(commit, run_id=run_id)

    def _replay(self, run_id: str) -> None:
        started = time.time()
        with self._db.read() as reader:
            if not (seen := runs.find(reader, run_id)):
                return
            rules = self._rulebook.current(reader)
            covered = replay.coverage(reader, seen)
            engines = [replay.replay(reader, seen, rules)]
        self._resting_until[seen.pk] = time.time() + _REST_PER_REPLAY_SECOND * (time.time() - started)

        def commit(tx: Transaction) -> None:
            run = runs.try_lock(tx, run_id)
            # After a deadlock this runs again, and must not feed the same engine twice.
            if not engines or not run or not run.replay_due or not _only_grew(run, seen):
                return
            # A failure in points that have been superseded since would be raised as the new attempt's.
            if run.generation != seen.generation and not covered <= replay.coverage(tx, run):
                return
            engine = engines.pop()
            findings = engine.findings()
            replay.catch_up(tx, run, engine, after=seen.last_batch)
            if engine.saw_late_points or run.generation != seen.generation:
                # Still due, but what was found so far should not wait.
                lifecycle.reconcile(tx, run, findings, time.time(), PRESENCE_RULES)
            else:
                judging.settle(tx, run, self._live.get(tx, run), engine, rules, time.time())

        self._db.write(commit, run_id=run_id)


def _only_grew(run: Run, seen: Run) -> bool:
    """Whether every batch since `seen` is still in the journal."""
    return run.pk == seen.pk and run.sealed_batch <= seen.last_batch
