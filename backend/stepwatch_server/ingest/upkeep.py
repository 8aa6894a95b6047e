"""Background work on runs. Sealing and replay have a thread each, so that neither waits for the other."""

import logging
import time
from abc import ABC, abstractmethod

from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.errors import Busy, Unavailable
from stepwatch_server.ingest import judging, replay
from stepwatch_server.ingest.live import LiveRuns
from stepwatch_server.periodic import Periodic
from stepwatch_server.store import runs
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import journal, seal
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader, Transaction

log = logging.getLogger(__name__)

# Every chart reads the journal whole, so it is kept short.
_SEAL_BATCHES = 256
_SEAL_POINTS = 400_000
_SEAL_IDLE_SECONDS = 60
_REST_PER_REPLAY_SECOND = 2  # a run that keeps sending late points gets a third of a thread at most
_REST_AFTER_FAILURE = 60


class _Upkeep(Periodic, ABC):
    """Works through the runs that are due, the shortest first. One that fails is left to rest."""

    def __init__(self, name: str, db: Database, live: LiveRuns) -> None:
        super().__init__(name, 0.25, self.sweep)
        self._job = name
        self._db = db
        self._live = live
        self._resting_until: dict[int, float] = {}

    def sweep(self) -> None:
        now = time.time()
        self._resting_until = {pk: until for pk, until in self._resting_until.items() if until > now}
        with self._db.read() as reader:
            due = [run for run in self._due(reader, now) if run.pk not in self._resting_until]
        for run in sorted(due, key=lambda run: run.point_count):
            try:
                self.work_on(run.id)
            except (Busy, Unavailable):
                raise
            except Exception:
                log.exception("%s of run %s failed; its points are kept", self._job, run.id)
                self._resting_until[run.pk] = time.time() + _REST_AFTER_FAILURE

    @abstractmethod
    def _due(self, reader: Reader, now: float) -> list[Run]: ...

    @abstractmethod
    def work_on(self, run_id: str) -> None: ...


class Sealer(_Upkeep):
    """Turns journals into chunks."""

    def __init__(self, db: Database, live: LiveRuns) -> None:
        super().__init__("sealing", db, live)

    def _due(self, reader: Reader, now: float) -> list[Run]:
        return runs.due_for_sealing(reader, _SEAL_BATCHES, _SEAL_POINTS, idle_since=now - _SEAL_IDLE_SECONDS)

    def work_on(self, run_id: str) -> None:
        with self._db.read() as reader:
            seen = runs.find(reader, run_id)
            if seen is None or seen.last_batch == seen.sealed_batch:
                return
            prepared = seal.prepare(reader, seen)

        def commit(tx: Transaction) -> None:
            if not (run := runs.try_lock(tx, run_id)):
                return
            locked = self._live.open(tx, run, time.time())
            # The snapshot stands in for the batches that leave the journal.
            locked.save_engines()
            seal.commit(tx, run, prepared)
            if run.status == "finished":  # one that failed or was stopped may well be back
                self._live.forget(run)

        self._db.write(commit, run_id=run_id)


class Replayer(_Upkeep):
    """Runs the rules over long runs from their start."""

    def __init__(self, db: Database, live: LiveRuns, rulebook: RuleBook, sealer: Sealer) -> None:
        super().__init__("replay", db, live)
        self._sealer = sealer
        self._rulebook = rulebook

    def _due(self, reader: Reader, now: float) -> list[Run]:
        return runs.due_for_replay(reader)

    def work_on(self, run_id: str) -> None:
        # Batches that arrive from now on must stay in the journal, so the sealer leaves this run alone.
        self._sealer.work_on(run_id)
        started = time.time()
        with self._db.read() as reader:
            if not (seen := runs.find(reader, run_id)):
                return
            rules = self._rulebook.current(reader)
            context = replay.context_of(reader, seen)
            covered = replay.coverage(reader, seen)
            engines = [replay.replay(reader, seen, rules)]
        self._resting_until[seen.pk] = time.time() + _REST_PER_REPLAY_SECOND * (time.time() - started)

        def commit(tx: Transaction) -> None:
            run = runs.try_lock(tx, run_id)
            # After a deadlock this runs again, and must not feed the same engine twice.
            if not engines or not run or not run.replay_due or not _only_grew(run, seen):
                return
            locked = self._live.open(tx, run, time.time())
            has_changed = run.generation != seen.generation
            if locked.rules is not rules or replay.context_of(tx, run) != context:
                return
            # A failure in points that have been superseded since would be raised as the new attempt's.
            if has_changed and not covered <= replay.coverage(tx, run):
                return
            engine = engines.pop()
            for entry in journal.read(tx, run, after=seen.last_batch):
                if entry.attempt_pk == locked.newest.pk:
                    engine.feed(entry.frames, entry.rank)
            judging.settle(locked, engine, is_final=not has_changed)

        self._db.write(commit, run_id=run_id)


def _only_grew(run: Run, seen: Run) -> bool:
    """Whether every batch since `seen` is still in the journal."""
    return run.pk == seen.pk and run.sealed_batch <= seen.last_batch
