"""What logging 20 CUDA scalars at every step costs a training step of about 1 ms.

    python benchmarks/cuda_overhead.py [--step-ms 1.0] [--steps 2000] [--rounds 5]

The step is a CUDA graph that overwrites its outputs. Each way of logging runs in turn against a server
that the script starts, and what was stored is checked against what the graph computed.
"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
import torch

import stepwatch

SCALARS = 20
WIDTH = 2048


class Workload:
    """Matrix products that take about `step_ms`, and scalars that count the steps."""

    def __init__(self, step_ms: float) -> None:
        self._matrix = torch.randn(WIDTH, WIDTH, device="cuda", dtype=torch.float16) / WIDTH
        self._product = torch.empty_like(self._matrix)
        self._counters = torch.zeros(SCALARS, device="cuda")
        self.metrics = {f"m{index}": counter for index, counter in enumerate(self._counters)}
        self._compute(products=20)  # cuBLAS must set itself up outside a capture
        product_ms = 1000 * seconds_per_step(lambda step: self._compute(products=20), 20) / 20
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self._compute(max(1, round(step_ms / product_ms)))

    def _compute(self, products: int) -> None:
        for _ in range(products):
            torch.mm(self._matrix, self._matrix, out=self._product)
        self._counters += 1

    def reset(self) -> None:
        self._counters.zero_()


def seconds_per_step(step: Callable[[int], None], steps: int) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for index in range(steps):
        step(index)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / steps


def measure(way: str, workload: Workload, steps: int, url: str) -> float:
    workload.reset()
    if way == "no logging":
        return seconds_per_step(lambda index: workload.graph.replay(), steps)
    with stepwatch.init(project="cuda-overhead", name=way, url=url) as run:

        def step(index: int) -> None:
            workload.graph.replay()
            if way == "log(tensors)":
                run.log(workload.metrics, index)
            else:
                run.log({name: value.item() for name, value in workload.metrics.items()}, index)

        seconds = seconds_per_step(step, steps)
    rows = stepwatch.Reader(url).history(run.id, workload.metrics)
    stored = [[row.get(name) for name in workload.metrics] for row in rows]
    if stored != [[index + 1.0] * SCALARS for index in range(steps)]:
        raise click.ClickException(f"{way}: the stored values differ from those that the graph computed")
    return seconds


@contextmanager
def private_server() -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for name in [name for name in os.environ if name.startswith("STEPWATCH_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STEPWATCH_DIR"] = f"{folder}/spool"
        serve = ["stepwatch_server", "serve", "--port", str(port), "--db", f"{folder}/bench.db"]
        server = subprocess.Popen([sys.executable, "-m", *serve], stdout=subprocess.DEVNULL)
        try:
            url = f"http://127.0.0.1:{port}"
            while not _answers(url):
                if server.poll() is not None:
                    raise click.ClickException("the server did not start")
                time.sleep(0.1)
            yield url
        finally:
            server.terminate()
            server.wait()


def _answers(url: str) -> bool:
    try:
        stepwatch.Reader(url).runs()
    except stepwatch.ServerError:
        return False
    return True


@click.command(help=__doc__)
@click.option("--step-ms", default=1.0, show_default=True)
@click.option("--steps", default=2000, show_default=True)
@click.option("--rounds", default=5, show_default=True)
def main(step_ms: float, steps: int, rounds: int) -> None:
    if not torch.cuda.is_available():
        raise click.ClickException("this benchmark needs a CUDA device")
    workload = Workload(step_ms)
    timings: dict[str, list[float]] = {"no logging": [], "log(tensors)": [], "log(.item())": []}
    with private_server() as url:
        for _ in range(rounds):
            for way, seconds in timings.items():
                seconds.append(measure(way, workload, steps, url))

    click.echo(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, median of {rounds}")
    baseline = statistics.median(timings["no logging"])
    for way, seconds in timings.items():
        median = statistics.median(seconds)
        click.echo(f"{way:14} {1000 * median:7.3f} ms a step  {median / baseline - 1:+7.1%}")


if __name__ == "__main__":
    main()
