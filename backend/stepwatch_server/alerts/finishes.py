"""Telling the channels that ask for it that a run has finished. This is no page, so nothing is owed."""

import uuid

from stepwatch_server.alerts.routing import Routes
from stepwatch_server.store import alerts, channels, outbox
from stepwatch_server.store.outbox import Finish
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction


def tell(tx: Transaction, run: Run, now: float) -> None:
    """`run` must be locked."""
    asking = [channel for channel in channels.held(tx) if channel.notify_finished]
    if not asking:
        return
    routes = Routes(tx, asking, [run.pk], now)
    if routes.is_silenced(run, rule=None):
        return
    firing = [alert for alert in alerts.firing(tx, [run.pk]).get(run.pk, ()) if alert.severity != "info"]
    finish = Finish(
        id=uuid.uuid4().hex,
        time=now,
        run=run.id,
        run_name=run.name,
        project=run.project,
        owner=run.owner,
        step=run.step,
        seconds=now - run.created,
        still_firing=firing[0].title if firing else None,
    )
    for channel in asking:
        if routes.hears_of(channel, run):
            outbox.add(tx, channel, finish, run)
