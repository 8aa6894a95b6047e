"""What a trainer says besides its points: annotations, checkpoints, alerts and changes that it plans."""

from stepwatch_server.alerts import lifecycle, trainer_alerts
from stepwatch_server.detect.finding import Severity
from stepwatch_server.ingest import judging, life, replay
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store import events
from stepwatch_server.store.events import Event
from stepwatch_server.store.runs import Attempt


def take(locked: LockedRun, attempt: Attempt, event: Event, severity: Severity) -> None:
    """`severity` is an alert's."""
    step = locked.run.step if event.step is None else event.step
    event = event._replace(attempt_pk=attempt.pk, step=step)
    if not events.add(locked.tx, locked.run, event):
        return
    if event.kind == "alert":
        _raise_alert(locked, attempt, event, severity)
    elif event.kind == "expected_change" and step is not None:
        _expect_change(locked, step)


def _expect_change(locked: LockedRun, step: int) -> None:
    """One that is announced late takes back what the rules made of it."""
    locked.engines().update_context(replay.context_of(locked.tx, locked.run))
    if locked.run.step is not None and step < locked.run.step:
        judging.judge_again(locked)
    else:
        locked.save_engines()
        locked.invalidate_others()


def _raise_alert(locked: LockedRun, attempt: Attempt, event: Event, severity: Severity) -> None:
    """What an attempt said before it was replaced stays on the timeline only."""
    job = life.presence_of(locked, attempt)
    if job and (job.earlier_pk is None or job.is_rival):
        finding = trainer_alerts.finding_of(event.text, severity, event.step or 0)
        lifecycle.record_trainer_alert(locked.tx, locked.run, finding, locked.now, job.earlier_pk)
