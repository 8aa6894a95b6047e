"""Everything that changes a run. Each method is one transaction, and its future resolves after the commit."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from stepwatch.wire import Batch
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.ingest import appending, attempts, editing, judging, pace, status
from stepwatch_server.ingest.appending import Appended
from stepwatch_server.ingest.attempts import Sender
from stepwatch_server.ingest.cadence import Cadence
from stepwatch_server.ingest.clock import Clock
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.ingest.janitor import Janitor
from stepwatch_server.ingest.known import without_known
from stepwatch_server.ingest.live import LiveRun, LiveRuns, Request
from stepwatch_server.store import events, runs, writers
from stepwatch_server.store.database import Database
from stepwatch_server.store.events import Event
from stepwatch_server.store.runs import Attempt, Run, Status
from stepwatch_server.store.transaction import Transaction

T = TypeVar("T")

_ANONYMOUS = Sender()


class Receipt(NamedTuple):
    status: Status
    requests: list[Request]
    stored: int = 0
    duplicate: bool = False


class Ingest:
    def __init__(self, db: Database, rulebook: RuleBook, lost_after: float) -> None:
        self._db = db
        self._rulebook = rulebook
        self._lost_after = lost_after
        self._live = LiveRuns()
        self._janitor = Janitor(db, rulebook, self._live)
        self.cadence = Cadence()
        self._clock = Clock(db, rulebook, self.cadence, lost_after)

    def start(self) -> None:
        self._janitor.start()
        self._clock.start()

    def stop(self) -> None:
        self._clock.stop()
        self._janitor.stop()

    def add_batch(self, run_id: str, batch: Batch) -> Future[Receipt]:
        """`batch` must have passed `validation.checked`."""
        size = sum(len(frame.values) for frame in batch.frames)
        return self._on_run(run_id, lambda tx, run, live, now: self._add(tx, run, live, batch, now), size)

    def heartbeat(self, run_id: str, sender: Sender) -> Future[Receipt]:
        def work(tx: Transaction, run: Run, live: LiveRun, now: float) -> Receipt:
            attempt = attempts.attempt_of(tx, run, live, sender, now)
            if attempt == live.attempts[-1] and not run.has_ended:
                attempts.enrol(tx, run, live, attempt, sender.rank)
                status.heard_from(tx, run, now)
                runs.change(tx, run, last_seen=now, sends_heartbeats=True)
            return _receipt(run, live, attempt)

        return self._on_run(run_id, work)

    def report(
        self,
        run_id: str,
        edit: Edit,
        sender: Sender = _ANONYMOUS,
        reported: Status | None = None,
        reason: str | None = None,
    ) -> Future[Status]:
        """A trainer's description of its run, and perhaps a new status. Creates the run if it is new."""

        def work(tx: Transaction, run: Run, live: LiveRun, now: float) -> Status:
            is_late = False
            if sender.launch is not None:
                is_late = attempts.attempt_of(tx, run, live, sender, now) != live.attempts[-1]
            rules = self._rulebook.current(tx)
            editing.apply(tx, run, live, rules, editing.filling_gaps(tx, run, edit) if is_late else edit, now)
            new = attempts.status_after(tx, run, live, sender, reported) if reported else run.status
            if new != run.status:
                status.report(tx, run, rules, new, reason, now)
            return run.status

        return self._on_run(run_id, work)

    def edit(self, run_id: str, edit: Edit) -> Future[None]:
        """A person's change to a run that exists."""

        def work(tx: Transaction, run: Run, live: LiveRun, now: float) -> None:
            editing.apply(tx, run, live, self._rulebook.current(tx), edit, now, by_person=True)

        return self._on_run(run_id, work, create=False)

    def add_event(self, run_id: str, event: Event, sender: Sender) -> Future[None]:
        def work(tx: Transaction, run: Run, live: LiveRun, now: float) -> None:
            attempt = attempts.attempt_of(tx, run, live, sender, now)
            step = run.step if event.step is None else event.step
            events.add(tx, run, event._replace(attempt_pk=attempt.pk, step=step))

        return self._on_run(run_id, work)

    def _on_run(
        self,
        run_id: str,
        work: Callable[[Transaction, Run, LiveRun, float], T],
        size: int = 0,
        create: bool = True,
    ) -> Future[T]:
        def locked(tx: Transaction) -> T:
            now = time.time()
            run = runs.lock_or_create(tx, run_id, now) if create else runs.lock(tx, run_id)
            return work(tx, run, self._live.get(tx, run), now)

        return self._db.submit(locked, run_id=run_id, size=size)

    def _add(self, tx: Transaction, run: Run, live: LiveRun, batch: Batch, now: float) -> Receipt:
        attempt = attempts.attempt_of(tx, run, live, Sender(batch.launch, batch.launch_time, batch.rank), now)
        if batch.writer and batch.seq is not None and not writers.admit(tx, run, batch.writer, batch.seq):
            return _receipt(run, live, attempt)._replace(duplicate=True)
        frames = batch.frames
        if batch.skip_known:
            frames = without_known(tx, run, frames, live.series, attempt.pk, batch.rank)
        if not frames:
            return _receipt(run, live, attempt)._replace(duplicate=bool(batch.frames))

        rules = self._rulebook.current(tx)
        live.current_engine(tx, run, rules)
        added = appending.append(tx, run, live, frames, attempt.pk, batch.rank, now)
        attempts.resume_if_outliving(tx, run, live, attempt, added.last_time, now)
        progress = self._progress(tx, run, added, now) if attempt.pk == live.attempts[-1].pk else {}
        runs.change(
            tx,
            run,
            last_batch=run.last_batch + 1,
            point_count=run.point_count + added.points,
            journal_points=run.journal_points + added.points,
            **progress,
        )
        tx.announce("points", run.id)
        if added.rewrites_history:
            tx.announce("rewind", run.id)
            judging.judge_again(tx, run, live, rules, now)
        else:
            judging.judge_batch(tx, run, live, rules, added.entry, now)
        return _receipt(run, live, attempt)._replace(stored=added.points)

    def _progress(self, tx: Transaction, run: Run, added: Appended, now: float) -> dict[str, object]:
        """The run's fields that a batch from its newest attempt moves."""
        # Only an attempt's first batch, which has no step yet, can take the step back.
        rewinds = added.rewrites_history and pace.of_run(run).step is None
        step = added.span.last if run.step is None or rewinds else max(run.step, added.span.last)
        # A dead trainer's spool, synced later, holds only what was logged before it went silent.
        if run.status == "lost" and added.last_time < run.last_seen + self._lost_after / 2:
            return {"step": step}
        status.heard_from(tx, run, now)
        return {"step": step, "last_seen": now, "pace": pace.advanced(run, added.span.last, now)}


def _receipt(run: Run, live: LiveRun, attempt: Attempt) -> Receipt:
    if run.has_ended:
        return Receipt(run.status, [])
    # A request made before any attempt began is meant for the first.
    first = live.attempts[0].pk
    return Receipt(
        run.status, [asked for asked in live.requests if (asked.attempt_pk or first) == attempt.pk]
    )
