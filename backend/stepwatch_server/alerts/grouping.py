"""Which alerts are symptoms of one failure, and where that failure began."""

from collections.abc import Iterable, Sequence

from stepwatch_server.detect.finding import Finding, Signal
from stepwatch_server.store import incidents
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.incidents import Checkpoint, Incident
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

# Steps may count updates or environment frames, so nearness is a share of the run so far.
_NEAR_SHARE = 0.1
_NEAR_STEPS = 10


def place(
    tx: Transaction,
    run: Run,
    finding: Finding,
    attempt_pk: int | None,
    open_incidents: Iterable[Incident],
    now: float,
) -> Incident:
    """The incident that a new finding belongs in, which is open from now on."""
    return incident_for(finding, attempt_pk, open_incidents) or incidents.add(tx, run, finding.severity, now)


def incident_for(finding: Finding, attempt_pk: int | None, candidates: Iterable[Incident]) -> Incident | None:
    """The open incident that a new finding is a symptom of: a critical one first, then the newest."""
    related = [incident for incident in candidates if _explains(incident, finding, attempt_pk)]
    return max(related, key=lambda incident: (incident.severity == "critical", incident.id), default=None)


def _explains(incident: Incident, finding: Finding, attempt_pk: int | None) -> bool:
    same_attempt = [alert.finding for alert in incident.alerts if alert.attempt_pk == attempt_pk]
    concurrent = [other for other in same_attempt if overlap(other, finding)]
    # A broken run breaks in more and more ways, and whoever answers the page will see them all. Once they
    # have answered, trouble that starts much later is news.
    if incident.acknowledged_at is None and any(other.severity == "critical" for other in concurrent):
        return True
    # A rule's early warning can come long before what it warns of.
    return any(other.rule == finding.rule or _near(other, finding) for other in concurrent)


def overlap(one: Finding, other: Finding) -> bool:
    """Whether each began before the other was over."""
    return all(
        first.resolved_step is None or second.onset_step <= first.resolved_step
        for first, second in ((one, other), (other, one))
    )


def _near(one: Finding, other: Finding) -> bool:
    later_onset = max(one.onset_step, other.onset_step)
    return later_onset - min(one.step, other.step) <= max(_NEAR_STEPS, _NEAR_SHARE * abs(later_onset))


def earliest(ranked: Sequence[Alert]) -> Alert:
    """The alert that marks an incident's onset: the first to begin among those as bad as the leading one."""
    peers = [alert for alert in ranked if alert.severity == ranked[0].severity]
    return min(peers, key=lambda alert: alert.onset_step)


def signals(findings: Iterable[Finding]) -> list[Signal]:
    """Each metric's first move, in the order in which they moved."""
    first: dict[str, Signal] = {}
    for signal in sorted(
        (signal for finding in findings for signal in finding.signals), key=lambda s: s.step
    ):
        first.setdefault(signal.metric, signal)
    return list(first.values())


def checkpoint_before(alert: Alert, checkpoints: Sequence[Checkpoint]) -> Checkpoint | None:
    """The last one saved before the onset, by the alert's own attempt or an earlier one."""
    # A run that only fell silent was sound at its last step.
    last_sound = alert.onset_step if alert.finding.metric is None else alert.onset_step - 1
    for checkpoint in reversed(checkpoints):
        later_attempt = alert.attempt_pk is not None and (checkpoint.attempt_pk or 0) > alert.attempt_pk
        if checkpoint.step <= last_sound and not later_attempt:
            return checkpoint
    return None
