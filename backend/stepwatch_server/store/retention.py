"""Deleting runs that nobody has written to for a long time."""

import logging
import time
from functools import partial

from stepwatch_server.periodic import Periodic
from stepwatch_server.store import inbox, runs
from stepwatch_server.store.database import Database
from stepwatch_server.store.runs import Listed
from stepwatch_server.store.transaction import Reader, Transaction

log = logging.getLogger(__name__)

KEEP_TAG = "keep"
DAY = 24 * 3600


class Retention(Periodic):
    """Prunes at the start, then hourly."""

    def __init__(self, db: Database, days: float) -> None:
        super().__init__("retention", 3600, self._prune)
        self._db = db
        self._days = days

    def _prune(self) -> None:
        for run in prune(self._db, time.time() - self._days * DAY):
            log.info("deleted the run %s, last heard from over %g days ago", run.id, self._days)


def expired(reader: Reader, before: float) -> list[runs.Run]:
    """Runs last heard from before then, unless they are running, owe a page or are tagged `keep`."""
    owing = inbox.owing_runs(reader)
    return [one.run for one in runs.listed(reader) if _has_expired(one, before) and one.run.pk not in owing]


def prune(db: Database, before: float) -> list[runs.Run]:
    """Delete the expired runs and return them. Each has its own transaction, so ingest goes on between."""
    with db.read() as reader:
        candidates = expired(reader, before)
    return [
        run for run in candidates if db.write(partial(_remove, run.id, before), run_id=run.id, urgent=True)
    ]


def _remove(run_id: str, before: float, tx: Transaction) -> bool:
    # It may have been resumed, tagged or deleted since it was listed.
    run = runs.try_lock(tx, run_id)
    if run is None or not _has_expired(runs.listed(tx, ids=[run_id])[0], before):
        return False
    runs.remove(tx, run)
    return True


def _has_expired(listed: Listed, before: float) -> bool:
    run = listed.run
    return run.status != "running" and run.last_seen < before and KEEP_TAG not in listed.tags
