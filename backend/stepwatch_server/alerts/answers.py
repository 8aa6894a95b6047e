"""What people can say to an incident."""

from stepwatch_server.alerts import debts, lifecycle, paging, trainer_alerts
from stepwatch_server.alerts.recovery import decisions
from stepwatch_server.errors import Conflict, NotFound
from stepwatch_server.store import events, incidents, presence, runs
from stepwatch_server.store.incidents import Incident, Verdict
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction


def lock(tx: Transaction, incident_id: int) -> tuple[Run, Incident]:
    """The incident as it stands once its run is locked."""
    found = incidents.get(tx, incident_id)
    if (run := incidents.runs_of(tx, [found]).get(found.run_pk)) is None:
        raise NotFound(f"there is no incident {incident_id}")
    return runs.lock(tx, run.id), incidents.get(tx, incident_id)


def acknowledge(tx: Transaction, run: Run, incident: Incident, now: float, author: str) -> None:
    """Stop an incident's reminders. The first to acknowledge it stays on record."""
    if incident.acknowledged_at is None:
        incidents.change(tx, incident, acknowledged_at=now, acknowledged_by=author)
        tx.announce("alerts", run.id)


def may_close(run: Run, incident: Incident, now: float) -> bool:
    """Whether nothing else will end it: its run has ended or gone silent, or its trainer raised it."""
    is_trainers = incident.alerts[0].rule == trainer_alerts.RULE
    return (
        is_trainers
        or (run.status == "lost" and not presence.live_rivals(run))
        or not paging.is_live(run, now)
    )


def close(tx: Transaction, run: Run, incident: Incident, now: float, author: str) -> None:
    if not may_close(run, incident, now):
        raise Conflict(
            "the run is still going, so its incident ends by itself; if it is wrong, give it a verdict"
        )
    acknowledge(tx, run, incident, now, author)
    _end(tx, run, incident, now, author)


def roll_back(tx: Transaction, run: Run, incident: Incident, now: float, author: str) -> None:
    decisions.ask(tx, run, incident, now, author)
    tx.announce("alerts", run.id)
    paging.tell(tx, run, [incident], now)


def give_verdict(
    tx: Transaction,
    run: Run,
    incident: Incident,
    now: float,
    author: str,
    verdict: Verdict,
    reason: str | None,
) -> None:
    """A false alarm, or what was expected, is over at once. Calling it real after all brings it back."""
    was_waved_off = incident.is_waved_off
    incidents.change(tx, incident, verdict=verdict, verdict_reason=reason, verdict_by=author)
    tx.announce("alerts", run.id)
    if incident.is_waved_off:
        if asking := {
            events.rule_author(alert.rule) for alert in incident.alerts if alert.acted and alert.is_firing
        }:
            events.withdraw_requests(tx, run, asking)
        decisions.review(tx, run, [incident], now)
        _end(tx, run, incident, now, author)
    elif was_waved_off:
        lifecycle.reopen(tx, run, incident, now)


def _end(tx: Transaction, run: Run, incident: Incident, now: float, author: str) -> None:
    debts.dismiss(tx, run, incident, author, now)
    lifecycle.close(tx, run, [alert.id for alert in incident.alerts], now)
