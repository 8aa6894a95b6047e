"""What a fault costs the trainer. The tests hold the behaviour; these are the times."""

import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.serving import fetch, fetch_json, free_port, timed, wait_until
from benchmarks.trackers.stepwatch import serve
from benchmarks.trial import Figures

_KILLS = 10

_TIGHT_LOOP = """
import statistics, time, stepwatch
from benchmarks import workload
run, calls = stepwatch.init(), []
for step, row in enumerate(list(workload.rows(1000)) * 200):
    before = time.perf_counter()
    run.log(row, step)
    calls.append(time.perf_counter() - before)
print(statistics.median(calls), flush=True)
"""

# Prints each step once it is logged.
_PACED_LOOP = """
import sys, time, stepwatch
from benchmarks import workload
run = stepwatch.init(id=sys.argv[1])
for step, row in enumerate(workload.rows(10_000)):
    run.log(row, step)
    print(step, flush=True)
    if run.should_stop:
        break
    time.sleep(0.01)
"""


def _python(url: str, spool: Path, *arguments: str) -> "subprocess.Popen[bytes]":
    environment = {**os.environ, "STEPWATCH_URL": url, "STEPWATCH_DIR": str(spool)}
    command = [sys.executable, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _without_a_server(label: str, port: int, folder: Path) -> Figures:
    with _python(f"http://127.0.0.1:{port}", folder / label, "-c", _TIGHT_LOOP) as trainer:
        assert trainer.stdout is not None
        log_seconds = float(trainer.stdout.readline())
        exit_seconds = timed(trainer.wait)
    return {
        f"Server {label}: log() p50 (us)": [log_seconds * 1e6],
        f"Server {label}: exit (s)": [exit_seconds],
    }


def _start_paced(url: str, spool: Path, name: str) -> "subprocess.Popen[bytes]":
    trainer = _python(url, spool, "-c", _PACED_LOOP, name)
    wait_until(lambda: fetch_json(f"{url}/api/v1/runs/{name}")["step"])
    time.sleep(1 + random.Random(name).random())
    return trainer


def _steps_lost(url: str, spool: Path, name: str) -> int:
    trainer = _start_paced(url, spool, name)
    trainer.kill()
    logged = len(trainer.communicate()[0].split())
    _python(url, spool, "-m", "stepwatch_server", "sync").communicate()
    return max(logged - int(fetch_json(f"{url}/api/v1/runs/{name}/series?metric=kl")["count"]), 0)


def _seconds_to_stop(url: str, spool: Path, name: str) -> float:
    trainer = _start_paced(url, spool, name)
    fetch(f"{url}/api/v1/runs/{name}/requests", {"action": "stop"})
    return timed(trainer.communicate)


def measure() -> Figures:
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as deaf:
        folder = Path(name)
        figures = _without_a_server("down", free_port(), folder)
        figures |= _without_a_server("silent", deaf.getsockname()[1], folder)
        with serve(folder, "faults.db") as served:
            lost = [_steps_lost(served.url, folder / "spool", f"killed-{index}") for index in range(_KILLS)]
            stops = [_seconds_to_stop(served.url, folder / "spool", f"asked-{index}") for index in range(3)]
    figures[f"SIGKILL at 100 steps/s: steps lost, worst of {_KILLS}"] = [max(lost)]
    figures["Stop request until the trainer has exited, worst of 3 (s)"] = [max(stops)]
    return figures
