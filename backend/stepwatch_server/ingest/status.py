"""Changing the status of a run or of a rival attempt, and the alerts that follow from it."""

from typing import NamedTuple

from stepwatch.wire import StopCause
from stepwatch_server.alerts import finishes, lifecycle, trainer_alerts
from stepwatch_server.detect import liveness
from stepwatch_server.detect.liveness import PRESENCE_RULES
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest import pace, replay
from stepwatch_server.store import events, presence, runs
from stepwatch_server.store.events import Event
from stepwatch_server.store.presence import Presence
from stepwatch_server.store.runs import Run, Source, Status
from stepwatch_server.store.transaction import Transaction

DEATHS = ("failed", "lost")

_STILL_ALIVE = "its trainer is still alive"


class StatusReport(NamedTuple):
    """What a sender says of how it stands."""

    status: Status
    reason: str | None = None
    stop_cause: StopCause | None = None
    exit_code: int | None = None
    output: str | None = None
    is_deliberate: bool = False  # something besides the status shows that a finish was no crash

    @property
    def is_ending(self) -> bool:
        return self.status not in ("running", "lost")


def change(tx: Transaction, run: Run, job: Presence, status: Status, reason: str | None, now: float) -> None:
    if status == job.status:
        return
    text = f"{status}: {reason}" if reason else status
    columns = presence.columns(run, job, status=status)
    if job.earlier_pk is None:
        columns.update(status_reason=reason, ended=now if job.has_ended else None)
    else:
        text = f"an earlier launch: {text}"
    runs.change(tx, run, **columns)
    _note(tx, run, job, text, now)


def report(tx: Transaction, run: Run, job: Presence, rules: RuleSet, told: StatusReport, now: float) -> None:
    """Take a sender's word for the status of the newest attempt, or of a rival."""
    if job.earlier_pk is None:
        cause = told.stop_cause if told.status == "stopped" else None
        exit_code = run.exit_code if told.exit_code is None else told.exit_code
        awaited = run.awaited or cause in liveness.UNWANTED_STOPS
        runs.change(tx, run, stop_cause=cause, exit_code=exit_code, awaited=awaited)
        tx.announce("run", run.id)
    if told.status == job.status:
        return
    presence.change(tx, run, job, last_seen=now)
    change(tx, run, job, told.status, told.reason, now)
    if told.status == "failed":
        # The crash is recorded first, so that a stall which it ends is not announced as a recovery.
        _record_crash(tx, run, job, rules, told, now)
        lifecycle.resolve(tx, run, set(PRESENCE_RULES) - {"run_failed"}, now, job.earlier_pk)
    elif job.earlier_pk is not None and told.is_ending:
        _dismiss(tx, run, job, now)
    else:
        lifecycle.resolve(tx, run, PRESENCE_RULES, now, job.earlier_pk)
        if told.status == "finished":
            judge_finish(tx, run, rules, now, told.is_deliberate)
            finishes.tell(tx, run, now)


def report_overtaken_crash(
    tx: Transaction, run: Run, job: Presence, rules: RuleSet, told: StatusReport, now: float
) -> None:
    """The next attempt was heard of first. The crash is told as it would have been in the right order."""
    presence.change(tx, run, job, rival_since=now, status="failed")
    _record_crash(tx, run, job, rules, told, now)
    _dismiss(tx, run, job, now)


def judge_finish(tx: Transaction, run: Run, rules: RuleSet, now: float, is_deliberate: bool = False) -> None:
    """An import calls every log finished, so its word is not questioned."""
    finding = liveness.judge_finish(
        rules,
        replay.context_of(tx, run),
        step=run.step,
        total_steps=run.total_steps,
        # Our client tells a crash from a finish. W&B's passes on whatever the trainer says.
        is_deliberate=is_deliberate or (run.sends_heartbeats and run.source != "wandb"),
    )
    if finding and run.source != "import":
        lifecycle.record(tx, run, [finding], now)


def review_finish(tx: Transaction, run: Run, rules: RuleSet, now: float) -> None:
    """A finished run's last points may come after the news of its end."""
    context = replay.context_of(tx, run)
    if not liveness.judge_finish(rules, context, step=run.step, total_steps=run.total_steps):
        lifecycle.resolve(tx, run, ["ended_early"], now)


def restart(
    tx: Transaction, run: Run, now: float, reason: str | None = None, sends_heartbeats: bool = False
) -> None:
    """Another attempt has become the newest, with a pace of its own."""
    afresh = {"pace": pace.starting(now), "stop_cause": None, "exit_code": None, "archived": False}
    runs.change(tx, run, **afresh, last_seen=now, sends_heartbeats=sends_heartbeats)
    tx.announce("run", run.id)
    change(tx, run, presence.newest(run), "running", reason, now)
    lifecycle.resolve(tx, run, [*PRESENCE_RULES, trainer_alerts.RULE], now)


def heard_from(tx: Transaction, run: Run, job: Presence, now: float) -> None:
    """The attempt is alive, and so is running whatever was stored."""
    if job.earlier_pk is not None and not job.is_rival:
        presence.change(tx, run, job, rival_since=now)
        _note(tx, run, job, "an earlier launch is still alive", now)
    if job.status != "running":
        change(tx, run, job, "running", _STILL_ALIVE if job.has_ended else None, now)
        lifecycle.resolve(tx, run, ["lost", *liveness.ENDING_RULES], now, job.earlier_pk)


def take_back_source(tx: Transaction, run: Run, source: Source, now: float) -> None:
    _note(tx, run, presence.newest(run), f"no longer muted as {run.source}: {_STILL_ALIVE}", now)
    runs.change(tx, run, source=source)


def note_refused_muting(
    tx: Transaction, run: Run, source: Source, told: StatusReport | None, now: float
) -> None:
    what = f"{source} reported {told.status}" if told else f"{source} wrote to this run"
    text = f"{what}; still running and watched, as {_STILL_ALIVE}"
    # An import says so many times.
    _note(tx, run, presence.newest(run), text, now, event_id=f"{what} {now // 60:.0f}")


def _record_crash(
    tx: Transaction, run: Run, job: Presence, rules: RuleSet, told: StatusReport, now: float
) -> None:
    reason = told.reason or (None if told.exit_code is None else f"exit code {told.exit_code}")
    if crash := liveness.judge_failure(rules, replay.context_of(tx, run), step=job.step, reason=reason):
        lifecycle.record(tx, run, [crash], now, job.earlier_pk)


def _dismiss(tx: Transaction, run: Run, rival: Presence, now: float) -> None:
    """The run goes on without this attempt, and so do none of its alerts."""
    lifecycle.resolve(tx, run, None, now, rival.earlier_pk)
    presence.keep_earlier(
        tx, run, [one for pk, one in presence.earlier(run).items() if pk != rival.earlier_pk]
    )


def _note(tx: Transaction, run: Run, job: Presence, text: str, now: float, event_id: str = "") -> None:
    events.add(
        tx, run, Event(event_id or events.new_id(), job.earlier_pk, "status", job.step, now, text, None)
    )
    tx.announce("run", run.id)
