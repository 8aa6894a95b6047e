"""Which alerts are symptoms of one failure, and where that failure began."""

from collections.abc import Iterable, Sequence

from stepwatch_server.alerts import trainer_alerts
from stepwatch_server.detect.finding import Finding, Signal
from stepwatch_server.store import incidents, pages
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.incidents import Incident
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

# Steps may count updates or environment frames, so nearness is a share of the run so far.
_NEAR_SHARE = 0.1
_NEAR_STEPS = 10
# A failure that is back this soon after a restart is the same one. A large model can take minutes to load.
LOOP_SECONDS = 1800.0


def place(
    tx: Transaction,
    run: Run,
    finding: Finding,
    attempt_pk: int | None,
    open_incidents: Iterable[Incident],
    now: float,
    may_relapse: bool,
) -> Incident:
    """The incident that a new finding belongs in, which is open from now on."""
    known = {incident.id: incident for incident in open_incidents}
    explained = incident_for(finding, attempt_pk, known.values())
    if (
        may_relapse
        and finding.severity == "critical"
        and not (explained and explained.severity == "critical")
    ):
        for stored in incidents.restarted_since(tx, run, now - LOOP_SECONDS):
            incident = known.get(stored.id, stored)
            if any(_recurs(alert, finding) for alert in _just_restarted(incident, now)):
                return _reopen(tx, incident)
    return explained or incidents.add(tx, run, finding.severity, now)


def standing(incident: Incident, run: Run, now: float) -> list[Alert]:
    """What is wrong as far as channels are concerned, the leading alert first.

    One restart is taken to have cured a failure. After a relapse, the run must first last for a while.
    """
    firing = [alert for alert in incident.ranked() if alert.is_firing]
    is_over = incident.attempts == 1 or run.status in ("finished", "stopped")
    if is_over or any(alert.severity == "critical" for alert in firing):
        return firing
    return _just_restarted(incident, now)[:1] + firing


def _just_restarted(incident: Incident, now: float) -> list[Alert]:
    return [
        alert
        for alert in incident.worst_first()
        if (alert.severity, alert.ending) == ("critical", "restarted")
        and (alert.resolved_at or now) >= now - LOOP_SECONDS
        and not incident.is_waved_off
    ]


def _recurs(alert: Alert, finding: Finding) -> bool:
    """A crash and a kill are the same to a job that is relaunched after either."""
    if trainer_alerts.RULE in (alert.rule, finding.rule):
        return trainer_alerts.says_the_same(alert.finding, finding)
    return alert.rule == finding.rule or (alert.finding.metric is None and finding.metric is None)


def _reopen(tx: Transaction, incident: Incident) -> Incident:
    incidents.change(tx, incident, resolved_at=None)
    if incident.attempts == 1:
        # Whoever answered the first page took the restart for the cure.
        incidents.change(tx, incident, acknowledged_at=None, acknowledged_by=None)
        pages.close_all(tx, incident.id)
    return incident


def incident_for(finding: Finding, attempt_pk: int | None, candidates: Iterable[Incident]) -> Incident | None:
    """The open incident that a new finding is a symptom of: a critical one first, then the newest."""
    related = [incident for incident in candidates if _explains(incident, finding, attempt_pk)]
    return max(related, key=lambda incident: (incident.severity == "critical", incident.id), default=None)


def _explains(incident: Incident, finding: Finding, attempt_pk: int | None) -> bool:
    # Nothing is known of what a trainer's own alert is about, so it neither hides another nor is hidden.
    if trainer_alerts.RULE in (finding.rule, incident.alerts[0].rule):
        return False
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


def of_leading_attempt(ranked: Sequence[Alert]) -> list[Alert]:
    return [alert for alert in ranked if alert.attempt_pk == ranked[0].attempt_pk]


def earliest(ranked: Sequence[Alert]) -> Alert:
    """The alert that marks an incident's onset: the first to begin among those as bad as the leading one."""
    peers = [alert for alert in of_leading_attempt(ranked) if alert.severity == ranked[0].severity]
    return min(peers, key=lambda alert: alert.onset_step)


def signals(findings: Iterable[Finding]) -> list[Signal]:
    """Each metric's first move, in the order in which they moved."""
    first: dict[str, Signal] = {}
    for signal in sorted(
        (signal for finding in findings for signal in finding.signals), key=lambda s: s.step
    ):
        first.setdefault(signal.metric, signal)
    return list(first.values())
