"""Turning journals into chunks, in the background."""

import threading
import time
from contextlib import suppress
from functools import partial

from stepwatch_server.ingest.live import LiveRuns
from stepwatch_server.ingest.upkeep import Upkeep
from stepwatch_server.store import runs
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import seal
from stepwatch_server.store.points.seal import Seal
from stepwatch_server.store.runs import Run
from stepwatch_server.store.table import summaries
from stepwatch_server.store.transaction import Reader, Transaction

_IDLE_SECONDS = 60
_POINTS_PER_SERIES = 8  # a seal costs by the series, and a job of many ranks has a great many


class Sealer(Upkeep):
    def __init__(self, db: Database, live: LiveRuns) -> None:
        super().__init__("sealing", db, live)
        self._one_at_a_time = threading.Lock()

    def _due(self, reader: Reader, now: float) -> list[Run]:
        idle_since = now - _IDLE_SECONDS
        due = runs.due_for_sealing(reader, seal.DUE_BATCHES, seal.DUE_POINTS, idle_since)
        return [
            run for run in due if run.status != "running" or run.last_seen < idle_since or self._is_ripe(run)
        ]

    def _is_ripe(self, run: Run) -> bool:
        # The replica that takes a run's batches goes first. Any other would have to judge them all again.
        if (series := self._live.series_count(run)) is None:
            return seal.is_due(run, 2)
        return run.journal_points >= _POINTS_PER_SERIES * series

    def work_on(self, run_id: str) -> None:
        with self._one_at_a_time:
            with self._db.read(gives_way=True) as reader:
                run = runs.find(reader, run_id)
                parts = seal.prepare(reader, run) if run else []
            for part in parts:
                if part.carried:
                    part.carried = summaries.with_keys(self._db, part.carried)
                self._db.write(partial(self._commit, part), run_id=run_id)

    def keep_up_with(self, run_id: str) -> None:
        """Seal now, for a sender that fills the journal with one batch. A sweep reports any failure."""
        with suppress(Exception):
            with self._db.read() as reader:
                run = runs.get(reader, run_id)
            if not run.replay_due:
                self.work_on(run_id)

    def _commit(self, part: Seal, tx: Transaction) -> None:
        if not (run := runs.try_lock(tx, part.run.id)):
            return
        if run.sealed_batch < part.run.last_batch:
            # The snapshot stands in for the batches that leave the journal.
            self._live.open(tx, run, time.time()).save_engines()
        seal.commit(tx, run, part)
        if run.status == "finished":  # one that failed or was stopped may well be back
            self._live.forget(run)
