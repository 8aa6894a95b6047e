"""Pages: where each channel stands with each incident, once its outbox has been emptied."""

from collections import defaultdict
from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import delete, select, update

from stepwatch_server.detect.finding import Severity
from stepwatch_server.store.schema.alerts import pages
from stepwatch_server.store.transaction import Reader, Transaction

# The channel knows of the failure; a person dismissed the page before it did; or the failure is over.
Awareness = Literal["open", "unheard", "closed"]


class Page(NamedTuple):
    severity: Severity
    time: float  # when it was queued, and then when it was accepted or dismissed
    state: Awareness = "open"
    dismissed_by: str | None = None


def of_incidents(reader: Reader, incident_ids: Collection[int]) -> dict[int, dict[int, Page]]:
    """By incident id, then by channel id."""
    found: dict[int, dict[int, Page]] = defaultdict(dict)
    for row in reader.execute(select(pages).where(pages.c.incident_pk.in_(incident_ids))):
        found[row.incident_pk][row.channel_pk] = Page(row.severity, row.time, row.state, row.dismissed_by)
    return found


def put(tx: Transaction, incident_id: int, channel_id: int, page: Page) -> None:
    new = tx.insert(pages).values(incident_pk=incident_id, channel_pk=channel_id, **page._asdict())
    tx.execute(new.on_conflict_do_update(index_elements=["incident_pk", "channel_pk"], set_=page._asdict()))


def note_accepted(tx: Transaction, incident_ids: Collection[int], channel_id: int, now: float) -> None:
    own = update(pages).where(pages.c.incident_pk.in_(incident_ids), pages.c.channel_pk == channel_id)
    tx.execute(own.values(time=now, dismissed_by=None))


def close_all(tx: Transaction, incident_id: int) -> None:
    """The incident's next failure is news to every channel."""
    tx.execute(update(pages).where(pages.c.incident_pk == incident_id).values(state="closed"))


def forget(tx: Transaction, incident_id: int, channel_id: int) -> float | None:
    """Gives the page's time."""
    own = delete(pages).where(pages.c.incident_pk == incident_id, pages.c.channel_pk == channel_id)
    return tx.execute(own.returning(pages.c.time)).scalar()
