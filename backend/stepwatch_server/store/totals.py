"""Counts over the whole database, for the server's own metrics."""

from typing import NamedTuple

from sqlalchemy import func, select

from stepwatch_server.store import inbox, outbox
from stepwatch_server.store.schema.alerts import alerts
from stepwatch_server.store.schema.runs import runs
from stepwatch_server.store.transaction import Reader


class Totals(NamedTuple):
    runs_by_status: dict[str, int]
    firing_by_severity: dict[str, int]
    points: int
    journal_points: int
    waiting_notices: int
    owed_pages: int
    stuck_pages: int


def read(reader: Reader) -> Totals:
    sums = func.sum(runs.c.point_count), func.sum(runs.c.journal_points)
    by_status = select(runs.c.status, func.count(), *sums).group_by(runs.c.status)
    statuses = reader.execute(by_status).all()
    firing = select(alerts.c.severity, func.count()).where(alerts.c.resolved_at.is_(None))
    return Totals(
        {status: count for status, count, *_ in statuses},
        {row[0]: row[1] for row in reader.execute(firing.group_by(alerts.c.severity))},
        sum(int(points) for *_, points, _ in statuses),
        sum(int(unsealed) for *_, unsealed in statuses),
        outbox.depth(reader),
        inbox.count_owed(reader),
        inbox.count_stuck(reader),
    )
