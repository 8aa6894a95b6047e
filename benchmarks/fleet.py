"""Many live runs on one server, with dashboards open and some runs going bad."""

import asyncio
import json
import math
import random
import resource
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import msgspec

from benchmarks import slack, workload
from benchmarks.serving import cpu_seconds, fetch, fetch_json, peak_megabytes
from benchmarks.table import page_path
from benchmarks.trackers.stepwatch import serve
from benchmarks.trial import Figures, percentile
from stepwatch import wire
from stepwatch.client.sender import contact_seconds
from stepwatch.client.transport import Transport
from tests.support.postgres import Postgres

_FIRST_FAILURE = 20
_FAILURE_GAP = 2  # Slack takes one message a second
_REST_PER_LOAD = 6  # the overview rests five times as long as its rows took to come
_SHARED_ROWS = list(workload.rows(1009))


class Shape(NamedTuple):
    runs: int
    steps_per_second: int
    seconds: int = 90
    replicas: int = 0  # on PostgreSQL; 0 is one server on SQLite
    history: int = 0  # steps that each run has logged before the clock starts

    @property
    def steps(self) -> int:
        return self.seconds * self.steps_per_second


class Connection:
    """Bare keep-alive HTTP, because the load shares the machine with the server that it measures."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self._writer = reader, writer

    @classmethod
    async def open(cls, url: str) -> "Connection":
        return cls(*await asyncio.open_connection("127.0.0.1", urlsplit(url).port, limit=2**22))

    def send(self, method: str, path: str, body: bytes = b"") -> None:
        kind = wire.CONTENT_TYPE if path.endswith("/points") else "application/json"
        head = f"{method} /api/v1{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {kind}\r\n"
        self._writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)

    async def call(self, method: str, path: str, body: bytes = b"") -> bytes:
        self.send(method, path, body)
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        reply = await self.reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        if not head.startswith(b"http/1.1 20"):
            raise RuntimeError(f"{method} {path}: {reply.decode()}")
        return reply

    def close(self) -> None:
        self._writer.close()


class Fleet:
    """Runs that batch and send heartbeats as the client does, at the interval that the server advises."""

    def __init__(self, urls: Sequence[str], shape: Shape) -> None:
        self._urls = urls
        self._shape = shape
        self._start = time.time() + 1
        self._asked_at: dict[str, float] = {}
        self.requests = 0
        self.backlog = 0.0
        self.acknowledged_after: list[float] = []
        self.listed_after: list[float] = []
        self.told_to_stop_after: list[float] = []
        self.went_bad: dict[str, float] = {}

    async def run(self) -> None:
        people = [
            asyncio.create_task(one) for one in (self._dashboard(0), self._dashboard(1), self._stop_some())
        ]
        await asyncio.gather(*(self._trainer(index) for index in range(self._shape.runs)))
        for person in people:
            if person.done():
                person.result()
            person.cancel()

    async def _trainer(self, index: int) -> None:
        name, rate, total = f"run-{index:04}", self._shape.steps_per_second, self._shape.steps
        history = self._shape.history
        connection = await Connection.open(self._urls[index % len(self._urls)])
        start = self._start + random.Random(index).random()
        bad_step = (_FIRST_FAILURE + _FAILURE_GAP * index) * rate
        if bad_step < total - 5 * rate:
            self.went_bad[name] = start + bad_step / rate
        reply = await self._contact(connection, name, "heartbeat")
        sent, send_at = 0, start
        while sent < total:
            if (beat_at := time.time() + contact_seconds(reply["flush_interval"])) < send_at:
                await asyncio.sleep(beat_at - time.time())
                reply = await self._contact(connection, name, "heartbeat")
                continue
            await asyncio.sleep(send_at - time.time())
            due = min(int((time.time() - start) * rate) + 1, total)
            rows = [
                wire.Row(
                    history + step,
                    _metrics(history + step + 5 * index, name in self.went_bad and step >= bad_step),
                    start + step / rate,
                )
                for step in range(sent, due)
            ]
            body = msgspec.msgpack.encode(wire.Batch(wire.frames_of(rows), writer=name, seq=sent))
            began = time.time()
            reply = await self._contact(connection, name, "points", body)
            self.acknowledged_after.append(time.time() - began)
            sent = due
            # A trainer sends its last steps as it finishes.
            send_at = (
                min(max(began + reply["flush_interval"], start + sent / rate), start + (total - 1) / rate)
                + 0.001
            )
        self.backlog = max(self.backlog, time.time() - (start + (total - 1) / rate))
        connection.close()

    async def _contact(self, connection: Connection, name: str, route: str, body: bytes = b"") -> Any:
        reply = msgspec.json.decode(await connection.call("POST", f"/runs/{name}/{route}", body))
        self.requests += 1
        if reply["requests"] and name in self._asked_at:
            self.told_to_stop_after.append(time.time() - self._asked_at.pop(name))
        return reply

    async def _stop_some(self) -> None:
        """They hear it, and train on."""
        connection = await Connection.open(self._urls[0])
        await asyncio.sleep(_FIRST_FAILURE)
        for number in range((self._shape.seconds - _FIRST_FAILURE - 5) // 2):
            name = f"run-{self._shape.runs - 2 - number:04}"
            self._asked_at[name] = time.time()
            await connection.call("POST", f"/runs/{name}/requests", b'{"action": "stop"}')
            await asyncio.sleep(2)

    async def _dashboard(self, index: int) -> None:
        """The requests of an overview (0) or of a run page with every chart in view (1)."""
        stream, connection = await Connection.open(self._urls[0]), await Connection.open(self._urls[0])
        stream.send("GET", "/events")
        watched = f"run-{self._shape.runs - 1:04}"
        metrics = urlencode([("metric", name) for name in workload.METRICS])
        in_view = urlencode([("run", f"run-{number:04}") for number in range(20)])
        next_step, listed_at, sparked_at = 0, 0.0, 0.0
        while True:
            event = await stream.reader.readuntil(b"\n\n")
            if index == 0 and time.time() > listed_at + max(1, _REST_PER_LOAD * sum(self.listed_after[-1:])):
                listed_at = time.time()
                await connection.call("GET", page_path(sort="health"))
                await connection.call("GET", "/table/counts")
                self.listed_after.append(time.time() - listed_at)
                if listed_at > sparked_at + 10:
                    sparked_at = listed_at
                    await connection.call("GET", f"/sparklines?{in_view}")
            elif index == 1 and watched.encode() in event:
                path = f"/runs/{watched}/series/batch?{metrics}&from_step={next_step}"
                steps = json.loads(await connection.call("GET", path))["series"][0]["steps"]
                next_step = steps[-1] + 1 if steps else next_step
                await connection.call("GET", f"/runs/{watched}")


def _metrics(place: int, is_bad: bool) -> dict[str, float]:
    metrics = _SHARED_ROWS[place % len(_SHARED_ROWS)]
    return {**metrics, "loss": math.nan, "grad_norm": math.nan} if is_bad else metrics


def _send_history(urls: Sequence[str], shape: Shape) -> None:
    servers = [Transport(url, timeout=600) for url in urls]
    for index in range(shape.runs if shape.history else 0):
        rows = (wire.Row(step, _metrics(step + 5 * index, False)) for step in range(shape.history))
        servers[index % len(servers)].send_batch(f"run-{index:04}", wire.Batch(wire.frames_of(rows)))


def measure(shape: Shape) -> Figures:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        channel = stack.enter_context(slack.listening())
        db = "fleet.db"
        if shape.replicas:
            db = stack.enter_context(closing(Postgres().start(durable=True))).new_database()
        servers = [
            stack.enter_context(serve(folder, db, STEPWATCH_SLACK_WEBHOOK=channel.url))
            for _ in range(shape.replicas or 1)
        ]
        urls = [served.url for served in servers]
        _send_history(urls, shape)
        fleet = Fleet(urls, shape)
        cpu_before, started = sum(cpu_seconds(served.pid) for served in servers), time.time()
        asyncio.run(fleet.run())
        seconds = time.time() - started
        load = (sum(cpu_seconds(served.pid) for served in servers) - cpu_before) / seconds
        peak = max(peak_megabytes(served.pid) for served in servers)
        _check_stored(servers[0].url, fleet, shape)
    delays = [(channel.paged_at(name) or math.inf) - bad_at for name, bad_at in fleet.went_bad.items()]
    figures = {
        "backlog at the end (s)": fleet.backlog,
        "requests a second": fleet.requests / seconds,
        "acknowledgement p50 (ms)": statistics.median(fleet.acknowledged_after) * 1e3,
        "acknowledgement p99 (ms)": percentile(fleet.acknowledged_after, 0.99) * 1e3,
        "run list p95 (ms)": percentile(fleet.listed_after, 0.95) * 1e3,
        "bad step to Slack p95 (s)": percentile(delays, 0.95),
        "stop request to trainer, worst (s)": max(fleet.told_to_stop_after),
        "a server's peak memory (MB)": peak,
        "the servers' load (cores)": load,
    }
    label = f"{shape.runs:,} live runs" + (f" on {shape.replicas} replicas" if shape.replicas else "")
    label += f" from step {shape.history:,}" if shape.history else ""
    return {f"{label}: {name}": [value] for name, value in figures.items()}


def _check_stored(url: str, fleet: Fleet, shape: Shape) -> None:
    for run in fetch_json(f"{url}/api/v1/runs")["runs"]:
        lines = fetch(f"{url}/api/v1/runs/{run['id']}/export").splitlines()
        if [json.loads(line)["step"] for line in lines] != list(range(shape.history + shape.steps)):
            raise AssertionError(f"{run['id']} was not stored as it was logged")
        if (run["health"] == "critical") != (run["id"] in fleet.went_bad):
            raise AssertionError(f"{run['id']} is {run['health']}")
