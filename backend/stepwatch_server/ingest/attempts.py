"""Which attempt a message belongs to, and which attempt is the newest."""

from typing import NamedTuple

from msgspec.structs import replace

from stepwatch_server.alerts import lifecycle
from stepwatch_server.detect.liveness import KILLS_COUNTED_FOR
from stepwatch_server.ingest import deleting, status
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store import presence, runs
from stepwatch_server.store.runs import Attempt

NO_LAUNCH = ""

_RELAUNCH = " #"  # between a key that has been used again, and the count
_CLOCK_NOISE = 0.5  # an offset below this is the request's own delay
_RECENT = 900.0  # for this long after its last points, a run without heartbeats is taken to be alive


class Sender(NamedTuple):
    launch: str | None = None
    launch_time: float | None = None
    rank: int = 0
    clock_offset: float | None = None  # the server's clock minus the sender's, if that was stated

    def on_server_clock(self, time: float, estimated_offset: float | None = None) -> float:
        offset = (estimated_offset or 0.0) if self.clock_offset is None else self.clock_offset
        return time + offset if abs(offset) > _CLOCK_NOISE else time


def attempt_of(locked: LockedRun, sender: Sender, is_history: bool = False) -> Attempt:
    """The sender's attempt, begun if its launch is new. With no key, the newest attempt.

    History, such as an imported log, never takes the place of a trainer that is alive.
    """
    attempts = locked.live.attempts
    if sender.launch is None and attempts:
        return attempts[-1]
    key = launch = sender.launch or NO_LAUNCH
    by_launch = {attempt.launch: attempt for attempt in attempts}
    # A launcher that restarts its workers may give them the key that they had.
    count = 1
    while attempt := by_launch.get(launch):
        count += 1
        launch = f"{key}{_RELAUNCH}{count}"
        ranks = locked.live.ranks[attempt.pk]
        # The first clients' events do not say which rank they are from, but the time of their launch does.
        rank = next(
            (one for one in ranks.values() if one.launch_time == sender.launch_time), ranks.get(sender.rank)
        )
        is_later_process = rank and rank.launch_time and (sender.launch_time or 0) > rank.launch_time
        if not (rank and is_later_process and (rank.ending or launch in by_launch)):
            return attempt
    if sender.launch is not None:
        deleting.refuse_if_deleted(locked.tx, locked.run.id, key)
    return _begin(locked, launch, _start_of(locked, sender, is_history))


def has_live_trainer(locked: LockedRun) -> bool:
    run = locked.run
    if not locked.live.attempts or run.source in runs.QUIET_SOURCES:
        return False
    if run.status != "running":
        return any(rival.sends_heartbeats for rival in presence.live_rivals(run))
    # A watcher reads the same logs as an import does, and says for itself which of the two this is.
    return run.sends_heartbeats or (run.source != "watch" and locked.now - run.last_seen < _RECENT)


def promote(locked: LockedRun, attempt: Attempt, reason: str | None = None) -> None:
    """Make an attempt the newest, whatever its launch time said."""
    former = locked.newest
    locked.engines()  # while the journal's batches are still the newest attempt's
    locked.change_attempt(attempt, started=_after_all(locked), outlived_pk=None, outlived_from=None)
    _sort(locked)
    _hand_over(locked, former, reason)


def _start_of(locked: LockedRun, sender: Sender, is_history: bool) -> float:
    if sender.launch_time is None:
        started = _after_all(locked)
    else:
        # Whatever its clock says, it cannot have begun after it was heard from.
        started = min(sender.on_server_clock(sender.launch_time), locked.now)
    if is_history and locked.run.source != "watch" and has_live_trainer(locked):
        return min(started, locked.newest.started - 0.001)
    return started


def _after_all(locked: LockedRun) -> float:
    return max([locked.now, *(attempt.started + 0.001 for attempt in locked.live.attempts[-1:])])


def _begin(locked: LockedRun, launch: str, started: float) -> Attempt:
    tx, run, live = locked.tx, locked.run, locked.live
    former = live.attempts[-1] if live.attempts else None
    if former:
        locked.engines()  # while the journal's batches are still the newest attempt's
    attempt = runs.add_attempt(tx, run, launch, started, None if run.source == "import" else run.source)
    live.attempts.append(attempt)
    _sort(locked)
    locked.invalidate_others()
    if former and attempt is locked.newest:
        _hand_over(locked, former)
    elif not former and run.has_ended and launch != NO_LAUNCH:
        # A run that crashed before it logged anything has ended, though it had no attempt.
        status.restart(tx, run, locked.now)
    return attempt


def _sort(locked: LockedRun) -> None:
    locked.live.attempts.sort(key=lambda attempt: (attempt.started, attempt.pk))
    locked.tx.announce("timeline", locked.run.id)


def _hand_over(locked: LockedRun, former: Attempt, reason: str | None = None) -> None:
    """`locked.newest` has just taken the place of `former`."""
    tx, run, now = locked.tx, locked.run, locked.now
    others = presence.earlier(run)
    own = others.pop(locked.newest.pk, None)
    last = replace(presence.newest(run), earlier_pk=former.pk)
    if own and own.is_rival:
        # Two jobs ran side by side. That one goes on does not make the other's death good.
        lifecycle.resolve(tx, run, ["shared_id"], now)
        kept = [*others.values(), *([replace(last, rival_since=now)] if last.status in status.DEATHS else [])]
    else:
        # Those that were running have most likely been replaced. If not, they will be heard from.
        running = (one for one in (*others.values(), last) if not one.has_ended)
        kept = [
            replace(one, status="running", rival_since=None)
            for one in running
            if now - one.last_seen < KILLS_COUNTED_FOR
        ]
    presence.keep_earlier(tx, run, kept)
    locked.engines().hand_over(former.pk, locked.newest.pk)
    locked.save_engines()
    status.restart(tx, run, now, reason, sends_heartbeats=bool(locked.live.ranks[locked.newest.pk]))
    if own:
        runs.change(tx, run, step=own.step, pace=own.pace)
