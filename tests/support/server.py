"""A real `stepwatch serve` process on a loopback port."""

import json
import os
import socket
import subprocess
import sys
import uuid

import httpx

from tests.support.waiting import wait_for

STEPWATCH = [sys.executable, "-m", "stepwatch_server"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def new_id():
    """A run id that no other test on a shared server uses."""
    return f"run-{uuid.uuid4().hex[:12]}"


def clean_environment(**variables):
    """This process's environment without the developer's own Stepwatch settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("STEPWATCH_")}
    return {**inherited, **{name: str(value) for name, value in variables.items()}}


class Server:
    """Keeps its port and database across `stop`, `kill` and `start`. `api` is a client for /api/v1."""

    def __init__(self, folder, *arguments, db=None, command=STEPWATCH, **variables):
        self.folder = folder
        self.db = str(db or folder / "stepwatch.db")
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_path = folder / f"server-{self.port}.log"
        self._command = [*command, "serve", "--port", str(self.port), "--db", self.db, *map(str, arguments)]
        self._environment = clean_environment(**variables)
        token = variables.get("STEPWATCH_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.api = httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=60)
        self.process = None

    def start(self, wait=True):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environment, cwd=self.folder, stdout=log, stderr=log
            )
        if wait:
            self.wait_until_up()
        return self

    def wait_until_up(self):
        wait_for(self._answers, "the server to start", timeout=120)

    def _answers(self):
        assert self.process.poll() is None, f"the server exited:\n{self.log_path.read_text()}"
        try:
            return self.api.get(f"{self.url}/healthz").is_success
        except httpx.TransportError:
            return False

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get(self, path, **params):
        reply = self.api.get(path, params=params)
        assert reply.is_success, reply.text
        return json.loads(reply.text, parse_constant=_refuse_constant)

    def log(self, run_id, rows, **batch):
        """Post `(step, metrics)` pairs as one batch."""
        body = {"rows": [{"step": step, "metrics": metrics} for step, metrics in rows], **batch}
        reply = self.api.post(
            f"/runs/{run_id}/points", content=json.dumps(body), headers={"Content-Type": "application/json"}
        )
        assert reply.is_success, reply.text
        return reply.json()

    def series(self, run_id, metric, **params):
        return self.get(f"/runs/{run_id}/series", metric=metric, **params)

    def alerts(self, run_id):
        return self.get("/alerts", run=run_id)["alerts"]


def _refuse_constant(word):
    raise AssertionError(f"the reply is not strict JSON: it holds a bare {word}")
