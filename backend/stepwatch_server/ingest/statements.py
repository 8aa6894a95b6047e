"""What a trainer says besides its points: annotations, checkpoints, alerts and changes that it plans."""

from stepwatch_server.alerts import lifecycle, trainer_alerts
from stepwatch_server.detect.finding import Severity
from stepwatch_server.ingest import life
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store import events
from stepwatch_server.store.events import Event
from stepwatch_server.store.runs import Attempt


def take(locked: LockedRun, attempt: Attempt, event: Event, severity: Severity) -> None:
    """`severity` is an alert's."""
    step = locked.run.step if event.step is None else event.step
    event = event._replace(attempt_pk=attempt.pk, step=step)
    if events.add(locked.tx, locked.run, event) and event.kind == "alert":
        _raise_alert(locked, attempt, event, severity)


def _raise_alert(locked: LockedRun, attempt: Attempt, event: Event, severity: Severity) -> None:
    """What an attempt said before it was replaced stays on the timeline only."""
    job = life.presence_of(locked, attempt)
    if job and (job.earlier_pk is None or job.is_rival):
        finding = trainer_alerts.finding_of(event.text, severity, event.step or 0)
        lifecycle.record_trainer_alert(locked.tx, locked.run, finding, locked.now, job.earlier_pk)
