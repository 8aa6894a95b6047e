"""How long a roll-back takes, from the critical alert until the program has been launched again."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.serving import fetch_json
from benchmarks.trackers.stepwatch import serve
from benchmarks.trial import Figures

_TRIES = 5
_STEPWATCH = (sys.executable, "-m", "stepwatch_server")
# Notes when each launch began, before Python and torch are loaded.
_STAMPED = ("sh", "-c", 'touch "launched-$STEPWATCH_RECOVERY"; exec "$@"', "sh")


def _seconds_to_relaunch(url: str, folder: Path) -> float:
    folder.mkdir()
    variables = {"STEPWATCH_URL": url, "STEPWATCH_DIR": str(folder / "spool"), "TMPDIR": str(folder)}
    wrapper = (*_STEPWATCH, "run", "--id", folder.name, "--recover", "2", "--")
    command = (*wrapper, *_STAMPED, *_STEPWATCH, "train", "grpo-k3-overflow")
    subprocess.run(command, env=os.environ | variables, cwd=folder, capture_output=True, check=True)
    [story] = fetch_json(f"{url}/api/v1/runs/{folder.name}/recoveries")["stories"]

    # The roll-back is asked for in the transaction that makes the alert critical.
    return float((folder / "launched-1").stat().st_mtime - story["recoveries"][0]["asked_at"])


def measure() -> Figures:
    with tempfile.TemporaryDirectory() as name, serve(Path(name), "recovery.db") as served:
        seconds = [_seconds_to_relaunch(served.url, Path(name, f"try-{index}")) for index in range(_TRIES)]
    label = "Critical alert until the relaunch"
    return {f"{label} (s)": seconds, f"{label}, worst of {_TRIES} (s)": [max(seconds)]}
