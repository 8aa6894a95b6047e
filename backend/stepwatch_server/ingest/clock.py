"""Noticing what no batch can say: that a run has gone silent, stalled or slowed."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from stepwatch_server.alerts import lifecycle
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.detect.engine import RunContext
from stepwatch_server.detect.finding import SEVERITY_ORDER, Finding
from stepwatch_server.detect.liveness import CLOCK_RULES, judge_liveness
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.errors import Unavailable
from stepwatch_server.ingest import pace, replay, status
from stepwatch_server.ingest.cadence import Cadence
from stepwatch_server.periodic import Periodic
from stepwatch_server.store import alerts, runs
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.database import Database
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

_TICK_SECONDS = 1.0
_BLACKOUT_SECONDS = 15  # a longer gap between ticks means that this machine was frozen or asleep
_ACTIVE_SECONDS = 5


class _Ruling(NamedTuple):
    raised: list[Finding]
    cleared: list[str]
    is_lost: bool


class Clock(Periodic):
    def __init__(self, db: Database, rulebook: RuleBook, cadence: Cadence, lost_after: float) -> None:
        super().__init__("clock", min(_TICK_SECONDS, lost_after / 4), self._tick)
        self._db = db
        self._rulebook = rulebook
        self._cadence = cadence
        self._lost_after = lost_after
        self._listening_since = self._last_tick = time.time()
        self._contexts: dict[tuple[int, int], RunContext] = {}

    def _tick(self) -> None:
        now = time.time()
        writable_since = self._db.writer.available_since
        if now - self._last_tick > _BLACKOUT_SECONDS:
            self._listening_since = now
        self._listening_since = max(self._listening_since, writable_since or now)
        self._last_tick = now
        if writable_since is None:
            # With every trainer gone, nothing else would find out that the database is back.
            self._db.probe().result()
        try:
            self._look(now)
        except Unavailable:
            self._listening_since = now
            raise

    def _look(self, now: float) -> None:
        with self._db.read() as reader:
            running = runs.running(reader)
            rules = self._rulebook.current(reader)
            firing = alerts.firing(reader)
            self._contexts = {
                _edition(run): self._contexts.get(_edition(run)) or replay.context_of(reader, run)
                for run in running
            }
        self._cadence.update(active_runs=sum(now - run.last_seen < _ACTIVE_SECONDS for run in running))
        due = [
            run
            for run in running
            if any(self._rule_on(run, rules, self._contexts[_edition(run)], firing.get(run.pk, ()), now))
        ]
        for written in [self._db.submit(partial(self._act, run.id), run_id=run.id) for run in due]:
            written.result()

    def _act(self, run_id: str, tx: Transaction) -> None:
        """Rule again with the run locked: a batch, or another replica's clock, may have come first."""
        run = runs.try_lock(tx, run_id)
        if run is None or run.status != "running":
            return
        now = time.time()
        firing = alerts.firing(tx, [run.pk]).get(run.pk, ())
        ruling = self._rule_on(run, self._rulebook.current(tx), replay.context_of(tx, run), firing, now)
        if ruling.is_lost:
            status.change(tx, run, "lost", None, now)
        lifecycle.record(tx, run, ruling.raised, now)
        lifecycle.resolve(tx, run, ruling.cleared, now)

    def _rule_on(
        self, run: Run, rules: RuleSet, context: RunContext, firing: Sequence[Alert], now: float
    ) -> _Ruling:
        run_pace = pace.of_run(run)
        findings = judge_liveness(
            rules,
            context,
            run_pace,
            now=now,
            last_contact=run.last_seen,
            sends_heartbeats=run.sends_heartbeats,
            server_up_since=self._listening_since,
            lost_after=self._lost_after,
            started=run_pace.time or run.created,
        )
        holding = {finding.rule for finding in findings}
        own = {alert.rule: alert for alert in firing if alert.rule in CLOCK_RULES}
        raised = [f for f in findings if f.rule not in own or _escalates(f, own[f.rule])]
        # A pause ends when the run stirs. A restart of the server only stops it from being counted.
        stirred = {"quiet": run.last_seen, "lost": run.last_seen, "no_progress": run_pace.time}
        cleared = [r for r, alert in own.items() if r not in holding and stirred.get(r, now) > alert.fired_at]

        lost_rule = rules.rule_for("lost", context)
        silence = now - max(run.last_seen, self._listening_since)
        if lost_rule and lost_rule.enabled:
            return _Ruling(raised, cleared, "lost" in holding)
        return _Ruling(raised, cleared, run.sends_heartbeats and silence >= self._lost_after)


def _edition(run: Run) -> tuple[int, int]:
    return run.pk, run.generation


def _escalates(finding: Finding, alert: Alert) -> bool:
    return SEVERITY_ORDER[finding.severity] > SEVERITY_ORDER[alert.severity]
