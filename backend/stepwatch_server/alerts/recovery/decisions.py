"""Whether a job is rolled back, and to where. The run must be locked for all that writes."""

import math
from collections.abc import Collection, Sequence

from stepwatch_server.alerts import grouping, lineage
from stepwatch_server.alerts.recovery import job as jobs
from stepwatch_server.alerts.recovery.job import Job
from stepwatch_server.errors import Conflict
from stepwatch_server.store import checkpoints, events, incidents, pages, recoveries
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.checkpoints import Checkpoint
from stepwatch_server.store.incidents import Incident
from stepwatch_server.store.recoveries import FAILED, OPEN, Recovery, State
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader, Transaction

# Failures that come of chance, or that sit in the weights. Earlier weights may never meet them.
CURED = frozenset(
    {
        *("nonfinite", "kl_overflow", "divergence", "gradient_explosion", "reward_collapse"),
        *("length_collapse", "length_runaway", "entropy_collapse", "entropy_explosion"),
        *("degenerate_text", "run_failed", "no_progress"),
    }
)
# Faults of the setup. They would return, and so would the failures that come with them.
LASTING = frozenset({"bounds_mismatch", "reward_hacking"})

MAX_CANDIDATES = 100


def review(tx: Transaction, run: Run, found: Collection[Incident], now: float) -> None:
    """Start or cancel a roll-back, as these incidents now call for."""
    grave = [incident for incident in found if incident.worst_first()[0].severity == "critical"]
    if not grave or (job := jobs.current(tx, run)) is None:
        return
    for incident in grave:
        if _is_taken_back(incident):
            _cancel(tx, run, job, incident)
        elif failing := _failing(job, incident):
            _answer(tx, run, job, incident, failing, now)


def obstacle(reader: Reader, run: Run, job: Job | None, incident: Incident) -> str | None:
    """Why a person cannot have this incident rolled back now."""
    if job is None:
        return "the job was not started with `stepwatch run --recover`, so nothing could launch it again"
    if job.next and (job.next.state in (*OPEN, "gave_up") or job.next.decided_at):
        return "the job is being stopped already"
    if job.has_lost_a_node or run.status == "lost" or stopped_by(reader, run, job):
        return "the job has ended, or is about to"
    if not (firing := _firing(job, incident)):
        return "the incident is not firing on the newest attempt"
    first = grouping.earliest(firing)
    if first.finding.metric and not lineage.checkpoint_before(first, checkpoints.history_of(reader, run)):
        return "the trainer has reported no checkpoint from before the onset"
    return None


def ask(tx: Transaction, run: Run, incident: Incident, now: float, person: str) -> None:
    """A person's roll-back is for any incident, and uses up no try."""
    job = jobs.current(tx, run)
    if (reason := obstacle(tx, run, job, incident)) or job is None:
        raise Conflict(reason)
    _start(tx, run, job, incident, _firing(job, incident), now, person)


def stopped_by(reader: Reader, run: Run, job: Job) -> str | None:
    """A person who wants the job stopped, and so not launched again."""
    return next((one.author or "someone" for one in stops(reader, run, job) if not one.is_by_rule), None)


def stops(reader: Reader, run: Run, job: Job) -> list[events.Event]:
    """The requests that the latest launch stop for good."""
    asked = events.of_run(reader, run, ["stop_request"])
    return [one for one in asked if one.attempt_pk == job.foremost.attempt_pk and not one.is_settled]


def candidates(reader: Reader, run: Run, job: Job, recovery: Recovery) -> list[Checkpoint] | None:
    """What to resume from, the best first. None for a trainer that has never reported a checkpoint."""
    history = checkpoints.history_of(reader, run)
    if not any(saved.path for saved in history.checkpoints):
        return None
    onset = recovery.onset_step if recovery.state != "cancelled" else None
    line = lineage.sound_checkpoints(history, recovery.attempt_pk, math.inf if onset is None else onset - 1)
    sound = [saved for saved in line if saved.path]
    last = job.numbered(recovery.number - 1)
    if last is None or last.checkpoint_step is None or "cancelled" in (last.state, recovery.state):
        return sound[:MAX_CANDIDATES]
    # What was saved since is trusted only once it has got past the failure. With nothing further back, the
    # same checkpoint is tried again: the trainer may do something else with it.
    since = [saved for saved in sound if saved.step > last.checkpoint_step and last.state == "worked"]
    before = [saved for saved in sound if saved.step < last.checkpoint_step]
    same = [saved for saved in sound if saved.step == last.checkpoint_step]
    return [*since, *before][: MAX_CANDIDATES - 1] + same[:1]


def end(tx: Transaction, run: Run, recovery: Recovery, state: State, reason: str | None = None) -> None:
    if recovery.resumed_pk is None:
        events.move_requests(tx, run, [recovery.request_id], "expired")
    recoveries.change(tx, run, recovery, state=state, reason=reason)
    if state in FAILED:
        _make_news(tx, incidents.get(tx, recovery.incident_pk))


def _make_news(tx: Transaction, incident: Incident) -> None:
    """Whoever has heard of the incident takes it to be in hand."""
    incidents.change(tx, incident, acknowledged_at=None, acknowledged_by=None)
    pages.close_all(tx, incident.id)


def _is_taken_back(incident: Incident) -> bool:
    critical = (alert for alert in incident.alerts if alert.severity == "critical")
    return incident.is_waved_off or all(alert.ending in ("withdrawn", "closed") for alert in critical)


def _cancel(tx: Transaction, run: Run, job: Job, incident: Incident) -> None:
    for recovery in job.recoveries:
        is_pending = recovery.state == "stopping" or (recovery.state == "gave_up" and not job.has_lost_a_node)
        # Once the job is on its way back, its alerts may lapse with the points that it abandons.
        is_pending |= recovery.state in OPEN and incident.is_waved_off
        if recovery.incident_pk == incident.id and is_pending:
            end(tx, run, recovery, "cancelled", "the incident was taken back")


def _firing(job: Job, incident: Incident) -> list[Alert]:
    return [one for one in incident.ranked() if one.is_firing and one.attempt_pk == job.foremost.attempt_pk]


def _failing(job: Job, incident: Incident) -> list[Alert]:
    """One that has healed within its batch fires only for as long as it takes to page."""
    critical = (alert for alert in _firing(job, incident) if alert.severity == "critical")
    return [alert for alert in critical if alert.finding.resolved_step is None]


def _onset(ranked: Sequence[Alert]) -> int | None:
    """None for a run that only crashed or hung, and so was sound up to its last step."""
    gravest = (one for one in ranked if one.severity == ranked[0].severity)
    return min((one.onset_step for one in gravest if one.finding.metric), default=None)


def _answer(
    tx: Transaction, run: Run, job: Job, incident: Incident, failing: Sequence[Alert], now: float
) -> None:
    if job.next and job.next.incident_pk == incident.id:
        # The news of a crash can overtake the points that explain it.
        if job.next.state == "stopping" and (onset := _onset(failing)) not in (None, job.next.onset_step):
            recoveries.change(tx, run, job.next, onset_step=onset, title=failing[0].title)
        return
    rules, chosen = {alert.rule for alert in failing}, set(job.foremost.rules)
    if job.last and job.last.state == "expired" and job.last.caught_up_at is None:
        rules.discard("no_progress")  # it may only be slow to start, which is for a person to say
    if rules & (CURED | chosen) and not rules & (LASTING - chosen) and not obstacle(tx, run, job, incident):
        _start(tx, run, job, incident, failing, now, None)
    elif job.last and job.last.state == "on_trial" and job.last.incident_pk == incident.id:
        end(tx, run, job.last, "relapsed")


def _start(
    tx: Transaction,
    run: Run,
    job: Job,
    incident: Incident,
    ranked: Sequence[Alert],
    now: float,
    person: str | None,
) -> None:
    if job.last and job.last.state == "on_trial":
        end(tx, run, job.last, "relapsed")
    wrapper, leading = job.foremost, ranked[0]
    gives_up = person is None and job.tries_used >= wrapper.tries
    reason = "no tries are left" if gives_up else None
    request = events.request(
        tx,
        run,
        "stop" if gives_up else "rollback",
        person or events.rule_author(leading.rule),
        f"{leading.title}; {reason or 'rolling back'}",
        now,
        wrapper.attempt_pk,
    )
    recovery = Recovery(
        run_pk=run.pk,
        incident_pk=incident.id,
        job=wrapper.job,
        number=wrapper.number + 1,
        attempt_pk=wrapper.attempt_pk,
        request_id=request.id,
        person=person,
        title=leading.title,
        asked_at=now,
        state="gave_up" if gives_up else "stopping",
        reason=reason,
        onset_step=_onset(ranked),
    )
    recoveries.add(tx, run, recovery)
    job.recoveries.append(recovery)
    if gives_up:
        _make_news(tx, incident)
