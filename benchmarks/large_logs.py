"""Whether `stepwatch check` takes more memory for a longer log."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks import workload
from benchmarks.serving import peak_megabytes
from benchmarks.trial import Figures

_MEGABYTES = (50, 500)


def _write(path: Path, megabytes: int) -> None:
    with path.open("w") as log:
        left = megabytes * 10**6
        for step, row in enumerate(workload.rows(left)):
            left -= log.write(json.dumps({"step": step, **row}) + "\n")
            if left <= 0:
                return


def _peak_of(command: list[str]) -> float:
    """Read while it runs, since the figure that `wait` gives starts from this process's own."""
    peak = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(IndexError):  # it has just ended
                peak = peak_megabytes(process.pid)
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"check exited with {process.returncode} for a healthy log")
    return peak


def measure() -> Figures:
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for megabytes in _MEGABYTES:
            _write(path := Path(folder, "metrics.jsonl"), megabytes)
            command = [sys.executable, "-m", "stepwatch_server", "check", "--json", str(path)]
            started = time.perf_counter()
            peak = _peak_of(command)
            figures[f"check of {megabytes} MB: peak memory (MB)"] = [peak]
            figures[f"check of {megabytes} MB: time (s)"] = [time.perf_counter() - started]
    return figures
