"""What samples and histograms cost a trainer, and how soon a step's samples open in a run that holds many."""

import inspect
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import stepwatch
from benchmarks import workload
from benchmarks.browser import open_page
from benchmarks.serving import fetch, fetch_json, timed
from benchmarks.trackers.stepwatch import serve
from benchmarks.trial import Figures

ROWS = 64
SAMPLE_BYTES = 4000
STEPS = 1563  # which makes 100,000 samples
_STEP_SECONDS = 0.05
_OPENINGS = 40

# Runs in the page: from a move of the slider until the frame that shows that step's rows has been painted.
_OPEN_STEP = """(step) => new Promise((resolve) => {
  const slider = document.querySelector(".step-slider input"), start = performance.now();
  slider.value = step;
  slider.dispatchEvent(new Event("input", { bubbles: true }));
  const look = () => document.querySelector(".samples td")?.textContent === `Question ${step}.0`
    ? setTimeout(() => resolve(performance.now() - start))
    : requestAnimationFrame(look);
  requestAnimationFrame(look);
})"""


def _tables() -> Iterator[list[dict[str, Any]]]:
    """Passages of real text, so that they compress as a model's would. Every string is new, too."""
    text = "".join(inspect.getsource(module) for module in (inspect, statistics, random, tempfile))
    rng = random.Random(0)
    for step in range(STEPS):
        starts = [rng.randrange(len(text) - SAMPLE_BYTES) for _ in range(ROWS)]
        yield [
            {
                "prompt": f"Question {step}.{row}",
                "completion": text[start : start + SAMPLE_BYTES - 2] + "é",
                "reward": rng.random(),
            }
            for row, start in enumerate(starts)
        ]


def _spread(label: str, milliseconds: list[float], percentile: int) -> Figures:
    high = statistics.quantiles(milliseconds, n=100, method="inclusive")[percentile - 1]
    return {f"{label}, p50 (ms)": [statistics.median(milliseconds)], f"{label}, p{percentile} (ms)": [high]}


def _milliseconds(action: Callable[[], object]) -> float:
    return timed(action) * 1e3


def measure() -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        with serve(Path(folder), "samples.db") as served:
            figures = _logging(served.url)
        size = sum(path.stat().st_size for path in Path(folder).glob("*.db"))
        figures["A sample on disk (bytes)"] = [size / (STEPS * ROWS)]
        with serve(Path(folder), "samples.db") as served:
            return figures | _opening(served.url)


def _logging(url: str) -> Figures:
    calls, histograms = [], []
    advantages = np.random.default_rng(0).normal(size=4096)
    busy = time.process_time() - time.thread_time()
    run = stepwatch.init(id="samples", url=url)

    def log_histogram(step: int) -> None:
        run.log({"advantages": stepwatch.Histogram(advantages)}, step)

    for step, (metrics, table) in enumerate(zip(workload.rows(STEPS), _tables(), strict=True)):
        run.log(metrics, step)
        calls.append(_milliseconds(partial(run.log_samples, "completions", table, step)))
        histograms.append(_milliseconds(partial(log_histogram, step)))
        time.sleep(_STEP_SECONDS)
    run.finish(timeout=900)
    busy = time.process_time() - time.thread_time() - busy
    stored = fetch_json(f"{url}/api/v1/runs/samples/samples/steps")["steps"]
    if stored != list(range(STEPS)):
        raise RuntimeError(f"only {len(stored)} of {STEPS} steps' samples were stored")
    return {
        **_spread(f"log_samples() of {ROWS} samples of 4 kB", calls, 99),
        **_spread(f"log() of a Histogram of {len(advantages):,} values", histograms, 99),
        "The client's other threads, a step (ms of CPU)": [busy / STEPS * 1e3],
    }


def _opening(url: str) -> Figures:
    steps = random.Random(0).sample(range(STEPS - 1), 2 * _OPENINGS)
    route = f"{url}/api/v1/runs/samples/samples?sort=-reward&step="
    requests = [_milliseconds(partial(fetch, f"{route}{step}")) for step in steps[:_OPENINGS]]
    with open_page() as page:
        page.goto(f"{url}/runs/samples?tab=samples")
        page.locator(f".step-slider input[max='{STEPS - 1}']").wait_for()
        paints = [page.evaluate(_OPEN_STEP, step) for step in steps[_OPENINGS:]]
    return {
        **_spread(f"A step's samples, of {STEPS * ROWS:,}: the request", requests, 95),
        **_spread("... from the slider to the painted table", paints, 95),
    }
