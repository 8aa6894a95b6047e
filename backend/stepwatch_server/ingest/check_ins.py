"""A wrapper says how its program stands, and is told what to do. All of a job's are told the same."""

from stepwatch.wire import CheckIn, Orders
from stepwatch_server.alerts import paging, trainer_alerts
from stepwatch_server.alerts.recovery import decisions
from stepwatch_server.alerts.recovery import job as jobs
from stepwatch_server.alerts.recovery.job import Job
from stepwatch_server.ingest import pace
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store import events, incidents, recoveries
from stepwatch_server.store.checkpoints import Checkpoint
from stepwatch_server.store.recoveries import FAILED, Recovery, Wrapper
from stepwatch_server.store.runs import Attempt


def take(locked: LockedRun, attempt: Attempt, told: CheckIn) -> Orders:
    tx, run = locked.tx, locked.run
    wrapper = _enrol(locked, attempt, told)
    if (told.ending, told.found) != (wrapper.ending, wrapper.found):
        wrapper.ending, wrapper.found = told.ending, told.found
        recoveries.save_wrapper(tx, wrapper)
    job = jobs.by_key(tx, run)[wrapper.job]
    if (recovery := job.numbered(wrapper.number + 1)) is None:
        orders = Orders("exit" if told.ending else "carry_on")
    else:
        before = recovery.state
        orders = _orders(locked, job, recovery, wrapper)
        if recovery.state in FAILED and recovery.state != before:
            paging.tell(tx, run, [incidents.get(tx, recovery.incident_pk)], locked.now)
    if orders.order == "exit" and told.ending == "stopped":
        orders.broken = any(asked.is_by_rule for asked in decisions.stops(tx, run, job))
    if unknown := set(told.rules) - {trainer_alerts.RULE, *locked.rules.names}:
        orders.warning = f"--recover-on: there is no rule called {', '.join(sorted(unknown))}"
    return orders


def _enrol(locked: LockedRun, attempt: Attempt, told: CheckIn) -> Wrapper:
    tx, run = locked.tx, locked.run
    known = next((one for one in recoveries.wrappers_of(tx, run) if one.id == told.wrapper), None)
    if known and (known.number, known.attempt_pk) >= (told.number, attempt.pk):
        return known
    wrapper = Wrapper(
        run_pk=run.pk,
        id=told.wrapper,
        job=known.job if known else attempt.pk,
        attempt_pk=attempt.pk,
        number=told.number,
        tries=told.tries,
        grace=told.grace,
        rules=told.rules,
    )
    recoveries.save_wrapper(tx, wrapper)
    last = jobs.by_key(tx, run)[wrapper.job].numbered(told.number)
    if last and last.resumed_pk is None:
        _note_relaunch(locked, attempt, last)
    # The program may have failed while the server was out of its wrapper's reach.
    firing = incidents.open_on(tx, [run.pk])
    decisions.review(tx, run, firing, locked.now)
    paging.tell(tx, run, firing, locked.now, only_resolutions=True)
    return wrapper


def _note_relaunch(locked: LockedRun, attempt: Attempt, recovery: Recovery) -> None:
    tx, run = locked.tx, locked.run
    state = "on_trial" if recovery.state == "relaunching" else recovery.state
    recoveries.change(tx, run, recovery, state=state, resumed_pk=attempt.pk, resumed_at=locked.now)
    events.move_requests(tx, run, [recovery.request_id], "done")
    if recovery.checkpoint_step is not None:
        # Metrics that it logs only now and then would otherwise keep their broken points, and their alerts.
        locked.change_attempt(attempt, resumed_from=recovery.checkpoint_step + 1)


def _orders(locked: LockedRun, job: Job, recovery: Recovery, wrapper: Wrapper) -> Orders:
    tx, run = locked.tx, locked.run
    if wrapper.ending is None:
        is_wanted = recovery.state in ("stopping", "gave_up") or recovery.decided_at is not None
        return Orders("stop" if is_wanted else "carry_on")
    if recovery.decided_at is None and recovery.state != "expired":
        _note_progress(locked, recovery)
    if recovery.state == "stopping":
        if person := decisions.stopped_by(tx, run, job):
            decisions.end(tx, run, recovery, "expired", f"{person} stopped the job")
        elif wrapper.ending == "signalled":
            decisions.end(tx, run, recovery, "expired", "the job was stopped from outside")
    # A verdict can come too late for a trainer that has stopped. It then loses as little as it can.
    is_owed = (
        recovery.state == "cancelled" and wrapper.ending == "stopped" and not decisions.stops(tx, run, job)
    )
    if recovery.decided_at is None and (recovery.state == "stopping" or is_owed):
        proposed = decisions.candidates(tx, run, job, recovery)
        if any(one.found is None or one.number != wrapper.number for one in job.wrappers):
            return Orders("wait", checkpoints=[saved.path for saved in proposed or ()])
        _decide(locked, job, recovery, proposed)
    if recovery.decided_at is None or recovery.state == "expired":
        return Orders("exit", reason=recovery.reason if recovery.state in FAILED else None)
    onset = recovery.reached_step if recovery.onset_step is None else recovery.onset_step
    resume_from = [recovery.checkpoint_path] if recovery.checkpoint_path else []
    return Orders("relaunch", resume_from, None if recovery.state == "cancelled" else onset)


def _note_progress(locked: LockedRun, recovery: Recovery) -> None:
    own = pace.of_run(locked.run)
    if own.step is not None and own.step != recovery.reached_step:
        recoveries.change(locked.tx, locked.run, recovery, reached_step=own.step, reached_at=own.time)


def _decide(locked: LockedRun, job: Job, recovery: Recovery, proposed: list[Checkpoint] | None) -> None:
    """Every node's program has ended, so no checkpoint can be rotated away any more."""
    tx, run = locked.tx, locked.run
    seen_by_all = (
        saved for saved in proposed or () if all(saved.path in (one.found or ()) for one in job.wrappers)
    )
    if (chosen := next(seen_by_all, None)) is None and proposed is not None:
        where = "on disk" if len(job.wrappers) == 1 else "that every node can see"
        decisions.end(tx, run, recovery, "gave_up", f"no good checkpoint is left {where}")
        return
    # A slower node's last heartbeat would otherwise pass for a second job beside the relaunch.
    for attempt in locked.live.attempts:
        if attempt.pk == job.foremost.attempt_pk and not attempt.ending:
            locked.change_attempt(attempt, ending="stopped")
    recoveries.change(
        tx,
        run,
        recovery,
        state="relaunching" if recovery.state == "stopping" else recovery.state,
        decided_at=locked.now,
        checkpoint_step=chosen and chosen.step,
        checkpoint_path=chosen and chosen.path,
    )
