"""A server and its jobs in the test's own process, on a clock that the test moves.

Requests go through the real routes to a real database, and pages over HTTP to a stand-in. What the server's
threads would do is done in `tick`, so that hours pass in a moment and a seed gives the same story each time.
"""

import asyncio
import dataclasses
import time

from fastapi.testclient import TestClient

from stepwatch import wire
from stepwatch_server.alerts import delivery, paging, posting
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.api.app import create_app
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.settings import ServerSettings
from stepwatch_server.store import outbox
from stepwatch_server.store.schema import metadata

TICK = 5
LOST_AFTER = 12
GRACE = 10 * LOST_AFTER
ALARM_RULE = {
    "severity": "critical",
    "clear_after": 1,
    "when": {"type": "threshold", "metric": "alarm*", "above": 1},
}


class World:
    def __init__(self, db, slack):
        self.now = time.time()
        self.db = db
        self.slack = slack
        self._app = create_app(ServerSettings(lost_after=LOST_AFTER), db)
        self._client = TestClient(self._app, base_url="http://127.0.0.1/api/v1")
        self._loop = asyncio.new_event_loop()
        self._poster = posting.new_client()
        self._launches = 0
        self._replicas = []
        self.call("POST", "/channels", name="team", kind="webhook", url=slack.url)

    def begin(self, monkeypatch):
        """Take over the clock, with nothing left of the last test but the channel."""

        def clear(tx):
            for table in ("runs", "deletions", "rule_definitions"):
                tx.execute(metadata.tables[table].delete())

        self.db.write(clear)
        self.now = max(self.now, time.time()) + 60
        monkeypatch.setattr(time, "time", lambda: self.now)
        self.slack.requests.clear()
        self.slack.mend()
        self.replays_are_held = False
        self.restart()
        self.call("PUT", "/rules/alarm", **ALARM_RULE)
        return self

    def close(self):
        self._loop.run_until_complete(self._poster.aclose())
        self._loop.close()

    def restart(self, downtime=0):
        """Both replicas lose all that they held in memory."""
        self.now += downtime
        self._replicas = [Ingest(self.db, RuleBook(None), LOST_AFTER) for _ in range(2)]
        self.switch_replica()

    def switch_replica(self):
        self._replicas.reverse()
        self._app.state.services = dataclasses.replace(self._app.state.services, ingest=self._replicas[0])

    def request(self, method, path, body=None, **options):
        self.now += 0.01
        return self._client.request(method, path, json=body, **options)

    def call(self, method, path, **body):
        reply = self.request(method, path, body or None)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def tick(self, seconds=TICK, alive=()):
        """Let time pass, with heartbeats from the jobs in `alive`."""
        for _ in range(0, seconds, TICK):
            self.now += TICK
            for job in alive:
                job.beat()
            for replica in self._replicas:
                replica.clock.tick()
            self._replicas[0].sealer.sweep()
            if not self.replays_are_held:
                self._replicas[0].replayer.sweep()
            paging.follow_up(self.db, self.now, remind_after=3600)
            self._deliver()

    def _deliver(self):
        with self.db.read() as reader:
            channels = outbox.free_times(reader, self.now)
        for channel in channels:
            if claim := self.db.write(lambda tx, pk=channel: outbox.claim(tx, pk, self.now, 25, 100)):
                sending = delivery.Deliverer(self.db, self._poster, "").deliver(claim)
                outcome = self._loop.run_until_complete(sending)
                self.db.write(lambda tx, claim=claim, outcome=outcome: outbox.settle(tx, claim, outcome))
        return bool(channels)

    def launch(self, run="a", description=None, **options):
        job = self.offline(run, **options)
        job.start(**(description or {}))
        return job

    def offline(self, run="a", **options):
        """A job that has begun, and that the server has not heard of."""
        self._launches += 1
        return Job(self, run, **{"key": f"launch-{self._launches}", **options})

    def import_log(self, run, rows):
        """The requests of `stepwatch import --run-id`."""
        self._launches += 1
        sender = {"launch": f"log-{self._launches}", "launch_time": self.now}
        self.call("PUT", f"/runs/{run}", name="train.log", source="import")
        rows = [{"step": step, "metrics": metrics} for step, metrics in rows]
        self.call("POST", f"/runs/{run}/points", rows=rows, skip_known=True, **sender)
        self.call("PUT", f"/runs/{run}", status="finished", source="import")

    def run(self, run="a"):
        return self.call("GET", f"/runs/{run}")

    def values(self, metric="loss", run="a"):
        return self.call("GET", f"/runs/{run}/series?metric={metric}")["values"]

    def timeline(self, run="a"):
        return self.call("GET", f"/runs/{run}/timeline")

    def alerts(self, run="a"):
        return self.call("GET", f"/alerts?run={run}")["alerts"][::-1]

    def firing(self, run="a"):
        return [
            (alert["rule"], alert["severity"]) for alert in self.alerts(run) if alert["state"] == "firing"
        ]

    def accepted(self):
        """The pages that the channel has taken, without resolutions."""
        events = [event for message in self.slack.messages for event in message["events"]]
        return [event for event in events if event["event"] in ("firing", "escalated")]

    def paged(self):
        """The leading rule of each page, once the outbox has had time to empty."""
        for _ in range(10):
            self.now += delivery.INTERVAL * self._deliver()
        return [event["alerts"][0]["rule"] for event in self.accepted()]

    def owed(self):
        return {incident["id"] for incident in self.call("GET", "/incidents?owed=true")["incidents"]}


class Job:
    """One launch. It sends what the client does; with `states_clock=False`, what the first client did."""

    def __init__(self, world, run, key, ranks=1, skew=0, states_clock=True, step=0):
        self.world, self.run, self.key, self.ranks, self.step = world, run, key, ranks, step
        self.skew, self.states_clock = skew, states_clock
        self.launch_time = world.now + skew

    def request(self, method, path, rank=0, **body):
        sender = {"launch": self.key, "launch_time": self.launch_time, "rank": rank}
        headers = {wire.CLOCK_HEADER: str(self.world.now + self.skew)} if self.states_clock else {}
        return self.world.request(method, f"/runs/{self.run}{path}", {**sender, **body}, headers=headers)

    def send(self, method, path, rank=0, **body):
        reply = self.request(method, path, rank, **body)
        assert reply.is_success, reply.text
        return reply.json()

    def start(self, **description):
        for rank in range(self.ranks):
            self.send("PUT", "", rank, source="client", environment={"rank": rank}, **description)
        self.beat()

    def beat(self):
        return [self.send("POST", "/heartbeat", rank) for rank in range(self.ranks)][-1]

    def rows(self, count, **metrics):
        """The next steps, as they would wait in a spool."""
        steps = range(self.step, self.step + count)
        self.step += count
        return [
            {"step": step, "time": self.world.now + self.skew, "metrics": {"loss": 1.0, **metrics}}
            for step in steps
        ]

    def post(self, rows, rank=0):
        return self.send("POST", "/points", rank, rows=rows)

    def log(self, count=1, **metrics):
        return self.post(self.rows(count, **metrics))

    def spike(self, metric="alarm"):
        """A critical episode that begins and ends within one batch."""
        self.post(self.rows(2, **{metric: 0}) + self.rows(2, **{metric: 5}) + self.rows(5, **{metric: 0}))

    def end(self, status, **fields):
        for rank in range(self.ranks):
            self.send("PUT", "", rank, status=status, **fields)
