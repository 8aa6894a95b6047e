"""Whether the runs table slows down as runs grow tenfold, and what a page of live runs costs."""

import random
import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from benchmarks import workload
from benchmarks.serving import Served, cpu_seconds, fetch, peak_megabytes, timed, wait_until
from benchmarks.trackers.stepwatch import serve, wait_until_sealed
from benchmarks.trial import Figures
from stepwatch.client.transport import Transport
from stepwatch.wire import Batch, Row, frames_of
from stepwatch_server.store.database import Database
from stepwatch_server.store.table import descriptions, summaries

RUNS = (1000, 10_000)
LIVE_RUNS = 500
_CONFIG_KEYS = 200  # 8 kB as JSON
_REPEATS = 20
_METRIC = "reward"
_COLUMNS = ["config:lr", "config:seed", f"metric:{_METRIC}"]
_SORTED = "A page sorted by a metric"
_PAGES: dict[str, dict[str, Any]] = {
    _SORTED: {"sort": f"-metric:{_METRIC}"},
    "A page by health": {"sort": "health"},
    "A page sorted by a config key": {"sort": "config:lr"},
    "A search with three comparisons": {"sort": "health", "q": f"{_METRIC}>-1e9 lr=3e-4 seed=1"},
}


def page_path(**params: Any) -> str:
    """The request for an overview's rows."""
    return f"/runs?{urlencode({'limit': 50, 'column': _COLUMNS, **params}, doseq=True)}"


def _add_runs(url: str, count: int, status: str) -> None:
    transport, rng = Transport(url), random.Random(0)
    shared = {f"trainer_setting_{index:03}": f"value-{index:09}" for index in range(_CONFIG_KEYS)}
    for index in range(count):
        config = {**shared, "lr": (1e-4, 3e-4, 1e-3)[index % 3], "seed": index, "warmup": index // 9}
        _log(transport, index, 0, rng)
        transport.request("PUT", f"runs/run-{index}", json={"config": config, "status": status})


def _log(transport: Transport, index: int, step: int, rng: random.Random) -> None:
    row = Row(step, {name: rng.random() for name in workload.METRICS})
    transport.send_batch(f"run-{index}", Batch(frames_of([row])))


def _wait_until_indexed(path: Path) -> None:
    def is_indexed() -> bool:
        with db.read() as reader:
            return not descriptions.missing(reader) and not summaries.to_recount(reader)

    with closing(Database(str(path))) as db:
        wait_until(is_indexed, pause=1)


def measure() -> Figures:
    with tempfile.TemporaryDirectory() as name:
        return {**_many_runs(Path(name)), **_live_runs(Path(name))}


def _many_runs(folder: Path) -> Figures:
    for count in RUNS:
        with serve(folder, f"{count}.db") as served:
            _add_runs(served.url, count, "finished")
            wait_until_sealed(served.url)
            _wait_until_indexed(folder / f"{count}.db")
    return _timed_pages(folder)


def _timed_pages(folder: Path) -> Figures:
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        servers = {count: stack.enter_context(serve(folder, f"{count}.db")) for count in RUNS}
        for label, params in _PAGES.items():
            # In turn, so that a change in the machine's speed touches both alike.
            for count, served in list(servers.items()) * _REPEATS:
                times[label, count].append(timed(partial(fetch, f"{served.url}/api/v1{page_path(**params)}")))
        largest = servers[RUNS[-1]]
        size = len(fetch(f"{largest.url}/api/v1{page_path(**_PAGES[_SORTED])}"))
        figures: Figures = {}
        for label in _PAGES:
            small, large = (statistics.median(times[label, count]) for count in RUNS)
            figures[f"{label}, of {RUNS[-1]:,} runs (ms)"] = [large * 1e3]
            if label == _SORTED:
                figures[f"... against {RUNS[0]:,} runs (times)"] = [large / small]
                figures["... its size (kB)"] = [size / 1e3]
        return {**figures, "... the server's peak memory over these (MB)": [peak_megabytes(largest.pid)]}


def _live_runs(folder: Path) -> Figures:
    """Every run has logged since the last request: the most that a refresh can have to catch up on."""
    figures: Figures = {}
    with serve(folder, "live.db") as served:
        _add_runs(served.url, LIVE_RUNS, "running")
        _wait_until_indexed(folder / "live.db")
        for step, label in enumerate(("A page by health", _SORTED), start=1):
            transport, rng = Transport(served.url), random.Random(step)
            for index in range(LIVE_RUNS):
                _log(transport, index, step, rng)
            seconds, size = _refresh(served, _PAGES[label])
            figures[f"{label} and its counts, of {LIVE_RUNS} live runs (ms of CPU)"] = [seconds * 1e3]
        return {**figures, "... their size (kB)": [size / 1e3]}


def _refresh(served: Served, params: dict[str, Any]) -> tuple[float, int]:
    before = cpu_seconds(served.pid)
    size = sum(len(fetch(f"{served.url}/api/v1{path}")) for path in (page_path(**params), "/table/counts"))
    return cpu_seconds(served.pid) - before, size
