"""How long a page takes while the server has other work: from sending the bad steps until Slack has it."""

import math
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from benchmarks import launches, slack, workload
from benchmarks.serving import Served, cpu_seconds, timed, wait_until
from benchmarks.trackers.stepwatch import serve, wait_until_sealed
from benchmarks.trial import Figures, percentile
from stepwatch import limits, wire
from stepwatch.client.transport import Transport
from stepwatch.wire import Batch, Frame, Row, frames_of

_PROBES = 20
_LONG_STEPS = 150_000  # 3M points
_SLACK_REST = 1.1  # it takes one message a second
_BROKEN = [Row(step, {"loss": 1.0 if step < 10 else math.nan}) for step in range(15)]


class Bench:
    def __init__(self, served: Served, channel: slack.Slack) -> None:
        self.served = served
        self.server = Transport(served.url, timeout=600)
        self._slack = channel
        self._numbers = count()

    def new_id(self) -> str:
        return f"run-{next(self._numbers):04}"

    def long_run(self, steps: int = _LONG_STEPS) -> str:
        run = self.new_id()
        for first in range(0, steps, 5000):
            self.server.send_batch(run, Batch([_healthy(first, min(5000, steps - first))], launch="first"))
        return run

    def page(self, run: str, batch: Batch) -> float:
        time.sleep(_SLACK_REST)
        sent_at = time.time()
        self.server.send_batch(run, batch)
        wait_until(lambda: self._slack.paged_at(run))
        return (self._slack.paged_at(run) or 0) - sent_at

    def pages_beside(self, load: Callable[[], object]) -> float:
        """The p95 for other runs, while `load` is done over and over."""
        is_over = threading.Event()

        def repeat() -> None:
            while not is_over.is_set():
                load()

        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(repeat)
            try:
                delays = [self.page(self.new_id(), Batch(frames_of(_BROKEN))) for _ in range(_PROBES)]
            finally:
                is_over.set()
            loading.result()
        return percentile(delays, 0.95)


@contextmanager
def _bench() -> Iterator[Bench]:
    with (
        tempfile.TemporaryDirectory() as folder,
        slack.listening() as channel,
        serve(Path(folder), "pages.db", STEPWATCH_SLACK_WEBHOOK=channel.url) as served,
    ):
        yield Bench(served, channel)


def _healthy(first: int, steps: int, **factors: float) -> Frame:
    levels, deviations = np.array(list(workload.METRICS.values())).T
    values = np.random.default_rng(first).normal(levels, deviations, (steps, len(levels)))
    values *= [factors.get(name, 1) for name in workload.METRICS]
    return Frame(tuple(workload.METRICS), np.arange(first, first + steps).tobytes(), values.tobytes())


@cache
def _largest(shape: str) -> bytes:
    """A body at the limit of its bytes, of its names, or of its frames."""
    noise = np.random.default_rng(0).uniform(1, 2, limits.MAX_BODY_BYTES // 8)
    if shape == "long":
        rows = limits.MAX_BODY_BYTES // 16 - 100
        frames = [Frame(("reward",), np.arange(rows).tobytes(), noise[:rows].tobytes())]
    elif shape == "wide":
        names, rows = tuple(f"layer{index}/scale" for index in range(limits.MAX_METRICS_PER_RUN)), 80
        frames = [Frame(names, np.arange(rows).tobytes(), noise[: rows * len(names)].tobytes())]
    else:
        width = limits.MAX_NAMES_PER_BATCH // limits.MAX_FRAMES
        frames = frames_of(
            Row(step, {"loss": 1.0, **{f"m{(step + i) % 49_999}": 1.0 for i in range(width - 1)}})
            for step in range(limits.MAX_FRAMES)
        )
    return msgspec.msgpack.encode(Batch(frames))


def beside_others() -> Figures:
    def launch(bench: Bench) -> Callable[[], object]:
        return lambda: launches.launch(bench.server, bench.new_id(), "job", 512, range(1))

    def replay(bench: Bench) -> Callable[[], object]:
        run = bench.long_run()

        def log_late() -> None:
            bench.server.send_batch(run, Batch([_healthy(0, 1)]))
            time.sleep(0.5)

        return log_late

    def largest(shape: str, bench: Bench) -> Callable[[], object]:
        body = _largest(shape)
        return lambda: bench.server.send("POST", f"runs/{bench.new_id()}/points", body, wire.CONTENT_TYPE)

    loads: dict[str, Callable[[Bench], Callable[[], object]]] = {
        "does nothing": lambda _: partial(time.sleep, 0.1),
        "launches on 512 ranks": launch,
        "replays 3M points": replay,
        "sends 2M steps at once": partial(largest, "long"),
        "sends 50,000 metrics at once": partial(largest, "wide"),
        "sends 50,000 frames at once": partial(largest, "ragged"),
    }
    figures = {}
    for label, load in loads.items():
        with _bench() as bench:
            figures[f"A page while another run {label}, p95 (s)"] = [bench.pages_beside(load(bench))]
    return figures


def after_an_edit() -> Figures:
    with _bench() as bench:
        live = [bench.long_run() for _ in range(3)]
        finished = bench.long_run()
        bench.server.request("PUT", f"runs/{finished}", {"status": "finished"})
        bench.server.request("PUT", "rules/divergence", {"when": {"samples": 5}})
        bench.server.request("PUT", "rules/mine", {"when": {"type": "threshold", "metric": "kl", "above": 9}})
        for run in live:
            bench.server.send_batch(run, Batch([_healthy(_LONG_STEPS, 1)]))
        delays = [bench.page(run, Batch([_healthy(_LONG_STEPS + 1, 100, grad_norm=1e4)])) for run in live]
        wait_until_sealed(bench.served.url)
        before = cpu_seconds(bench.served.pid)
        for _ in range(20):
            bench.server.request("GET", f"runs/{finished}/watchers")
        watchers = (cpu_seconds(bench.served.pid) - before) / 20
    return {
        "A page after a rule edit, three live runs of 3M points, worst (s)": [max(delays)],
        "... GET /watchers on a finished one (ms of CPU)": [watchers * 1e3],
    }


def after_a_restart() -> Figures:
    """The run resumes from nine tenths of its way, with gradients that only its history shows to be huge."""

    def delay(bench: Bench, steps: int) -> float:
        run = bench.long_run(steps)
        return bench.page(run, Batch([_healthy(steps * 9 // 10, 100, grad_norm=1e4)], launch="second"))

    medians = []
    for steps in (_LONG_STEPS // 10, _LONG_STEPS):
        with _bench() as bench:
            medians.append(statistics.median(delay(bench, steps) for _ in range(5)))
    return {
        "A page after a restart, with 3M points of history (s)": [medians[1]],
        "... against 300,000 points (times)": [medians[1] / medians[0]],
    }


def fresh_chart() -> Figures:
    """The first request, as soon as the last batch has been acknowledged."""
    points = 1_000_000
    values = np.array(list(workload.long_series(points)))

    def milliseconds(bench: Bench, batch_points: int) -> float:
        run = bench.new_id()
        for first in range(0, points, batch_points):
            steps = np.arange(first, min(first + batch_points, points))
            frame = Frame((workload.CHARTED,), steps.tobytes(), values[steps].tobytes())
            bench.server.send_batch(run, Batch([frame]))
        query = {"metric": workload.CHARTED}
        return 1e3 * timed(lambda: bench.server.request("GET", f"runs/{run}/series", params=query))

    with _bench() as bench:
        milliseconds(bench, points)
        return {
            f"Chart of 1M points just sent in batches of {size:,} (ms)": [
                milliseconds(bench, size) for _ in range(5)
            ]
            for size in (20_000, points)
        }
