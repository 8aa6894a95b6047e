"""The examples in docs/client.md, run as they are printed."""

import inspect
import re

import stepwatch
from tests.support.client import DOCS, ask, events, points, snippet
from tests.support.waiting import wait_for


def run_snippet(heading, names):
    names["stepwatch"] = stepwatch
    exec(snippet("client.md", heading), names)
    return names


def test_logging_and_reading_back(start_server, monkeypatch, capsys):
    monkeypatch.setenv("STEPWATCH_URL", start_server().url)  # private: the example reads a whole project
    run_snippet("The Python client", {"train_step": lambda: {"kl": 0.25}})
    run_snippet("Reading back", {})
    assert capsys.readouterr().out == "lambda 0.7 0.25 0\n"


def test_stopping_and_saving(live):
    def train_step():
        run, step = names["run"], names["step"]
        if step == 3:
            wait_for(lambda: points(live, run.id, "x"))
            ask(live, run.id, "checkpoint")
            ask(live, run.id, "stop")
            wait_for(lambda: run.should_stop)
        return {"x": step}

    names = {"train_step": train_step, "save": lambda: "/saved", "total_steps": 10}
    run = run_snippet("Stopping and saving on request", names)["run"]
    assert [(event["step"], event["text"]) for event in events(live, run.id, "checkpoint")] == [(3, "/saved")]
    assert (live.get(f"/runs/{run.id}")["status"], names["step"]) == ("stopped", 3)


def test_attaching(live):
    run_snippet("Restarts", {})
    assert points(live, "exp-42", "eval/reward") == [(1000, 0.71)]


def test_every_public_name_is_documented():
    documented = set(
        re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (DOCS / "client.md").read_text())))
    )
    names = [*inspect.signature(stepwatch.init).parameters, *vars(stepwatch.Run), *vars(stepwatch.Reader)]
    assert {name for name in names if not name.startswith("_")} - documented == set()
