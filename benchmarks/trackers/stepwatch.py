import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path
from urllib.parse import urlencode

import stepwatch
from benchmarks.serving import Served, fetch, fetch_json, free_port, serving, wait_until
from benchmarks.trackers import Log, Tracker
from stepwatch.client.transport import Transport
from stepwatch.wire import Batch, Row, frames_of


def serve(folder: Path, db: str, **variables: str) -> AbstractContextManager[Served]:
    port = free_port()
    command = [sys.executable, "-m", "stepwatch_server", "serve", "--port", str(port), "--db", db]
    return serving(command, port, folder, **variables)


def send(url: str, name: str, rows: Iterable[Row], rows_per_batch: int = 20_000) -> None:
    """Store a finished run without going through `log()`."""
    transport = Transport(url)
    remaining = iter(rows)
    while frames := frames_of(islice(remaining, rows_per_batch)):
        transport.send_batch(name, Batch(frames))
    transport.request("PUT", f"/runs/{name}", json={"status": "finished"})


def wait_until_sealed(url: str) -> None:
    wait_until(lambda: b"\nstepwatch_journal_points 0.0\n" in fetch(f"{url}/metrics"), pause=0.2)


class Stepwatch(Tracker):
    steps = 100_000

    @contextmanager
    def serve(self) -> Iterator[Served]:
        with serve(self.folder, str(self.data / "stepwatch.db")) as served:
            yield served
            wait_until_sealed(served.url)

    @contextmanager
    def run(self, url: str, name: str) -> Iterator[Log]:
        os.environ["STEPWATCH_DIR"] = str(self.folder / "spool")
        with stepwatch.init(id=name, url=url) as run:
            yield run.log

    def has_step(self, url: str, name: str, metric: str, step: int) -> bool:
        query = urlencode({"metric": metric, "from_step": step})
        return bool(fetch_json(f"{url}/api/v1/runs/{name}/series?{query}")["count"])

    def values(self, url: str, name: str, metric: str) -> list[float]:
        query = urlencode({"metric": metric, "max_points": 1_000_000})
        return [float(value) for value in fetch_json(f"{url}/api/v1/runs/{name}/series?{query}")["values"]]

    def chart(self, url: str, name: str, metric: str) -> bytes:
        return fetch(f"{url}/api/v1/runs/{name}/series?{urlencode({'metric': metric})}")

    def load(self, url: str, name: str, metric: str, values: Iterable[float]) -> None:
        send(url, name, (Row(step, {metric: value}) for step, value in enumerate(values)))
