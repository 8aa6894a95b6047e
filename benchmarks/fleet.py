"""Many live runs on one server, with dashboards open and some runs going bad."""

import asyncio
import json
import math
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import msgspec

from benchmarks import workload
from benchmarks.serving import cpu_seconds, fetch, fetch_json, peak_megabytes
from benchmarks.table import page_path
from benchmarks.trackers.stepwatch import serve
from benchmarks.trial import Figures, percentile
from stepwatch import wire

RUNS = 200
STEPS_PER_SECOND = 10
SECONDS = 90
_FIRST_FAILURE = 20
_FAILURE_GAP = 2  # Slack takes one message a second
_SHARED_ROWS = list(workload.rows(1009))


class Connection:
    """Bare keep-alive HTTP, because the load shares the machine with the server that it measures."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self._writer = reader, writer

    @classmethod
    async def open(cls, url: str) -> "Connection":
        return cls(*await asyncio.open_connection("127.0.0.1", urlsplit(url).port, limit=2**22))

    def send(self, method: str, path: str, body: bytes = b"") -> None:
        kind = wire.CONTENT_TYPE if body else "application/json"
        head = f"{method} /api/v1{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {kind}\r\n"
        self._writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)

    async def call(self, method: str, path: str, body: bytes = b"") -> bytes:
        self.send(method, path, body)
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        reply = await self.reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        if not head.startswith(b"http/1.1 200"):
            raise RuntimeError(f"{method} {path}: {reply.decode()}")
        return reply

    def close(self) -> None:
        self._writer.close()


class Fleet:
    """Runs that batch as the client does, at the interval that the server advises."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._urls = urls
        self._start = time.time() + 1
        self.acknowledged_after: list[float] = []
        self.listed_after: list[float] = []
        self.went_bad: dict[str, float] = {}

    async def run(self) -> None:
        dashboards = [asyncio.create_task(self._dashboard(index)) for index in range(2)]
        await asyncio.gather(*(self._trainer(index) for index in range(RUNS)))
        for dashboard in dashboards:
            if dashboard.done():
                dashboard.result()
            dashboard.cancel()

    async def _trainer(self, index: int) -> None:
        name = f"run-{index:03}"
        connection = await Connection.open(self._urls[index % len(self._urls)])
        start = self._start + random.Random(index).random()
        total = SECONDS * STEPS_PER_SECOND
        bad_step = (_FIRST_FAILURE + _FAILURE_GAP * index) * STEPS_PER_SECOND
        if bad_step < total - 50:
            self.went_bad[name] = start + bad_step / STEPS_PER_SECOND
        await connection.call("POST", f"/runs/{name}/heartbeat")
        sent, send_at = 0, start
        while sent < total:
            await asyncio.sleep(send_at - time.time())
            due = min(int((time.time() - start) * STEPS_PER_SECOND) + 1, total)
            rows = [
                self._row(index, step, start, name in self.went_bad and step >= bad_step)
                for step in range(sent, due)
            ]
            batch = wire.Batch(wire.frames_of(rows), writer=name, seq=sent)
            began = time.time()
            reply = json.loads(
                await connection.call("POST", f"/runs/{name}/points", msgspec.msgpack.encode(batch))
            )
            self.acknowledged_after.append(time.time() - began)
            sent = due
            send_at = max(began + reply["flush_interval"], start + sent / STEPS_PER_SECOND + 0.001)
        connection.close()

    @staticmethod
    def _row(index: int, step: int, start: float, is_bad: bool) -> wire.Row:
        metrics = _SHARED_ROWS[(step + 5 * index) % len(_SHARED_ROWS)]
        if is_bad:
            metrics = {**metrics, "loss": math.nan, "grad_norm": math.nan}
        return wire.Row(step, metrics, start + step / STEPS_PER_SECOND)

    async def _dashboard(self, index: int) -> None:
        """The requests of an overview (0) or of a run page with every chart in view (1)."""
        stream, connection = await Connection.open(self._urls[0]), await Connection.open(self._urls[0])
        stream.send("GET", "/events")
        watched = f"run-{RUNS - 1:03}"
        metrics = urlencode([("metric", name) for name in workload.METRICS])
        in_view = urlencode([("run", f"run-{number:03}") for number in range(20)])
        next_step, listed_at, sparked_at = 0, 0.0, 0.0
        while True:
            event = await stream.reader.readuntil(b"\n\n")
            if index == 0 and time.time() > listed_at + 1:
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


@contextmanager
def _slack() -> Iterator[tuple[str, list[tuple[float, bytes]]]]:
    received: list[tuple[float, bytes]] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            received.append((time.time(), self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", received
        server.shutdown()


def measure() -> Figures:
    with (
        tempfile.TemporaryDirectory() as folder,
        _slack() as (webhook, messages),
        serve(Path(folder), f"{folder}/fleet.db", STEPWATCH_SLACK_WEBHOOK=webhook) as served,
    ):
        fleet = Fleet([served.url])
        cpu_before, started = cpu_seconds(served.pid), time.time()
        asyncio.run(fleet.run())
        seconds = time.time() - started
        load = (cpu_seconds(served.pid) - cpu_before) / seconds
        peak = peak_megabytes(served.pid)
        _check_stored(served.url, fleet)
    delays = [
        min(when for when, body in messages if name.encode() in body) - bad_at
        for name, bad_at in fleet.went_bad.items()
    ]
    return {
        # The last run starts within 2 s.
        f"{RUNS} live runs: backlog at the end (s)": [max(seconds - SECONDS - 2, 0)],
        "... acknowledgement p50 (ms)": [statistics.median(fleet.acknowledged_after) * 1e3],
        "... acknowledgement p99 (ms)": [percentile(fleet.acknowledged_after, 0.99) * 1e3],
        "... run list p95 (ms)": [percentile(fleet.listed_after, 0.95) * 1e3],
        "... bad step to Slack p95 (s)": [percentile(delays, 0.95)],
        "... server's peak memory (MB)": [peak],
        "... server's load (cores)": [load],
    }


def _check_stored(url: str, fleet: Fleet) -> None:
    for run in fetch_json(f"{url}/api/v1/runs")["runs"]:
        lines = fetch(f"{url}/api/v1/runs/{run['id']}/export").splitlines()
        if [json.loads(line)["step"] for line in lines] != list(range(SECONDS * STEPS_PER_SECOND)):
            raise AssertionError(f"{run['id']} was not stored as it was logged")
        if (run["health"] == "critical") != (run["id"] in fleet.went_bad):
            raise AssertionError(f"{run['id']} is {run['health']}")
