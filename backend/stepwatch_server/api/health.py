"""Watching the watcher: probes, Prometheus metrics, and a heartbeat to an outside monitor."""

import asyncio
import logging
import time
from collections.abc import Iterator
from typing import get_args

from fastapi import FastAPI, Response
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stepwatch_server.alerts import posting
from stepwatch_server.alerts.notifier import Notifier
from stepwatch_server.detect.finding import Severity
from stepwatch_server.errors import Busy, Unavailable
from stepwatch_server.periodic import Periodic
from stepwatch_server.store import totals
from stepwatch_server.store.database import Database
from stepwatch_server.store.runs import Status

log = logging.getLogger(__name__)

_PROBE_SECONDS = 5
_CALM_SECONDS = 3


def install(app: FastAPI, db: Database, notifier: Notifier) -> None:
    registry = CollectorRegistry()
    registry.register(_ServerMetrics(db, notifier))
    ProcessCollector(registry=registry)

    # Uptime monitors often ask with HEAD.
    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", tags=["Server"])
    async def liveness() -> dict[str, str]:
        """Answers while the process serves, whatever the state of the database."""
        return {"status": "ok"}

    @app.head("/readyz", include_in_schema=False)
    @app.get("/readyz", tags=["Server"])
    async def readiness() -> dict[str, str]:
        """Answers 503 while this replica cannot store a batch."""
        await _check_ready(db, _CALM_SECONDS)
        return {"status": "ok"}

    @app.get("/metrics", tags=["Server"], response_class=Response)
    def server_metrics() -> Response:
        """The server's own metrics, for Prometheus."""
        return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")


async def _check_ready(db: Database, calm: float) -> None:
    """A probe writes nothing, so a full disk shows only in real writes: none may have failed for `calm` s."""
    try:
        await asyncio.wait_for(asyncio.wrap_future(db.probe()), _PROBE_SECONDS)
    except asyncio.TimeoutError:
        raise Unavailable(f"the database did not answer within {_PROBE_SECONDS} s") from None
    except (Busy, Unavailable):
        # Anyone may ask, and the driver's words name the database's host.
        raise Unavailable("the database is not taking writes; see the server's log") from None
    if time.time() - db.writer.last_failure < calm:
        raise Unavailable("a write to the database has just failed; see the server's log")


class Heartbeat(Periodic):
    """Calls a dead man's switch for as long as all is well, so that someone is told when it is not."""

    def __init__(self, db: Database, url: str, interval: float) -> None:
        super().__init__("heartbeat", interval, lambda: asyncio.run(self._beat()))
        posting.check_url(url, "STEPWATCH_HEARTBEAT_URL")
        self._db = db
        self._url = url
        self._last_failure: str | None = None

    async def _beat(self) -> None:
        await _check_ready(self._db, calm=self._interval)
        async with posting.new_client() as client:
            answer = await posting.post(client, self._url, b'{"text": "Stepwatch is up"}', {})
        failure = None if answer.ok else answer.detail
        if failure and failure != self._last_failure:
            log.warning("cannot call STEPWATCH_HEARTBEAT_URL: %s", failure)
        self._last_failure = failure


class _ServerMetrics(Collector):
    def __init__(self, db: Database, notifier: Notifier) -> None:
        self._db = db
        self._notifier = notifier

    def collect(self) -> Iterator[Metric]:
        writer, notifier = self._db.writer, self._notifier
        yield _gauge("ingest_lag_seconds", "From queueing a write to its commit", writer.lag)
        yield _gauge("write_queue_depth", "Writes that wait for the database", writer.depth)
        yield _counter("write_failures", "Commits that the database could not take", writer.failures)
        yield _counter("deliveries", "Messages delivered to channels", notifier.delivered)
        yield _counter("delivery_failures", "Tries to deliver a message that failed", notifier.failures)
        try:
            with self._db.read() as reader:
                stored = totals.read(reader)
        except Unavailable:
            stored = None
        is_up = stored is not None and writer.available_since is not None
        yield _gauge("database_up", "Whether the database takes reads and writes", is_up)
        yield _gauge("disk_full", "Whether the database's disk is full", self._db.is_disk_full)
        if stored is not None:
            yield _gauge("outbox_depth", "Notices that wait to be delivered", stored.waiting_notices)
            yield _gauge("pages_owed", "Incidents with a page that is not yet accepted", stored.owed_pages)
            yield _gauge(
                "pages_stuck", "Those that a channel failed to take, or has left", stored.stuck_pages
            )
            yield _gauge("points", "Points stored", stored.points)
            yield _gauge("journal_points", "Points not yet sealed into chunks", stored.journal_points)
            yield _split("runs", "Runs stored", "status", Status, stored.runs_by_status)
            yield _split("alerts_firing", "Alerts firing", "severity", Severity, stored.firing_by_severity)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"stepwatch_{name}", meaning, value)


def _counter(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(f"stepwatch_{name}", meaning, value)


def _split(name: str, meaning: str, label: str, choices: object, counts: dict[str, int]) -> Metric:
    """A gauge per value of the Literal `choices`, zeros included."""
    gauge = GaugeMetricFamily(f"stepwatch_{name}", meaning, labels=[label])
    for choice in get_args(choices):
        gauge.add_metric([choice], counts.get(choice, 0))
    return gauge
