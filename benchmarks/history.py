"""Whether lists and start-up slow down as stored points grow tenfold."""

import math
import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import workload
from benchmarks.serving import fetch, timed
from benchmarks.trackers.stepwatch import send, serve, wait_until_sealed
from benchmarks.trial import Figures
from stepwatch.wire import Row

_RUNS = 100
_STEPS = (500, 5000)  # 1M and 10M points


def _fill(folder: Path, db: str, steps: int) -> None:
    healthy = [Row(step, metrics) for step, metrics in enumerate(workload.rows(steps))]
    failing = [*healthy[:-20], *(Row(row.step, {**row.metrics, "loss": math.nan}) for row in healthy[-20:])]
    with serve(folder, db) as served:
        for index in range(_RUNS):
            send(served.url, f"run-{index}", failing if index % 5 == 0 else healthy)
        wait_until_sealed(served.url)


def measure() -> Figures:
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for steps in _STEPS:
            _fill(folder, f"{steps}.db", steps)
        for _ in range(5):
            with ExitStack() as stack:
                servers = {steps: stack.enter_context(serve(folder, f"{steps}.db")) for steps in _STEPS}
                for steps, served in servers.items():
                    times["Start-up", steps].append(served.startup_seconds)
                # In turn, so that a change in the machine's speed touches both alike.
                for _ in range(20):
                    for steps, served in servers.items():
                        for label, path in (("Run list", "runs"), ("Alert list", "alerts")):
                            times[label, steps].append(timed(partial(fetch, f"{served.url}/api/v1/{path}")))
    figures: Figures = {}
    for label in ("Run list", "Alert list", "Start-up"):
        small, large = (statistics.median(times[label, steps]) for steps in _STEPS)
        figures[f"{label}, 100 runs and 10M points (ms)"] = [large * 1e3]
        figures[f"... {label.lower()} against 1M points (times)"] = [large / small]
    return figures
