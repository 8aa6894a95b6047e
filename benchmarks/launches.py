"""Whether a launch's cost is linear in its ranks, and whether a crash loop's stays level."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.serving import timed
from benchmarks.trackers.stepwatch import serve
from benchmarks.trial import Figures
from stepwatch.client.transport import Transport
from stepwatch.wire import Batch, Row, frames_of

_METRICS = {"loss": 1.0, "grad_norm": 1.0, **{f"layer{index}/scale": 1.0 for index in range(298)}}
_RANKS = (128, 512)
_ATTEMPTS = 52


def _launch(server: Transport, run: str, launch: str, ranks: int, steps: range) -> None:
    frames = frames_of(Row(step, _METRICS) for step in steps)
    for rank in range(ranks):
        server.request("POST", f"runs/{run}/heartbeat", {"launch": launch, "rank": rank})
        server.send_batch(run, Batch(frames, rank=rank, launch=launch))


def _crash(server: Transport, launch: str) -> None:
    """Each attempt resumes from the same checkpoint, and fails soon after."""
    _launch(server, "loop", launch, ranks=2, steps=range(100, 110))
    server.request("PUT", "runs/loop", {"launch": launch, "status": "failed"})


def measure() -> Figures:
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as name, serve(Path(name), "launches.db") as served:
        server = Transport(served.url)
        _launch(server, "loop", "first", ranks=2, steps=range(100))
        costs = [timed(partial(_crash, server, f"attempt-{number}")) for number in range(2, _ATTEMPTS + 1)]
        fifth, fiftieth = (statistics.median(costs[number - 4 : number + 1]) for number in (5, 50))
        figures["Attempt 50 of a crash loop (ms)"] = [fiftieth * 1e3]
        figures["... against attempt 5 (times)"] = [fiftieth / fifth]
        for ranks in _RANKS:
            seconds = timed(partial(_launch, server, f"on-{ranks}", "only", ranks, range(1)))
            figures[f"First step of {ranks} ranks, 300 metrics on each (s)"] = [seconds]
    return figures
