"""One measure of one tracker, run in that tracker's environment: `trial TRACKER MEASURE OUTPUT`."""

import json
import math
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from urllib.parse import urlencode

from benchmarks import workload
from benchmarks.serving import fetch, timed, wait_until
from benchmarks.trackers import Log, Tracker

# Figure -> one value per repeat.
Figures = dict[str, list[float]]

TRACKERS = {"stepwatch": "Stepwatch", "trackio": "Trackio", "tensorboard": "TensorBoard", "mlflow": "MLflow"}

_LAST_METRIC = list(workload.METRICS)[-1]
_WORK_SECONDS = 0.01


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def ingest(tracker: Tracker) -> Figures:
    rows = list(workload.rows(tracker.steps))
    calls = []
    with tracker.serve():
        pass
    empty = tracker.bytes_on_disk()
    with tracker.serve() as served:
        with tracker.run(served.url, "ingest") as log:
            started = time.perf_counter()
            for step, row in enumerate(rows):
                before = time.perf_counter()
                log(row, step)
                calls.append(time.perf_counter() - before)
        wait_until(lambda: tracker.has_step(served.url, "ingest", _LAST_METRIC, len(rows) - 1))
        seconds = time.perf_counter() - started
        for metric in workload.METRICS:
            stored = zip(tracker.values(served.url, "ingest", metric), rows, strict=True)
            if not all(math.isclose(value, row[metric], rel_tol=tracker.precision) for value, row in stored):
                raise AssertionError(f"{metric} was not stored as it was logged")
    points = len(rows) * len(workload.METRICS)
    return {
        "log() p50, tight loop (us)": [statistics.median(calls) * 1e6],
        "log() p99, tight loop (us)": [percentile(calls, 0.99) * 1e6],
        "First log() until readable (points/s)": [points / seconds],
        "On disk (bytes/point)": [(tracker.bytes_on_disk() - empty) / points],
    }


def loop(tracker: Tracker) -> Figures:
    with tracker.serve() as served, tracker.run(served.url, "loop") as log:
        calls = []
        for step, row in enumerate(workload.rows(50)):
            time.sleep(0.2)
            before = time.perf_counter()
            log(row, step)
            calls.append(time.perf_counter() - before)
        with_logging = _time_lost(log, first_step=len(calls))
    return {
        "log() p50 at 5 steps/s (us)": [statistics.median(calls) * 1e6],
        "Python-bound loop at 100 steps/s, slowed by (%)": [
            100 * (with_logging - _time_lost(lambda *_: None))
        ],
    }


def viewed(tracker: Tracker) -> Figures:
    """The loop again, while another process reads a chart: Stepwatch then sends five times as often."""

    def view(url: str) -> None:
        for _ in range(30):
            wait_until(lambda: tracker.chart(url, "loop", workload.CHARTED))
            time.sleep(1)

    with tracker.serve() as served:
        viewer = multiprocessing.get_context("fork").Process(target=view, args=[served.url], daemon=True)
        viewer.start()
        with tracker.run(served.url, "loop") as log:
            with_logging = _time_lost(log)
        viewer.kill()
    return {"... while its chart is open (%)": [100 * (with_logging - _time_lost(lambda *_: None))]}


def _time_lost(log: Log, first_step: int = 0) -> float:
    """The time that a busy loop spends in `log()` or waiting for the GIL, as a share of its work."""
    rows = list(workload.rows(1000))
    working = 0.0
    started = time.perf_counter()
    for step, row in enumerate(rows, first_step):
        begun = time.thread_time()
        while (spent := time.thread_time() - begun) < _WORK_SECONDS:
            sum(number * number for number in range(500))
        working += spent
        log(row, step)
    return (time.perf_counter() - started) / working - 1


def chart(tracker: Tracker, points: int = 1_000_000) -> Figures:
    with tracker.serve() as served:
        tracker.load(served.url, "long", workload.CHARTED, workload.long_series(points))
        tracker.load(served.url, "short", "loss", workload.long_series(5000))
        wait_until(lambda: tracker.has_step(served.url, "long", workload.CHARTED, points - 1), pause=1)
    times, drawn = [], b""
    for _ in range(5):
        # A new process each time, warmed on another run, so that no cache has seen this one.
        with tracker.serve() as served:
            wait_until(lambda: tracker.has_step(served.url, "short", "loss", 4999))
            tracker.chart(served.url, "short", "loss")
            time.sleep(3)  # TensorBoard loads its files in the background
            started = time.perf_counter()
            drawn = tracker.chart(served.url, "long", workload.CHARTED)
            times.append((time.perf_counter() - started) * 1e3)
    size = f"{points // 1_000_000}M"
    kept = b"1000000.0" in drawn and (b"NaN" in drawn or b"nan" in drawn)
    return {
        f"Chart of {size} points, first request (ms)": times,
        f"... keeps the spike and the NaN at {size}": [kept],
    }


def mean_chart(tracker: Tracker) -> Figures:
    """Stepwatch's chart of 1M points under each `stat`. Each is the first request to a new process."""
    points = 1_000_000
    with tracker.serve():
        pass
    empty = tracker.bytes_on_disk()
    with tracker.serve() as served:
        tracker.load(served.url, "long", workload.CHARTED, workload.long_series(points))
        tracker.load(served.url, "short", workload.CHARTED, workload.long_series(5000))
    on_disk = (tracker.bytes_on_disk() - empty) / (points + 5000)
    times: dict[str, list[float]] = {"extremes": [], "mean": [], "both": []}
    for _ in range(5):
        for stat, taken in times.items():
            with tracker.serve() as served:
                query = urlencode({"metric": workload.CHARTED, "stat": stat})
                fetch(f"{served.url}/api/v1/runs/short/series?{query}")
                taken.append(1e3 * timed(partial(fetch, f"{served.url}/api/v1/runs/long/series?{query}")))
    extremes, mean, both = map(statistics.median, times.values())
    return {
        "Mean chart of 1M points, first request (ms)": times["mean"],
        "... against the chart of extremes (times)": [mean / extremes],
        "... with both, as the dashboard asks (times)": [both / extremes],
        "... on disk, with means (bytes/point)": [on_disk],
    }


MEASURES: dict[str, Callable[[Tracker], Figures]] = {
    "ingest": ingest,
    "loop": loop,
    "viewed": viewed,
    "chart": chart,
    "chart10": lambda tracker: chart(tracker, 10_000_000),
    "means": mean_chart,
}


def main(name: str, measure: str, output: str) -> None:
    kind = getattr(import_module(f"benchmarks.trackers.{name}"), TRACKERS[name])
    with tempfile.TemporaryDirectory() as folder:
        Path(output).write_text(json.dumps(MEASURES[measure](kind(Path(folder)))))


if __name__ == "__main__":
    main(*sys.argv[1:])
