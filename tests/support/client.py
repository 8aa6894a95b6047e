"""Running trainers as processes of their own, and reading what the client sent."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

from click.testing import CliRunner

from stepwatch_server.cli import main

DOCS = Path(__file__).parents[2] / "docs"


def write_script(folder, source, name="trainer.py"):
    path = folder / name
    text = textwrap.dedent(source)
    if not path.exists() or path.read_text() != text:  # another process may be reading it
        path.write_text(text)
    return path


def start_script(folder, source, *arguments, **variables):
    """Start a script in this test's environment, with pipes on all three streams."""
    return subprocess.Popen(
        [sys.executable, write_script(folder, source), *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        cwd=folder,
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )


def wait_for_script(process, expect=0):
    """Returns its output and its error output."""
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == expect, errors
    return output, errors


def run_script(folder, source, *arguments, expect=0, **variables):
    return wait_for_script(start_script(folder, source, *arguments, **variables), expect)


def cli(*arguments, expect=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result.output


def points(server, run_id, metric, **params):
    """Every (step, value) that the server has of a metric so far."""
    reply = server.api.get(
        f"/runs/{run_id}/series", params={"metric": metric, "max_points": 1_000_000, **params}
    )
    if reply.status_code == 404:
        return []
    assert reply.is_success, reply.text
    return list(zip(reply.json()["steps"], reply.json()["values"], strict=True))


def events(server, run_id, kind):
    return [event for event in server.get(f"/runs/{run_id}/timeline")["events"] if event["kind"] == kind]


def attempts(server, run_id):
    return server.get(f"/runs/{run_id}/timeline")["attempts"]


def ask(server, run_id, action, reason=""):
    reply = server.api.post(f"/runs/{run_id}/requests", json={"action": action, "reason": reason})
    assert reply.is_success, reply.text


def snippet(page, heading):
    """The first Python block under a heading of a page in docs/."""
    section = (DOCS / page).read_text().split(f"# {heading}\n", 1)[1]
    return re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
