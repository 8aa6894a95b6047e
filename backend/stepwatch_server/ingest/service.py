"""Everything that changes a run. Each method is one transaction, and its future resolves after the commit."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from stepwatch.wire import Batch, CheckIn, Orders
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.detect.finding import Severity
from stepwatch_server.ingest import (
    appending,
    attempts,
    check_ins,
    deleting,
    editing,
    endings,
    judging,
    known,
    large_batches,
    life,
    replay,
    statements,
    status,
)
from stepwatch_server.ingest.attempts import Sender
from stepwatch_server.ingest.cadence import Cadence
from stepwatch_server.ingest.clock import Clock
from stepwatch_server.ingest.echoes import Echoes
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.ingest.large_batches import Judged
from stepwatch_server.ingest.live import LiveRuns, LockedRun, OpenRequest
from stepwatch_server.ingest.media import MediaIntake
from stepwatch_server.ingest.replayer import Replayer
from stepwatch_server.ingest.sealer import Sealer
from stepwatch_server.ingest.status import StatusReport
from stepwatch_server.ingest.trials import Trials
from stepwatch_server.store import deletions, events, presence, runs, writers
from stepwatch_server.store.database import Database
from stepwatch_server.store.events import Event
from stepwatch_server.store.runs import Attempt, Status
from stepwatch_server.store.transaction import Transaction
from stepwatch_server.store.writer import Interlude, Work

T = TypeVar("T")

_ANONYMOUS = Sender()
_MOST_INTERLUDES = 3  # a batch whose run keeps changing on other replicas is then judged like any other


class Caution(NamedTuple):
    """Something that a trainer should tell its user."""

    code: Literal["shared_id"]
    text: str


class Receipt(NamedTuple):
    status: Status
    requests: list[OpenRequest]
    warnings: list[Caution]
    stored: int = 0
    duplicate: bool = False


_NO_NEWS = Receipt("running", [], [])


class Ingest:
    def __init__(self, db: Database, rulebook: RuleBook, lost_after: float) -> None:
        self._db = db
        self._lost_after = lost_after
        self._live = LiveRuns(rulebook, db.writer)
        self._echoes = Echoes()
        db.changes.listen(self._echoes.hear)
        self.cadence = Cadence()
        self.sealer = Sealer(db, self._live)
        self.replayer = Replayer(db, self._live, rulebook, self.sealer)
        self.clock = Clock(db, rulebook, self.cadence, lost_after)
        self._trials = Trials(db)
        self.media = MediaIntake(self._from, self._add)

    def start(self) -> None:
        for worker in (self.sealer, self.replayer, self.clock, self._trials):
            worker.start()

    def stop(self) -> None:
        for worker in (self.media, self._trials, self.clock, self.replayer, self.sealer):
            worker.stop()

    def add_batch(self, run_id: str, batch: Batch, clock_offset: float | None = None) -> Future[Receipt]:
        """`batch` must have passed `validation.checked`."""
        sender = Sender(batch.launch, batch.launch_time, batch.rank, clock_offset)
        size = sum(len(frame.values) for frame in batch.frames)
        return self._from(sender, run_id, partial(self._take, sender, batch, None, _MOST_INTERLUDES), size)

    def heartbeat(self, run_id: str, sender: Sender) -> Future[Receipt]:
        def work(locked: LockedRun) -> Receipt:
            attempt = attempts.attempt_of(locked, sender)
            life.note_heartbeat(locked, attempt, sender)
            return self._receipt(locked, attempt, heartbeat_of=sender)

        within = min(self.cadence.interval_for(run_id), self._lost_after / 10)
        if not self._echoes.is_echo(run_id, sender, within):
            return self._from(sender, run_id, work)
        answered: Future[Receipt] = Future()
        answered.set_result(_NO_NEWS)
        return answered

    def check_in(self, run_id: str, sender: Sender, told: CheckIn) -> Future[Orders]:
        def work(locked: LockedRun) -> Orders:
            return check_ins.take(locked, attempts.attempt_of(locked, sender), told)

        return self._from(sender, run_id, work)

    def report(
        self, run_id: str, edit: Edit, sender: Sender = _ANONYMOUS, told: StatusReport | None = None
    ) -> Future[Status]:
        """A trainer's description of its run, and perhaps a new status. Creates the run if it is new."""

        def work(locked: LockedRun) -> Status:
            if edit.source in runs.QUIET_SOURCES and _would_mute_a_trainer(locked, sender, edit):
                editing.fill_gaps(locked, edit)
                status.note_refused_muting(locked.tx, locked.run, edit.source, told, locked.now)
            elif sender.launch is None:
                editing.apply(locked, edit)
                if told:
                    endings.take_from_anyone(locked, told)
            else:
                attempt = attempts.attempt_of(locked, sender)
                editing.apply_from(locked, attempt, edit)
                if told:
                    endings.take_from_rank(locked, attempt, sender, told, self._lost_after)
            return locked.run.status

        starts_afresh = sender.launch is None and edit.introduces_a_run and told is None
        return self._from(sender, run_id, work, starts_afresh=starts_afresh)

    def edit(self, run_id: str, edit: Edit) -> Future[None]:
        """A person's change to a run that exists."""

        def work(tx: Transaction) -> None:
            editing.apply(self._live.open(tx, runs.lock(tx, run_id), time.time()), edit, by_person=True)

        return self._db.submit(work, run_id=run_id)

    def delete(self, run_id: str) -> None:
        self._db.write(partial(deleting.delete, run_id=run_id), run_id=run_id, urgent=True)

    def add_event(
        self, run_id: str, event: Event, sender: Sender, severity: Severity = "warning"
    ) -> Future[None]:
        def work(locked: LockedRun) -> None:
            statements.take(locked, attempts.attempt_of(locked, sender), event, severity)

        return self._from(sender, run_id, work)

    def _from(
        self,
        sender: Sender,
        run_id: str,
        work: Callable[[LockedRun], T | Interlude[T]],
        size: int = 0,
        starts_afresh: bool = False,
    ) -> Future[T]:
        return self._db.submit(self._locking(sender, run_id, work, starts_afresh), run_id=run_id, size=size)

    def _locking(
        self,
        sender: Sender,
        run_id: str,
        work: Callable[[LockedRun], T | Interlude[T]],
        starts_afresh: bool = False,
    ) -> Work[T]:
        """Work on a sender's run, which is created if it is new and was not deleted under this sender."""

        def with_lock(tx: Transaction) -> T | Interlude[T]:
            now = time.time()
            if (run := runs.try_lock(tx, run_id)) is None:
                if starts_afresh:
                    deletions.forget(tx, run_id)
                deleting.refuse_if_deleted(tx, run_id, sender.launch)
                run = runs.lock_or_create(tx, run_id, now)
            return work(self._live.open(tx, run, now))

        return with_lock

    def _take(
        self, sender: Sender, batch: Batch, judged: Judged | None, interludes: int, locked: LockedRun
    ) -> Receipt | Interlude[Receipt]:
        """A large batch comes here twice: to be judged on another thread, and then to be stored."""
        if not judged and not large_batches.is_large(locked, batch):
            return self._add(locked, sender, batch)
        is_resent = batch.writer and writers.has_sent(locked.tx, locked.run, batch.writer, batch.seq or 0)
        if judged and not is_resent and judged.hand_back(locked, batch):
            return self._add(locked, sender, batch, judged)
        if is_resent or not interludes:
            return self._add(locked, sender, batch)
        attempt = attempts.attempt_of(locked, sender, is_history=batch.skip_known)
        judge = large_batches.judging_of(self._db, locked, attempt, batch)
        return Interlude(
            lambda: self._locking(
                sender, locked.run.id, partial(self._take, sender, batch, judge(), interludes - 1)
            )
        )

    def _add(self, locked: LockedRun, sender: Sender, batch: Batch, judged: Judged | None = None) -> Receipt:
        tx, run = locked.tx, locked.run
        attempt = attempts.attempt_of(locked, sender, is_history=batch.skip_known)
        if batch.writer and batch.seq is not None and not writers.admit(tx, run, batch.writer, batch.seq):
            return self._receipt(locked, attempt)._replace(duplicate=True)
        survey = judged.survey if judged else known.survey_of_new(tx, locked, attempt, batch)
        if not survey:
            return self._receipt(locked, attempt)._replace(duplicate=bool(batch.frames))

        engines = locked.engines()  # before the batch is stored, so that it is fed once
        if (
            not judged
            and (step := appending.goes_back_to(locked.live, attempt, survey, batch.resumed_from)) is not None
        ):
            replay.go_back(tx, run, engines, step)
        was_newest = attempt is locked.newest
        added = appending.append(locked, survey, attempt.pk, batch.rank)
        if batch.resumed_from is not None and attempt.resumed_from is None:
            locked.change_attempt(attempt, resumed_from=batch.resumed_from)
            added = added._replace(supersedes=True)
        progress = life.note_points(locked, attempt, sender, added, batch.skip_known, self._lost_after)
        runs.change(
            tx,
            run,
            last_batch=run.last_batch + 1,
            point_count=run.point_count + added.points,
            journal_points=run.journal_points + added.points,
            **(progress or {}),
        )
        locked.live.fed_batch = run.last_batch
        tx.announce("points", run.id)
        findings = judged.findings if judged else engines.feed(added.entry, locked.newest.pk)
        if attempt is locked.newest:
            judging.judge_newest(locked, added, findings, rewrites_history=added.supersedes or not was_newest)
        elif progress is not None:
            judging.judge_rival(locked, attempt, added, findings)
        else:
            judging.judge_history(locked, added, findings)
        # So that nobody has to feed a large batch again, and it is known which rules have seen the journal.
        if judged or run.last_batch == 1:
            locked.save_engines()
        if run.status == "finished":
            status.review_finish(tx, run, locked.rules, locked.now)
        return self._receipt(locked, attempt)._replace(stored=added.points)

    def _receipt(self, locked: LockedRun, attempt: Attempt, heartbeat_of: Sender | None = None) -> Receipt:
        receipt = self._news_for(locked, attempt)
        if attempt is locked.newest and receipt == _NO_NEWS and not presence.live_rivals(locked.run):
            self._echoes.note(locked, heartbeat_of)
        else:
            self._echoes.forget(locked.run.id)
        return receipt

    def _news_for(self, locked: LockedRun, attempt: Attempt) -> Receipt:
        run = locked.run
        job = presence.rivals(run).get(attempt.pk) or presence.newest(run)
        if job.has_ended:
            # One rank's crash ends the run, and leaves the others to be stopped.
            return Receipt(run.status, _hand_out(locked, attempt, only_broken=True), [])
        alive = [
            one.earlier_pk or locked.newest.pk
            for one in (presence.newest(run), *presence.live_rivals(run))
            if one.status == "running" and locked.now - one.last_seen < self._lost_after
        ]
        text = (
            f"another live job is logging to run {run.id!r}. Both are watched, but their points share its "
            "charts. Give each job its own id, or use attach=True to add points to a run."
        )
        warnings = [Caution("shared_id", text)] if len(alive) > 1 and attempt.pk in alive else []
        return Receipt(run.status, _hand_out(locked, attempt), warnings)


def _hand_out(locked: LockedRun, attempt: Attempt, only_broken: bool = False) -> list[OpenRequest]:
    requests = [asked for asked in locked.requests_of(attempt) if asked.broken or not only_broken]
    if unseen := [asked.id for asked in requests if not asked.is_seen]:
        events.move_requests(locked.tx, locked.run, unseen, "seen")
    return requests


def _would_mute_a_trainer(locked: LockedRun, sender: Sender, edit: Edit) -> bool:
    """A launch may say that it is a demo. An import is never the trainer itself."""
    return (sender.launch is None or edit.source == "import") and attempts.has_live_trainer(locked)
