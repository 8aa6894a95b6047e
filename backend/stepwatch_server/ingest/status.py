"""Changing a run's status, and the alerts that follow from it."""

from stepwatch_server.alerts import lifecycle
from stepwatch_server.detect import liveness
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest import pace, replay
from stepwatch_server.store import events, runs
from stepwatch_server.store.events import Event
from stepwatch_server.store.runs import Run, Status
from stepwatch_server.store.transaction import Transaction

# Rules that do not read points, and whose alerts a replay therefore leaves alone.
PRESENCE_RULES = (*liveness.CLOCK_RULES, "run_failed")


def change(tx: Transaction, run: Run, status: Status, reason: str | None, now: float) -> None:
    if status == run.status:
        return
    ended = None if status in ("running", "lost") else now
    runs.change(tx, run, status=status, status_reason=reason, ended=ended)
    text = f"{status}: {reason}" if reason else status
    events.add(tx, run, Event(events.new_id(), None, "status", run.step, now, text, None))
    tx.announce("run", run.id)


def report(tx: Transaction, run: Run, rules: RuleSet, status: Status, reason: str | None, now: float) -> None:
    """Take the trainer's word for its status."""
    runs.change(tx, run, last_seen=now)
    change(tx, run, status, reason, now)
    if status != "failed":
        lifecycle.resolve(tx, run, PRESENCE_RULES, now)
        return
    # The crash is recorded first, so that a stall which it ends is not announced as a recovery.
    if crash := liveness.judge_failure(rules, replay.context_of(tx, run), step=run.step, reason=reason):
        lifecycle.record(tx, run, [crash], now)
    lifecycle.resolve(tx, run, liveness.CLOCK_RULES, now)


def restart(
    tx: Transaction, run: Run, now: float, reason: str | None = None, sends_heartbeats: bool = False
) -> None:
    """Another attempt has become the newest, with a pace of its own."""
    runs.change(tx, run, pace=pace.starting(now), last_seen=now, sends_heartbeats=sends_heartbeats)
    change(tx, run, "running", reason, now)
    lifecycle.resolve(tx, run, PRESENCE_RULES, now)


def heard_from(tx: Transaction, run: Run, now: float) -> None:
    if run.status == "lost":
        change(tx, run, "running", None, now)
        lifecycle.resolve(tx, run, ["lost"], now)
