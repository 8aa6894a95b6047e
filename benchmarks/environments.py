"""A virtual environment per tracker, and what installing and importing it costs."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.serving import OFFLINE
from benchmarks.trial import Figures

ROOT = Path(__file__).parents[1]

_PEERS = {"trackio": "trackio==0.47.0", "tensorboard": "tensorboard==2.22.0", "mlflow": "mlflow==3.18.2"}
# These two load their client on first use.
_IMPORTS = {
    "stepwatch": "from stepwatch import init",
    "tensorboard": "import tensorboard.summary.writer.event_file_writer",
}


def python_of(tracker: str) -> Path:
    """The interpreter of an environment that holds the tracker's base install and nothing else."""
    folder = ROOT / f".venv-{tracker}"
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = [_PEERS[tracker]] if tracker in _PEERS else ["--editable", str(ROOT)]
    run(python, "-m", "pip", "install", "--quiet", *install)
    return python


def run(python: Path, *arguments: str) -> str:
    # pip compiles the peers as it installs them. The checkout must be allowed its bytecode too.
    variables = {**os.environ, **OFFLINE, "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run([python, *arguments], cwd=ROOT, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{done.stderr[-4000:]}")
    return done.stdout


def footprint(tracker: str, python: Path) -> Figures:
    def import_times(statement: str) -> list[float]:
        script = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        return [float(run(python, "-c", script).split()[-1]) * 1e3 for _ in range(9)]

    packages = {package["name"] for package in json.loads(run(python, "-m", "pip", "list", "--format=json"))}
    return {
        "Import (ms)": import_times(f"import {tracker}"),
        "... with the client that logs (ms)": import_times(_IMPORTS.get(tracker, f"import {tracker}")),
        "Packages, besides pip and setuptools": [len(packages - {"pip", "setuptools"})],
    }
