"""Noticing what no batch can say: that a job has gone silent, stalled or slowed, or has not come back."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from stepwatch_server.alerts import lifecycle
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.detect import liveness
from stepwatch_server.detect.engine import RunContext
from stepwatch_server.detect.finding import SEVERITY_ORDER, Finding
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.errors import Unavailable
from stepwatch_server.ingest import pace, replay, status
from stepwatch_server.ingest.cadence import Cadence
from stepwatch_server.periodic import Periodic
from stepwatch_server.store import alerts, presence, runs
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.database import Database
from stepwatch_server.store.presence import Presence
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

_TICK_SECONDS = 1.0
# With hundreds of runs it ticks less often, to stay within this share. Its limits are minutes.
_SHARE_OF_A_CORE, _SLOWEST_TICKS = 0.015, 3
_BLACKOUT_SECONDS = 15  # a longer gap between ticks means that this machine was frozen or asleep
_ACTIVE_SECONDS = 5
_WANDB_LOST_AFTER = 90  # its client's keep-alives are 30 s apart, and its retries after an outage up to 60 s


class _Ruling(NamedTuple):
    """What has changed for one attempt."""

    job: Presence
    raised: Sequence[Finding] = ()
    cleared: Sequence[str] = ()
    is_lost: bool = False
    ends_wait: bool = False  # nothing more is expected of the run


class Clock(Periodic):
    def __init__(self, db: Database, rulebook: RuleBook, cadence: Cadence, lost_after: float) -> None:
        self._quickest = min(_TICK_SECONDS, lost_after / 4)
        super().__init__("clock", self._quickest, self.tick)
        self._db = db
        self._rulebook = rulebook
        self._cadence = cadence
        self._lost_after = lost_after
        self._listening_since = self._last_tick = time.time()
        self._contexts: dict[tuple[int, int], RunContext] = {}

    def tick(self) -> None:
        now = time.time()
        writable_since = self._db.writer.available_since
        if now - self._last_tick > _BLACKOUT_SECONDS:
            self._listening_since = now
        self._listening_since = max(self._listening_since, writable_since or now)
        self._last_tick = now
        if writable_since is None:
            # With every trainer gone, nothing else would find out that the database is back.
            self._db.probe().result()
        began = time.thread_time()
        try:
            self._look(now)
        except Unavailable:
            self._listening_since = now
            raise
        rest = min((time.thread_time() - began) / _SHARE_OF_A_CORE, _SLOWEST_TICKS * self._quickest)
        self._interval = max(self._quickest, rest)

    def _look(self, now: float) -> None:
        with self._db.read() as reader:
            watched = runs.running_or_awaited(reader)
            rules = self._rulebook.current(reader)
            firing = alerts.firing(reader)
            self._contexts = {
                _edition(run): self._contexts.get(_edition(run)) or replay.context_of(reader, run)
                for run in watched
            }
        self._cadence.update(active_runs=sum(now - run.last_seen < _ACTIVE_SECONDS for run in watched))
        due = [
            run
            for run in watched
            if self._rule_on(run, rules, self._contexts[_edition(run)], firing.get(run.pk, ()), now)
            # Its large batch is being judged. It is alive, and waiting for it would hold up the others.
            and not self._db.writer.is_in_interlude(run.id)
        ]
        for written in [self._db.submit(partial(self._act, run.id), run_id=run.id) for run in due]:
            written.result()

    def _act(self, run_id: str, tx: Transaction) -> None:
        """Rule again with the run locked: a batch, or another replica's clock, may have come first."""
        if (run := runs.try_lock(tx, run_id)) is None:
            return
        now = time.time()
        firing = alerts.firing(tx, [run.pk]).get(run.pk, ())
        for ruling in self._rule_on(run, self._rulebook.current(tx), replay.context_of(tx, run), firing, now):
            if ruling.is_lost and _said_it_was_preempted(run, ruling.job):
                stop = status.StatusReport("stopped", "Pre-empted", "preemption")
                status.report(tx, run, ruling.job, self._rulebook.current(tx), stop, now)
                continue
            if ruling.is_lost:
                status.change(tx, run, ruling.job, "lost", None, now)
            lifecycle.record(tx, run, ruling.raised, now, ruling.job.earlier_pk)
            lifecycle.resolve(tx, run, ruling.cleared, now, ruling.job.earlier_pk)
            if ruling.ends_wait:
                runs.change(tx, run, awaited=False)

    def _rule_on(
        self, run: Run, rules: RuleSet, context: RunContext, firing: Sequence[Alert], now: float
    ) -> list[_Ruling]:
        """Only those that change something."""
        newest, live_rivals = presence.newest(run), presence.live_rivals(run)
        rival_pks = presence.rivals(run).keys()
        rulings = []
        for job in [newest, *live_rivals] if run.status == "running" else live_rivals:
            own = [
                a for a in firing if (a.attempt_pk if a.attempt_pk in rival_pks else None) == job.earlier_pk
            ]
            rulings.append(self._rule_on_job(run, job, rules, context, own, now))
        if run.awaited and not live_rivals:
            rulings.append(self._rule_on_wait(run, rules, context, now))
        return [ruling for ruling in rulings if any(ruling[1:])]

    def _rule_on_job(
        self,
        run: Run,
        job: Presence,
        rules: RuleSet,
        context: RunContext,
        firing: Sequence[Alert],
        now: float,
    ) -> _Ruling:
        job_pace = pace.of_run(job)
        lost_after = max(self._lost_after, _WANDB_LOST_AFTER if run.source == "wandb" else 0)
        findings = liveness.judge_liveness(
            rules,
            context,
            job_pace,
            now=now,
            last_contact=job.last_seen,
            sends_heartbeats=job.sends_heartbeats,
            server_up_since=self._listening_since,
            lost_after=lost_after,
            started=job_pace.time or run.created,
            shared_for=0.0 if job.is_rival else _shared_for(run),
            replaced=[] if job.is_rival else [one.last_seen for one in presence.replaced(run)],
        )
        holding = {finding.rule for finding in findings}
        own = {alert.rule: alert for alert in firing if alert.rule in liveness.RUNNING_RULES}
        raised = [f for f in findings if f.rule not in own or _escalates(f, own[f.rule])]
        # A pause ends when the run stirs. A restart of the server only stops it from being counted.
        stirred = {"quiet": job.last_seen, "lost": job.last_seen, "no_progress": job_pace.time}
        if now - self._listening_since < lost_after:
            stirred["kill_loop"] = 0.0  # no silence is long enough yet to count as a kill
        cleared = [r for r, alert in own.items() if r not in holding and stirred.get(r, now) > alert.fired_at]

        lost_rule = rules.rule_for("lost", context)
        silence = now - max(job.last_seen, self._listening_since)
        if lost_rule and lost_rule.enabled:
            return _Ruling(job, raised, cleared, "lost" in holding)
        return _Ruling(job, raised, cleared, job.sends_heartbeats and silence >= lost_after)

    def _rule_on_wait(self, run: Run, rules: RuleSet, context: RunContext, now: float) -> _Ruling:
        """A job that was stopped against its will has a while to come back."""
        job = presence.newest(run)
        grace = liveness.grace_to_resume(rules, context, self._lost_after)
        if grace is None or run.status != "stopped" or run.archived:
            return _Ruling(job, ends_wait=True)
        if now - max(run.ended or now, self._listening_since) < grace:
            return _Ruling(job)
        finding = liveness.judge_stop(
            rules, context, step=run.step, total_steps=run.total_steps, cause=run.stop_cause, seconds=grace
        )
        return _Ruling(job, [finding] if finding else [], ends_wait=True)


def _said_it_was_preempted(run: Run, job: Presence) -> bool:
    """W&B's client says so beforehand, and may have no time to say more."""
    return run.source == "wandb" and run.stop_cause == "preemption" and job.earlier_pk is None


def _shared_for(run: Run) -> float:
    """For how long the newest attempt and a rival have both been heard from."""
    spans = (min(one.last_seen, run.last_seen) - (one.rival_since or 0) for one in presence.live_rivals(run))
    return max(spans, default=0.0)


def _edition(run: Run) -> tuple[int, int]:
    return run.pk, run.generation


def _escalates(finding: Finding, alert: Alert) -> bool:
    return SEVERITY_ORDER[finding.severity] > SEVERITY_ORDER[alert.severity]
