"""Running the rules over a long run's history, in the background."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.detect.engine import RunContext
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest import judging, replay
from stepwatch_server.ingest.engines import Replayed
from stepwatch_server.ingest.live import LiveRuns
from stepwatch_server.ingest.sealer import Sealer
from stepwatch_server.ingest.upkeep import SWEEP_SECONDS, Upkeep
from stepwatch_server.store import runs
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import journal, seal
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader, Transaction
from stepwatch_server.store.writer import Interlude, Work

_REST_PER_REPLAY_SECOND = 2  # a run that keeps sending late points gets a third of a thread at most
_MUCH_SHORTER = 4  # a run that is this many times shorter does not wait for a replay that is under way
_FEW_POINTS = 10_000


class _Basis(NamedTuple):
    """What a replay has read."""

    run: Run
    rules: RuleSet
    context: RunContext
    coverage: replay.Coverage


class Replayer(Upkeep):
    def __init__(self, db: Database, live: LiveRuns, rulebook: RuleBook, sealing: Sealer) -> None:
        super().__init__("replay", db, live)
        self._sealer = sealing
        self._rulebook = rulebook

    def _due(self, reader: Reader, now: float) -> list[Run]:
        return runs.due_for_replay(reader)

    def work_on(self, run_id: str) -> None:
        with self._db.read() as reader:
            run = runs.find(reader, run_id)
        # Batches that arrive from now on must stay in the journal, so the sealer's sweeps pass over this run.
        if run and seal.is_due(run):
            self._sealer.work_on(run_id)
        started = time.time()
        with self._db.read(gives_way=True) as reader:
            if not (run := runs.find(reader, run_id)) or not run.replay_due:
                return
            rules = self._rulebook.current(reader)
            basis = _Basis(run, rules, replay.context_of(reader, run), replay.coverage(reader, run))
            wanted = replay.restore(reader, run, rules)[0].rules_to_replay
            replayed = replay.replay_for(reader, run, rules, wanted, self._pausing(run))
        self._rest(run, _REST_PER_REPLAY_SECOND * (time.time() - started))
        # After a deadlock a job runs again, and must not feed the same engine twice.
        self._db.write(partial(self._commit, basis, [replayed], run), run_id=run_id)

    def _pausing(self, run: Run) -> Callable[[], None]:
        give_way, swept_at = self._db.writer.giving_way(), time.monotonic()

        def pause() -> None:
            nonlocal swept_at
            give_way()
            if time.monotonic() > swept_at + SWEEP_SECONDS:
                self.sweep(most_points=run.point_count / _MUCH_SHORTER - 1)
                swept_at = time.monotonic()

        return pause

    def _commit(
        self, basis: _Basis, unused: list[Replayed], seen: Run, tx: Transaction
    ) -> Interlude[None] | None:
        """The engine has had the batches up to those of `seen`."""
        run = runs.try_lock(tx, seen.id)
        if not unused or not run or not run.replay_due or not replay.only_grew(run, seen):
            return None
        locked = self._live.open(tx, run, time.time())
        if locked.rules is not basis.rules or replay.context_of(tx, run) != basis.context:
            return None
        if seen is basis.run and run.point_count - seen.point_count > _FEW_POINTS:
            return Interlude(partial(self._catch_up, basis, unused.pop(), locked.newest.pk))
        has_changed = run.generation != basis.run.generation
        # A failure in points that have been superseded since would be raised as the new attempt's.
        if has_changed and not basis.coverage <= replay.coverage(tx, run):
            return None
        replayed = unused.pop()
        _feed_since(tx, run, seen, replayed, locked.newest.pk)
        judging.settle(locked, replayed, is_final=not has_changed)
        return None

    def _catch_up(self, basis: _Basis, replayed: Replayed, newest_pk: int) -> Work[None]:
        with self._db.read(gives_way=True) as reader:
            run = runs.find(reader, basis.run.id)
            if run is None or not replay.only_grew(run, basis.run):
                return lambda _: None
            _feed_since(reader, run, basis.run, replayed, newest_pk)
        return partial(self._commit, basis, [replayed], run)


def _feed_since(reader: Reader, run: Run, seen: Run, replayed: Replayed, newest_pk: int) -> None:
    for entry in journal.read(reader, run, after=seen.last_batch):
        if entry.attempt_pk == newest_pk:
            replayed.engine.feed(entry.frames, entry.rank, reader.pause)
