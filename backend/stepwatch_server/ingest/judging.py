"""Running the rules over a run inside a transaction, and recording what they find."""

import logging
from collections.abc import Callable
from typing import TypeVar

from stepwatch_server.alerts import lifecycle
from stepwatch_server.detect.engine import Engine
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest import replay
from stepwatch_server.ingest.live import LiveRun
from stepwatch_server.ingest.status import PRESENCE_RULES
from stepwatch_server.store import rule_states, runs
from stepwatch_server.store.points import journal
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")

# A longer run is replayed in the background, so that it does not hold up other runs' batches.
INLINE_REPLAY_POINTS = 50_000
# So is a run that calls for one with every batch: beyond a burst, this many points a second are allowed.
_INLINE_REPLAY_RATE = 10_000
_INLINE_REPLAY_BURST_SECONDS = 20


def judge_batch(
    tx: Transaction, run: Run, live: LiveRun, rules: RuleSet, entry: journal.Entry, now: float
) -> None:
    """Judge the batch just appended. `live.engine` has seen those before it, or is None."""
    if run.replay_due:
        return
    engine = live.engine
    findings = _contained(run, lambda: engine.feed(entry.frames, entry.rank)) if engine else None
    if engine is None or findings is None or engine.saw_late_points:
        judge_again(tx, run, live, rules, now)
    else:
        live.fed_batch = run.last_batch
        lifecycle.record(tx, run, findings, now)
        _note_reach(tx, run, engine)


def judge_again(tx: Transaction, run: Run, live: LiveRun, rules: RuleSet, now: float) -> None:
    """Judge the run from its start: now if it is short, and otherwise soon."""
    if _claim_inline_replay(run, live, now) and (
        engine := _contained(run, lambda: replay.replay(tx, run, rules))
    ):
        settle(tx, run, live, engine, rules, now)
    else:
        live.adopt(None, rules, run)
        live.invalidate_others(tx, run, replay_due=True)


def settle(tx: Transaction, run: Run, live: LiveRun, engine: Engine, rules: RuleSet, now: float) -> None:
    """Make a replayed engine the run's own, and bring the alerts into line with it."""
    lifecycle.reconcile(tx, run, engine.findings(), now, PRESENCE_RULES)
    rule_states.save(tx, run, engine.snapshot())
    live.adopt(engine, rules, run)
    _note_reach(tx, run, engine)
    live.invalidate_others(tx, run, replay_due=False)


def _note_reach(tx: Transaction, run: Run, engine: Engine) -> None:
    if run.judged != engine.can_judge:
        runs.change(tx, run, judged=engine.can_judge)
        tx.announce("run", run.id)


def _claim_inline_replay(run: Run, live: LiveRun, now: float) -> bool:
    paid_off = max(live.replays_paid_off, now) + run.point_count / _INLINE_REPLAY_RATE
    if (
        run.replay_due
        or run.point_count > INLINE_REPLAY_POINTS
        or paid_off > now + _INLINE_REPLAY_BURST_SECONDS
    ):
        return False
    live.replays_paid_off = paid_off
    return True


def _contained(run: Run, judge: Callable[[], T]) -> T | None:
    """The engine contains a failing rule. Should it fail itself, the points still matter more."""
    try:
        return judge()
    except Exception:
        log.exception("the rule engine failed on run %s; its points are stored all the same", run.id)
        return None
