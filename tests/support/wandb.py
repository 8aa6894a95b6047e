"""Running W&B's real client against a test's server, as the docs say to."""

import re
import subprocess
import sys

from tests.support.client import events, write_script
from tests.support.manual import snippets
from tests.support.server import clean_environment


class Client:
    """`packages` is a folder with another release of the client than this environment's."""

    def __init__(self, folder, packages=None):
        self.folder = folder
        exported = dict(re.findall(r"export (\w+)=(\S+)", snippets("wandb.md", "sh")[0]))
        places = {f"WANDB_{kind}DIR": folder for kind in ("", "CONFIG_", "CACHE_", "DATA_", "ARTIFACT_")}
        self._variables = {
            **exported,
            **places,
            "NETRC": folder / "netrc",
            "TMPDIR": folder,
            "PYTHONUNBUFFERED": 1,
        }
        if packages:
            self._variables["PYTHONPATH"] = packages

    def start(self, url, *arguments, **variables):
        inherited = {name: value for name, value in clean_environment().items() if "WANDB" not in name}
        own = {**self._variables, "WANDB_BASE_URL": url, **variables}
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env={**inherited, **{name: str(value) for name, value in own.items()}},
            cwd=self.folder,
            text=True,
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def start_script(self, url, source, *arguments, **variables):
        return self.start(url, write_script(self.folder, source), *arguments, **variables)

    def run(self, url, source, *arguments, expect=0, **variables):
        return output_of(self.start_script(url, source, *arguments, **variables), expect)

    def sync(self, url, *arguments):
        """It exits with 0 whatever happens, so it must have named the run's link and no error."""
        output = output_of(self.start(url, "-m", "wandb", "sync", *arguments))
        assert f"{url}/stepwatch-" in output, output
        assert not re.search("Traceback|ERROR", output), output


def output_of(process, expect=0):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == expect, output
    return output


def standing(server, run_id):
    run = server.get(f"/runs/{run_id}")
    firing = [(a["rule"], a["severity"]) for a in server.alerts(run_id) if a["resolved_at"] is None]
    return run["status"], run["status_reason"], firing


def samples(server, run_id, column):
    steps = server.get(f"/runs/{run_id}/samples/steps")["steps"]
    at = {step: server.get(f"/runs/{run_id}/samples", step=step)["rows"] for step in steps}
    return {step: [row[column] for row in rows] for step, rows in at.items()}


def notes(server, run_id):
    return [event["text"] for event in events(server, run_id, "annotation")]
