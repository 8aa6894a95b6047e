"""What people can say to an incident."""

from stepwatch_server.errors import NotFound
from stepwatch_server.store import incidents, runs
from stepwatch_server.store.incidents import Incident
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
