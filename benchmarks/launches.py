"""Whether a launch's cost is linear in its ranks, and whether a crash loop's stays level."""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.serving import cpu_seconds, timed
from benchmarks.trackers.stepwatch import serve, wait_until_sealed
from benchmarks.trial import Figures
from stepwatch.client.transport import Transport
from stepwatch.wire import Batch, Row, frames_of

_METRICS = {"loss": 1.0, "grad_norm": 1.0, **{f"layer{index}/scale": 1.0 for index in range(298)}}
_RANKS = (128, 512)
_ATTEMPTS = 55


def launch(server: Transport, run: str, key: str, ranks: int, steps: range) -> None:
    """The first requests of each rank's client, from all ranks at once."""
    frames = frames_of(Row(step, _METRICS) for step in steps)

    def start(rank: int) -> None:
        sender = {"launch": key, "rank": rank}
        server.request("PUT", f"runs/{run}", {**sender, "source": "client", "environment": {"rank": rank}})
        server.request("POST", f"runs/{run}/heartbeat", sender)
        server.send_batch(run, Batch(frames, f"{key}-{rank}", 1, rank, key))

    with ThreadPoolExecutor(ranks) as pool:
        list(pool.map(start, range(ranks)))


def _crash(server: Transport, key: str) -> None:
    """Each attempt resumes from the same checkpoint, and fails soon after."""
    launch(server, "loop", key, ranks=2, steps=range(1000, 1010))
    server.request("PUT", "runs/loop", {"launch": key, "status": "failed"})


def _first_steps(folder: Path, ranks: int) -> Figures:
    with serve(folder, f"{ranks}.db") as served:
        server = Transport(served.url)
        launch(server, "warm-up", "only", 1, range(1))
        before = cpu_seconds(served.pid)
        seconds = timed(partial(launch, server, "job", "only", ranks, range(1)))
        return {
            f"First step of {ranks} ranks, 300 metrics on each (s)": [seconds],
            f"... the server's CPU for {ranks} ranks (s)": [cpu_seconds(served.pid) - before],
        }


def _crash_loop(folder: Path) -> Figures:
    waits, costs = [], []
    with serve(folder, "loop.db") as served:
        server = Transport(served.url)
        launch(server, "loop", "first", ranks=2, steps=range(1000))
        for number in range(1, _ATTEMPTS + 1):
            before = cpu_seconds(served.pid)
            waits.append(timed(partial(_crash, server, f"attempt-{number}")))
            wait_until_sealed(served.url)  # which follows the replay
            costs.append(cpu_seconds(served.pid) - before)
    figures = {}
    for label, each in (("its requests", waits), ("the server's CPU, with replay and seal", costs)):
        fifth, fiftieth = (statistics.median(each[number - 4 : number + 3]) for number in (5, 50))
        figures[f"Attempt 50 of a crash loop: {label} (ms)"] = [fiftieth * 1e3]
        figures[f"... against attempt 5: {label} (times)"] = [fiftieth / fifth]
    return figures


def measure() -> Figures:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return _first_steps(folder, _RANKS[0]) | _first_steps(folder, _RANKS[1]) | _crash_loop(folder)
