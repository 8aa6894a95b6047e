"""Drives the alert lifecycle on a real database, with a clock that the test sets."""

import time

import pytest

from stepwatch_server.alerts import answers, debts, lifecycle, paging
from stepwatch_server.detect.finding import Finding
from stepwatch_server.store import alerts, channels, events, inbox, incidents, outbox, runs, silences
from stepwatch_server.store.alerts import AlertFilter

HOUR = 3600
# For tests of decisions, whose SQL other tests run on both databases.
POSTGRES_ONLY_WHEN_LONG = pytest.mark.parametrize(
    "database_url", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)], indirect=True
)


def finding(rule="divergence", step=100, severity="critical", **fields):
    defaults = {"metric": "loss", "onset_step": step - 5, "fired_step": step, "message": f"{rule} at {step}"}
    return Finding(rule=rule, severity=severity, step=step, **{"title": rule, **defaults, **fields})


class Desk:
    def __init__(self, db):
        self.db = db
        self.now = time.time()

    def on_run(self, work, run="a"):
        return self.db.write(lambda tx: work(tx, runs.lock_or_create(tx, run, self.now)), run_id=run)

    def change_run(self, run="a", **values):
        self.on_run(lambda tx, locked: runs.change(tx, locked, **values), run)

    def record(self, *findings, run="a"):
        self.on_run(lambda tx, locked: lifecycle.record(tx, locked, findings, self.now), run)

    def reconcile(self, *findings, keep=()):
        self.on_run(lambda tx, run: lifecycle.reconcile(tx, run, findings, self.now, keep))

    def resolve(self, *rules):
        self.on_run(lambda tx, run: lifecycle.resolve(tx, run, rules, self.now))

    def acknowledge(self, by="ada"):
        newest = self.incidents()[-1]
        self.db.write(lambda tx: answers.acknowledge(tx, *answers.lock(tx, newest.id), self.now, by))
        return self.incidents()[-1]

    def dismiss(self, channel=None):
        newest, only = self.incidents()[-1], channel and channel.id
        self.db.write(lambda tx: debts.dismiss(tx, *answers.lock(tx, newest.id), "ada", self.now, only))

    def owed(self):
        """How many incidents owe a page."""
        with self.db.read() as reader:
            return inbox.count_owed(reader)

    def page_states(self, incident_id=None):
        """By default, those of the newest incident."""
        with self.db.read() as reader:
            incident = incidents.get(reader, incident_id or self.incidents()[-1].id)
            return [page.state for page in debts.fates(reader, [incident])[incident.id]]

    def silence(self, duration=HOUR, run=None, **matchers):
        def work(tx):
            locked = run and runs.lock_or_create(tx, run, self.now)
            return silences.add(tx, run=locked, now=self.now, duration=duration, **matchers)

        return self.db.write(work)

    def checkpoint(self, step):
        event = events.Event(events.new_id(), None, "checkpoint", step, self.now, f"ckpt-{step}", None)
        self.on_run(lambda tx, run: events.add(tx, run, event))

    def channel(self, url="http://127.0.0.1:1/never-called", kind="slack", **options):
        return self.db.write(lambda tx: channels.add(tx, "team", kind, url, **options))

    def wait(self, seconds, heard_from=True):
        self.now += seconds
        if heard_from:
            self.change_run(last_seen=self.now)
        paging.follow_up(self.db, self.now, remind_after=HOUR)

    def notices(self, channel):
        """What has been queued since the last call."""

        def take(tx):
            if claim := outbox.claim(tx, channel.id, self.now, 1, 1000):
                outbox.settle(
                    tx, claim, outbox.DeliveryOutcome(self.now, True, "taken", list(claim.notices), 0)
                )
            return list(claim.notices.values()) if claim else []

        return self.db.write(take)

    def events(self, channel):
        return [notice.event for notice in self.notices(channel)]

    def alerts(self):
        """Oldest first, as are `incidents`."""
        with self.db.read() as reader:
            return alerts.listed(reader, AlertFilter())[::-1]

    def incidents(self):
        with self.db.read() as reader:
            return inbox.listed(reader, inbox.IncidentFilter(), self.now)[::-1]

    def requests(self):
        return self.on_run(lambda tx, run: events.of_run(tx, run, ["stop_request", "checkpoint_request"]))

    def stored(self, channel):
        with self.db.read() as reader:
            return channels.get(reader, channel.id)

    def depth(self):
        with self.db.read() as reader:
            return outbox.depth(reader)
