"""What logging 20 CUDA scalars at every step costs a training step of about 1 ms.

    python benchmarks/cuda_overhead.py [--step-ms 1.0] [--steps 2000] [--rounds 5]

There are two steps. One is a CUDA graph that overwrites its outputs: the GPU sets the pace, which hides
the host's work. The other is many tiny kernels: the host sets the pace, so all of its work shows. Each way
of logging runs in turn against a server that the script starts, and what was stored is checked against
what the step computed. `--device cpu` tries the script with the second step alone.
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
from functools import partial

import click
import torch

import stepwatch

SCALARS = 20
GPU_BOUND_WIDTH = 2048
HOST_BOUND_WIDTH = 8  # the GPU is done with each product before the host has launched the next


class Workload:
    """Products of `width`-wide matrices that take about `step_ms`, and scalars that count the steps."""

    def __init__(self, step_ms: float, width: int, device: str) -> None:
        self._matrix = torch.randn(width, width, device=device, dtype=torch.float16) / width
        self._product = torch.empty_like(self._matrix)
        self._counters = torch.zeros(SCALARS, device=device)
        self.metrics = {f"m{index}": counter for index, counter in enumerate(self._counters)}
        self._compute(products=20)  # cuBLAS must set itself up, and outside a capture
        product_ms = 1000 * seconds_per_step(lambda step: self._compute(products=20), 20) / 20
        self.step: Callable[[], None] = partial(self._compute, max(1, round(step_ms / product_ms)))

    def captured(self) -> "Workload":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.step()
        self.step = graph.replay
        return self

    def _compute(self, products: int) -> None:
        for _ in range(products):
            torch.mm(self._matrix, self._matrix, out=self._product)
        self._counters += 1

    def reset(self) -> None:
        self._counters.zero_()


def seconds_per_step(step: Callable[[int], None], steps: int) -> float:
    synchronize = torch.cuda.synchronize if torch.cuda.is_available() else torch.cpu.synchronize
    synchronize()
    began = time.perf_counter()
    for index in range(steps):
        step(index)
    synchronize()
    return (time.perf_counter() - began) / steps


def measure(way: str, workload: Workload, steps: int, url: str) -> float:
    workload.reset()
    if way == "no logging":
        return seconds_per_step(lambda index: workload.step(), steps)
    with stepwatch.init(project="cuda-overhead", name=way, url=url) as run:

        def step(index: int) -> None:
            workload.step()
            if way == "log(tensors)":
                run.log(workload.metrics, index)
            else:
                run.log({name: value.item() for name, value in workload.metrics.items()}, index)

        seconds = seconds_per_step(step, steps)
    rows = stepwatch.Reader(url).history(run.id, workload.metrics)
    stored = [[row.get(name) for name in workload.metrics] for row in rows]
    if stored != [[index + 1.0] * SCALARS for index in range(steps)]:
        raise click.ClickException(f"{way}: the stored values differ from those that the step computed")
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
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", show_default=True)
def main(step_ms: float, steps: int, rounds: int, device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise click.ClickException("this benchmark needs a CUDA device")
    workloads = {"Host-bound step": Workload(step_ms, HOST_BOUND_WIDTH, device)}
    if device == "cuda":
        workloads["GPU-bound step"] = Workload(step_ms, GPU_BOUND_WIDTH, device).captured()
    hardware = torch.cuda.get_device_name() if device == "cuda" else "No GPU"
    click.echo(f"{hardware}, torch {torch.__version__}, median of {rounds}")
    with private_server() as url:
        for title, workload in workloads.items():
            report(title, workload, steps, rounds, url)


def report(title: str, workload: Workload, steps: int, rounds: int, url: str) -> None:
    timings: dict[str, list[float]] = {"no logging": [], "log(tensors)": [], "log(.item())": []}
    for _ in range(rounds):
        for way, seconds in timings.items():
            seconds.append(measure(way, workload, steps, url))
    click.echo(title)
    baseline = statistics.median(timings["no logging"])
    for way, seconds in timings.items():
        median = statistics.median(seconds)
        click.echo(f"  {way:14} {1000 * median:7.3f} ms a step  {median / baseline - 1:+7.1%}")


if __name__ == "__main__":
    main()
