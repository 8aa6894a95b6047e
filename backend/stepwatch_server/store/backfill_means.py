"""Giving their means to chunks that were sealed without. Until then, a read decodes those chunks."""

import logging
from functools import partial

from stepwatch_server.periodic import Periodic
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import chunks
from stepwatch_server.store.points.codec import DamagedData

log = logging.getLogger(__name__)

_CHUNKS_AT_ONCE = 32
_REST_SECONDS = 0.1
_IDLE_SECONDS = 600  # an older replica may still be sealing


class MeansBackfill(Periodic):
    """Works in small lots with rests between, so that ingest keeps its pace."""

    def __init__(self, db: Database) -> None:
        super().__init__("means", _REST_SECONDS, self._work)
        self._db = db
        self._done_through = 0

    def fill_some(self) -> bool:
        """False once nothing is left."""
        with self._db.read() as reader:
            lacking = chunks.lacking_means(reader, self._done_through, _CHUNKS_AT_ONCE)
            computed = {}
            for chunk in lacking:
                try:
                    computed[chunk] = chunks.compute_means(reader, chunk)
                except DamagedData as error:
                    log.error("chunk %d gets no means: %s", chunk.pk, error)
        if not lacking:
            return False
        self._db.write(partial(chunks.add_means, computed))
        self._done_through = lacking[-1].pk
        return True

    def _work(self) -> None:
        self._interval = _REST_SECONDS if self.fill_some() else _IDLE_SECONDS
