"""Server processes on loopback. Uses the standard library only, as it runs in each peer's environment."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

# Keeps the peers from calling home.
OFFLINE = {
    "DO_NOT_TRACK": "true",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


class Served(NamedTuple):
    url: str
    pid: int
    startup_seconds: float


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def fetch(url: str, body: object = None, method: str | None = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    with urllib.request.urlopen(request, timeout=600) as reply:
        return bytes(reply.read())


def fetch_json(url: str, body: object = None, method: str | None = None) -> Any:
    return json.loads(fetch(url, body, method))


def wait_until(condition: Callable[[], object], timeout: float = 900, pause: float = 0.01) -> None:
    """A server that does not answer yet counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(pause)
    raise TimeoutError(f"gave up after {timeout} s")


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def serving(command: Sequence[str], port: int, folder: Path, **variables: str) -> Iterator[Served]:
    url = f"http://127.0.0.1:{port}"
    log_path = folder / f"server-{port}.log"
    with log_path.open("wb") as log:
        environment = {**os.environ, **OFFLINE, **variables}
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
        )

    def answers() -> bytes:
        if process.poll() is not None:
            raise RuntimeError(f"the server exited:\n{log_path.read_text()}")
        return fetch(url)

    try:
        yield Served(url, process.pid, timed(lambda: wait_until(answers)))
    finally:
        # The whole group, since some servers start workers.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(60)
