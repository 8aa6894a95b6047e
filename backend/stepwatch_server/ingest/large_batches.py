"""Judging a large batch off the writing thread, just before the transaction that stores it and its alerts."""

from collections.abc import Callable
from dataclasses import dataclass

from stepwatch.wire import Batch
from stepwatch_server.detect.finding import Finding
from stepwatch_server.ingest import appending, known, replay
from stepwatch_server.ingest.appending import Survey
from stepwatch_server.ingest.engines import Engines
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import journal
from stepwatch_server.store.runs import Attempt, Run

# What the writing thread takes on itself: some tens of milliseconds, even early in a run.
_MOST_SAMPLES = 2500
_TRACKS_PER_ROW = 24  # a row's other values cost next to nothing
_MOST_BYTES = 1 << 20
_MOST_NEW_NAMES = 1000


def is_large(locked: LockedRun, batch: Batch) -> bool:
    samples = size = names = 0
    for frame in batch.frames:
        samples += len(frame) * min(len(frame.names), _TRACKS_PER_ROW) + _TRACKS_PER_ROW
        size += len(frame.values)
        names += len(frame.names)
    new_names = names - len(locked.live.first_steps)
    return samples > _MOST_SAMPLES or size > _MOST_BYTES or new_names > _MOST_NEW_NAMES


@dataclass
class Judged:
    """A batch that the run's engines have had, though the store has not."""

    seen: Run
    engines: Engines | None
    survey: Survey | None  # None if all its points were known
    findings: list[Finding]

    def hand_back(self, locked: LockedRun, batch: Batch) -> bool:
        """Give the run its engines again. False if it has changed under them, on another replica perhaps."""
        run, seen = locked.run, self.seen
        # After a deadlock a job runs again, and by then they have had other batches too.
        engines, self.engines = self.engines, None
        if engines is None or engines.rules is not locked.rules or run.generation != seen.generation:
            return False
        if not replay.only_grew(run, seen) or (batch.skip_known and run.last_batch != seen.last_batch):
            return False
        replay.catch_up(locked.tx, run, engines, after=seen.last_batch)
        locked.live.engines, locked.live.fed_batch = engines, run.last_batch
        return True


def judging_of(db: Database, locked: LockedRun, attempt: Attempt, batch: Batch) -> Callable[[], Judged]:
    """Borrows the run's engines. What it gives is for an interlude, in which no other job uses `live`."""
    run, live, newest_pk = locked.run, locked.live, locked.newest.pk
    appending.check_room(live, {name for frame in batch.frames for name in frame.names})
    engines = locked.engines()
    live.engines = None

    def judge() -> Judged:
        with db.read() as reader:
            if not (survey := known.survey_of_new(reader, locked, attempt, batch)):
                return Judged(run, engines, None, [])
            if (step := appending.goes_back_to(live, attempt, survey, batch.resumed_from)) is not None:
                replay.go_back(reader, run, engines, step)
        entry = journal.StoredBatch(attempt.pk, batch.rank, survey.frames)
        return Judged(run, engines, survey, engines.feed(entry, newest_pk, db.writer.giving_way()))

    return judge
