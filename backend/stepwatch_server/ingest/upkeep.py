"""What sealing and replay have in common: a thread that works through the runs that are due."""

import logging
import time
from abc import ABC, abstractmethod

from stepwatch_server.errors import Busy, Unavailable
from stepwatch_server.ingest.live import LiveRuns
from stepwatch_server.periodic import Periodic
from stepwatch_server.store.database import Database
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader

log = logging.getLogger(__name__)

SWEEP_SECONDS = 0.25
_REST_AFTER_FAILURE = 60


class Upkeep(Periodic, ABC):
    """Takes the shortest runs first. One that fails is left to rest."""

    def __init__(self, name: str, db: Database, live: LiveRuns) -> None:
        super().__init__(name, SWEEP_SECONDS, self.sweep)
        self._job = name
        self._db = db
        self._live = live
        self._resting_until: dict[int, float] = {}

    def sweep(self, most_points: float = float("inf")) -> None:
        now = time.time()
        self._resting_until = {pk: until for pk, until in self._resting_until.items() if until > now}
        with self._db.read() as reader:
            due = [run for run in self._due(reader, now) if run.pk not in self._resting_until]
        for run in sorted(due, key=lambda run: run.point_count):
            if run.point_count > most_points or self._stopping:
                return
            try:
                self.work_on(run.id)
            except (Busy, Unavailable):
                raise
            except Exception:
                log.exception("%s of run %s failed; its points are kept", self._job, run.id)
                self._rest(run, _REST_AFTER_FAILURE)

    def _rest(self, run: Run, seconds: float) -> None:
        self._resting_until[run.pk] = time.time() + seconds

    @abstractmethod
    def _due(self, reader: Reader, now: float) -> list[Run]: ...

    @abstractmethod
    def work_on(self, run_id: str) -> None: ...
