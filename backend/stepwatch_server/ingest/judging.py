"""Running the rules over a run inside a transaction, and recording what they find."""

import logging

from stepwatch_server.alerts import lifecycle
from stepwatch_server.detect.engine import Engine
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest import replay
from stepwatch_server.ingest.live import LiveRun
from stepwatch_server.ingest.status import PRESENCE_RULES
from stepwatch_server.store import rule_states
from stepwatch_server.store.points import journal
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

log = logging.getLogger(__name__)

# A longer run is replayed in the background, so that it does not hold up other runs' batches.
INLINE_REPLAY_POINTS = 50_000


def judge_batch(
    tx: Transaction, run: Run, live: LiveRun, rules: RuleSet, entry: journal.Entry, now: float
) -> None:
    """Judge the batch just appended. `live.engine` has seen those before it, or is None."""
    if run.replay_due:
        return
    if live.engine is not None:
        try:
            findings = live.engine.feed(entry.frames, entry.rank)
        except Exception:
            # The engine contains a failing rule. Should it fail itself, the points still matter more.
            log.exception("the rule engine failed on run %s; its points are stored all the same", run.id)
            live.adopt(None, rules, run)
            live.invalidate_others(tx, run, replay_due=True)
            return
        if not live.engine.saw_late_points:
            live.fed_batch = run.last_batch
            if findings:
                lifecycle.record(tx, run, findings, now)
            return
    judge_again(tx, run, live, rules, now)


def judge_again(tx: Transaction, run: Run, live: LiveRun, rules: RuleSet, now: float) -> None:
    """Judge the run from its start: now if it is short, and otherwise soon."""
    if run.point_count <= INLINE_REPLAY_POINTS and not run.replay_due:
        settle(tx, run, live, replay.replay(tx, run, rules), rules, now)
    else:
        live.adopt(None, rules, run)
        live.invalidate_others(tx, run, replay_due=True)


def settle(tx: Transaction, run: Run, live: LiveRun, engine: Engine, rules: RuleSet, now: float) -> None:
    """Make a replayed engine the run's own, and bring the alerts into line with it."""
    lifecycle.reconcile(tx, run, engine.findings(), now, PRESENCE_RULES)
    rule_states.save(tx, run, engine.snapshot())
    live.adopt(engine, rules, run)
    live.invalidate_others(tx, run, replay_due=False)
