"""Keeping the table's index up with the runs: in the background, and just before a query that needs it."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import TimeoutError as WaitedTooLong
from contextlib import contextmanager, suppress
from functools import partial

from sqlalchemy import ColumnElement

from stepwatch_server.errors import Busy, Unavailable
from stepwatch_server.periodic import Periodic
from stepwatch_server.store import runs
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import seal
from stepwatch_server.store.points.codec import DamagedData
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.runs import runs as run_table
from stepwatch_server.store.table import advancing, descriptions, listing, summaries
from stepwatch_server.store.table.fields import Field
from stepwatch_server.store.table.listing import Listing
from stepwatch_server.store.table.names import among, keys_of
from stepwatch_server.store.table.summaries import Summary
from stepwatch_server.store.transaction import Reader, Transaction

log = logging.getLogger(__name__)

_Write = Callable[[Transaction, Run], None]
# Does the slow part of indexing a run, and gives what is left to do with the run locked, if anything.
_Step = Callable[[Reader, Run], _Write | None]

_SWEEP_SECONDS = 2.0  # between sweeps, and the most that a sweep or a query spends on each kind of backlog
_RUNS_AT_ONCE = 8  # a batch waits behind this many at most
_SUMMARIES_AT_ONCE = 200
_MOST_SECONDS_PER_WRITE = 10
_REST_AFTER_FAILURE = 60


class Indexer(Periodic):
    """Its sweeps also work through an upgraded database, whose runs start with no index."""

    def __init__(self, db: Database) -> None:
        super().__init__("indexer", _SWEEP_SECONDS, self.sweep)
        self._db = db
        self._catching_up = threading.Lock()  # queries that come together share the work
        self._failed_at: dict[int, float] = {}

    def sweep(self) -> None:
        summarise = partial(self._summarise, most_recounted=math.inf)
        self._work_off(descriptions.missing, _describe, gives_way=True)
        self._work_off(_left_by_sealing, summarise, gives_way=True)

    @contextmanager
    def read(
        self,
        wanted: Listing,
        *,
        configs: bool = False,
        columns: Collection[Field | str] = (),
        names: bool = False,
    ) -> Iterator[Reader]:
        """A snapshot whose index has what was acknowledged so far, as far as `wanted` or the rest need it.

        `names` asks only that every metric be in it, which costs nothing for a live run that logs no new one.
        A database that cannot be written, or has a long backlog, is read as it is.
        """
        configs, metrics = configs or wanted.needs_configs, bool(columns) or wanted.needs_metrics
        if configs or metrics or names:
            with self._catching_up, suppress(Busy, Unavailable):
                if configs:
                    self._work_off(descriptions.missing, _describe)
                if names:
                    self._work_off(summaries.to_recount, self._summarise)
                if metrics:
                    self._advance(wanted, columns)
        with self._db.read() as reader:
            yield reader

    def current(
        self, reader: Reader, run_pks: Collection[int], metrics: Collection[str]
    ) -> dict[int, dict[str, Summary]]:
        """Like `summaries.current`. It saves what it counts, so the next call reads only the news."""
        name_of = {pk: name for name, pk in keys_of(reader, metrics).items()}
        chosen = among(run_table.c.pk, run_pks)
        try:
            advanced = advancing.prepare(reader, advancing.lagging(reader, name_of, chosen))
        except DamagedData:
            return summaries.current(reader, run_pks, metrics)
        if advanced.summaries:
            with suppress(Busy, Unavailable):
                self._db.submit(partial(advancing.save, advanced=advanced.summaries))
        found = summaries.stored(reader, run_pks, metrics)
        for one in advanced.summaries:
            found[one.run_pk][name_of[one.name_pk]] = one.summary
        rest = advanced.left_over | {
            run.pk for run in summaries.runs_where(reader, summaries.NEEDS_RECOUNT, chosen)
        }
        return found | summaries.current(reader, rest, metrics) if rest else found

    def _advance(self, wanted: Listing, columns: Collection[Field | str]) -> None:
        """Only the metrics that are read, since a live run may have hundreds."""
        listed = listing.plain(wanted)

        def summarise_whole(*conditions: ColumnElement[bool]) -> None:
            self._work_off(lambda reader: summaries.runs_where(reader, *conditions), self._summarise)

        summarise_whole(summaries.HAS_JOURNAL, summaries.NEEDS_RECOUNT, *listed)
        deadline = time.monotonic() + _SWEEP_SECONDS
        left_over: set[int] = set()
        written = []
        with self._db.read() as reader:
            behind = advancing.lagging(reader, listing.metrics_read(reader, wanted, columns), *listed)
            for start in range(0, len(behind), _SUMMARIES_AT_ONCE):
                if time.monotonic() > deadline:
                    break
                some = behind[start : start + _SUMMARIES_AT_ONCE]
                try:
                    advanced = advancing.prepare(reader, some)
                except DamagedData:
                    left_over |= {one.run_pk for one in some}
                else:
                    left_over |= advanced.left_over
                    written.append(self._db.submit(partial(advancing.save, advanced=advanced.summaries)))
        with suppress(WaitedTooLong):
            for future in written:
                future.result(_MOST_SECONDS_PER_WRITE)
        if left_over:
            summarise_whole(among(run_table.c.pk, left_over))

    def _summarise(
        self, reader: Reader, run: Run, most_recounted: float = summaries.QUICK_RECOUNT
    ) -> _Write | None:
        if not (update := summaries.prepare(reader, run, most_recounted)):
            return None
        keyed = summaries.with_keys(self._db, update)
        return lambda tx, _: summaries.save(tx, keyed)

    def _work_off(
        self, find: Callable[[Reader], Sequence[Run]], step: _Step, gives_way: bool = False
    ) -> None:
        """Work that nobody waits for gives way to a crowd of batches, after one round."""
        deadline = time.monotonic() + _SWEEP_SECONDS
        rested = time.monotonic() - _REST_AFTER_FAILURE
        with self._db.read() as reader:
            due = [run for run in find(reader) if self._failed_at.get(run.pk, -math.inf) < rested]
        for start in range(0, len(due), _RUNS_AT_ONCE):
            if time.monotonic() > deadline or (start and gives_way and self._db.writer.is_crowded):
                return
            written = []
            for run in due[start : start + _RUNS_AT_ONCE]:
                with self._contained(run), self._db.read(gives_way=gives_way) as reader:
                    if (seen := runs.find(reader, run.id)) and (write := step(reader, seen)):
                        written.append((run, self._db.submit(partial(_locked, seen, write), run_id=run.id)))
            for run, future in written:
                with self._contained(run):
                    future.result(_MOST_SECONDS_PER_WRITE)

    @contextmanager
    def _contained(self, run: Run) -> Iterator[None]:
        """One damaged run must not keep the others out of the table."""
        try:
            yield
        except (Busy, Unavailable):
            raise
        except WaitedTooLong:
            raise Busy("the write queue is slow") from None
        except Exception:
            log.exception("run %s could not be indexed; its points are kept", run.id)
            self._failed_at[run.pk] = time.monotonic()


def _left_by_sealing(reader: Reader) -> list[Run]:
    """A seal counts the journal that it takes."""
    return [run for run in summaries.to_recount(reader) if not seal.is_due(run)]


def _describe(_: Reader, __: Run) -> _Write:
    return descriptions.index


def _locked(seen: Run, write: _Write, tx: Transaction) -> None:
    run = runs.try_lock(tx, seen.id)
    if run and run.pk == seen.pk:
        write(tx, run)
