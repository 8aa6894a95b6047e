"""How fast the dashboard is in real Chromium: `python -m benchmarks.dashboard [MEASURE...]`."""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from playwright.sync_api import Page, Response

import stepwatch
from benchmarks import workload
from benchmarks.browser import open_page
from benchmarks.serving import wait_until
from benchmarks.trackers.stepwatch import send, serve, wait_until_sealed
from stepwatch.client.transport import Transport
from stepwatch.wire import Batch, Row, frames_of

Figures = Iterator[tuple[str, str]]

# Runs in the page. After each frame that follows a change, notes the last step on each chart in view.
_WATCH_PAINTS = """
window.paints = [];
let waiting = false;
const inView = (element) => element.getBoundingClientRect().top < innerHeight;
const lastStep = (plot) => Math.max(
  plot.parentElement.querySelector(".tail").dataset.step ?? -1,
  ...(plot.data ?? []).map((trace) => trace.x.at(-1) ?? -1),
);
new MutationObserver(() => {
  if (waiting) return;
  waiting = true;
  requestAnimationFrame(() => {
    waiting = false;
    const steps = [...document.querySelectorAll(".plot")].filter(inView).map(lastStep);
    const rows = document.querySelectorAll(".runs tbody tr").length;
    const painted = new MessageChannel();
    painted.port1.onmessage = () => {
      paints.push({ steps, rows, sinceLoad: performance.now(), time: Date.now() });
      if (paints.length > 5000) paints.shift();
      painted.port1.close();
    };
    painted.port2.postMessage(null);
  });
}).observe(document, { subtree: true, childList: true, attributes: true });
"""
_FIRST_CHART = "(paint) => paint.steps[0] >= 0"
_ALL_CHARTS = "(paint) => paint.steps.length && paint.steps.every((step) => step >= 0)"


def _first_paint(page: Page, test: str) -> float:
    """Milliseconds from the start of the page's load to the first frame that passes a test."""
    find = f"paints.find({test})?.sinceLoad"
    wait_until(lambda: page.evaluate(find), timeout=300, pause=0.1)
    return float(page.evaluate(find))


def _load_times(page: Page, url: str, repeats: int, tests: dict[str, str]) -> Figures:
    times: dict[str, list[float]] = {label: [] for label in tests}
    for _ in range(1 + repeats):
        page.goto("about:blank")
        page.goto(url)
        for label, test in tests.items():
            times[label].append(_first_paint(page, test))
    for label, (_, *cached) in times.items():  # the first load fills the cache
        yield label, f"{statistics.median(cached):,.0f} ms (worst {max(cached):,.0f})"


def _rows(count: int, first_step: int = 0) -> Iterator[Row]:
    return (Row(step, metrics) for step, metrics in enumerate(workload.rows(count, first_step), first_step))


def _lean_rows(count: int, first_step: int = 0) -> Iterator[Row]:
    """Six charts' worth of metrics, which fill the screen and are quick to store by the million."""
    gauss = random.Random(first_step).gauss
    names = ("reward", "kl", "grad_norm", "entropy", "loss", "critic_loss")
    for step in range(first_step, first_step + count):
        yield Row(step, {name: gauss(*workload.METRICS[name]) for name in names})


def latency(page: Page, url: str, options: argparse.Namespace) -> Figures:
    """From `log()` to a painted frame that shows the step, for a slow trainer and a fast one."""
    jitter = random.Random(0).uniform
    for rate in options.rates:
        rows = _rows(10**9)
        logged: dict[int, float] = {}
        with stepwatch.init(url=url) as run:
            for row in islice(rows, 200):
                run.log(row.metrics, step=row.step)
            page.goto(run.url)
            _first_paint(page, _ALL_CHARTS)
            end = time.monotonic() + options.seconds
            while time.monotonic() < end:
                time.sleep(jitter(0.5, 1.5) / rate)
                row = next(rows)
                logged[row.step] = time.time() * 1e3
                run.log(row.metrics, step=row.step)
            _first_paint(page, f"(paint) => paint.steps.length && Math.min(...paint.steps) >= {max(logged)}")
        paints = [paint for paint in page.evaluate("paints") if paint["steps"]]
        for label, charts in (("the first chart", slice(1)), ("every chart in view", slice(None))):
            delays = [
                next(paint["time"] for paint in paints if min(paint["steps"][charts]) >= step) - when
                for step, when in logged.items()
            ]
            p95 = statistics.quantiles(delays, n=20, method="inclusive")[-1]
            figure = f"p95 {p95:,.0f} ms, median {statistics.median(delays):,.0f} ms"
            yield f"log() to {label}, {rate:g} steps/s", figure


def wide(page: Page, url: str, options: argparse.Namespace) -> Figures:
    extra = {f"layer{index // 50}/unit{index}": float(index) for index in range(options.metrics - 20)}
    send(url, "wide", (Row(row.step, {**row.metrics, **extra}) for row in _rows(100)), rows_per_batch=20)
    wait_until_sealed(url)
    what = f"{options.metrics:,} metrics"
    tests = {f"First chart, {what}": _FIRST_CHART, f"Every chart in view, {what}": _ALL_CHARTS}
    yield from _load_times(page, f"{url}/runs/wide", options.repeats, tests)


def long(page: Page, url: str, options: argparse.Namespace) -> Figures:
    send(url, "long", _lean_rows(options.steps))
    wait_until_sealed(url)
    what = f"{options.steps:,} steps"
    tests = {f"First chart, {what}": _FIRST_CHART, f"Every chart in view, {what}": _ALL_CHARTS}
    yield from _load_times(page, f"{url}/runs/long", options.repeats, tests)


def overview(page: Page, url: str, options: argparse.Namespace) -> Figures:
    transport = Transport(url)
    batch = Batch(frames_of(_rows(50)))
    config = {f"setting_{index}": index for index in range(40)}
    for index in range(options.runs):
        transport.send_batch(f"run-{index}", batch)
        transport.request("PUT", f"runs/run-{index}", json={"config": config, "status": "finished"})
    wait_until_sealed(url)
    tests = {f"Overview of {options.runs:,} runs": "(paint) => paint.rows"}
    yield from _load_times(page, url, options.repeats, tests)


def _stream(page: Page, url: str, names: list[str], first_step: int, rounds: int, rows_each: int) -> int:
    """Send rows to each run twice a second. Returns the next step."""
    transport = Transport(url)
    for round_ in range(rounds):
        batch = Batch(frames_of(_lean_rows(rows_each, first_step + round_ * rows_each)))
        for name in names:
            transport.send_batch(name, batch)
        page.wait_for_timeout(500)
    last = first_step + rounds * rows_each - 1
    _first_paint(page, f"(paint) => paint.steps.length && Math.min(...paint.steps) >= {last}")
    return last + 1


def compare(page: Page, url: str, options: argparse.Namespace) -> Figures:
    """What ten long runs' charts cost to load, and then to keep up to date."""
    names = [f"arm-{index}" for index in range(10)]
    steps = options.steps // 10
    for name in names:
        send(url, name, _lean_rows(steps))
    replies: list[Response] = []

    def note(reply: Response) -> None:
        if "/series/" in reply.url:
            replies.append(reply)

    def traffic(updates: int) -> str:
        bodies = [replies.pop().body() for _ in range(len(replies))]
        points = sum(len(series["steps"]) for body in bodies for series in json.loads(body)["series"])
        return f"{sum(map(len, bodies)) / updates / 1e3:,.1f} kB, {points / updates:,.0f} points"

    page.on("response", note)
    page.goto(f"{url}/compare?" + "&".join(f"run={name}" for name in names))
    _first_paint(page, _ALL_CHARTS)
    yield f"Ten runs of {steps:,} steps compared: first load", traffic(1)
    _stream(page, url, names, steps, rounds=20, rows_each=5)
    yield "... each update of five steps to all ten", traffic(20)
    page.remove_listener("response", note)


def memory(page: Page, url: str, options: argparse.Namespace) -> Figures:
    """The tab's heap and node count after garbage collection, while a run gains 100 steps a second."""
    send(url, "stream", _lean_rows(2000))
    page.goto(f"{url}/runs/stream")
    _first_paint(page, _ALL_CHARTS)
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def measure() -> dict[str, float]:
        page.evaluate("paints.length = 0")
        devtools.send("HeapProfiler.collectGarbage")
        return {item["name"]: item["value"] for item in devtools.send("Performance.getMetrics")["metrics"]}

    step, started, before = 2000, time.monotonic(), measure()
    for _ in range(5):
        step = _stream(page, url, ["stream"], step, rounds=max(1, round(options.minutes * 24)), rows_each=50)
        now = measure()
        elapsed = time.monotonic() - started
        busy = (now["TaskDuration"] - before["TaskDuration"]) / elapsed
        figure = f"{now['JSHeapUsedSize'] / 1e6:.1f} MB heap, {now['Nodes']:,.0f} nodes, {busy:.0%} of a core"
        yield f"Tab after {elapsed / 60:.1f} min of streaming", figure


MEASURES: dict[str, Callable[[Page, str, argparse.Namespace], Figures]] = {
    measure.__name__: measure for measure in (latency, wide, long, overview, compare, memory)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("measures", nargs="*", default=list(MEASURES), help="which to take")
    parser.add_argument("--rates", type=float, nargs="+", default=[1, 20], help="latency: steps a second")
    parser.add_argument("--seconds", type=float, default=30, help="latency: how long to log at each rate")
    parser.add_argument("--metrics", type=int, default=5000, help="wide: the run's metrics")
    parser.add_argument(
        "--steps", type=int, default=1_000_000, help="long: its steps; compare: all runs' steps"
    )
    parser.add_argument("--runs", type=int, default=1000, help="overview: runs")
    parser.add_argument("--minutes", type=float, default=10, help="memory: how long to stream")
    parser.add_argument(
        "--repeats", type=int, default=5, help="loads of each page, after one to fill the cache"
    )
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"no measure called {', '.join(sorted(unknown))}; choose from {', '.join(MEASURES)}")

    for name in options.measures:
        with (
            tempfile.TemporaryDirectory() as folder,
            serve(Path(folder), "dashboard.db") as served,
            open_page() as page,
        ):
            os.environ["STEPWATCH_DIR"] = str(Path(folder) / "spool")
            page.add_init_script(_WATCH_PAINTS)
            for label, figure in MEASURES[name](page, served.url, options):
                print(f"{label:<52} {figure}", flush=True)


if __name__ == "__main__":
    main()
