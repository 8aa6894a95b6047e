import csv
import json
import math

import pandas as pd
import pytest

import stepwatch
from stepwatch.client import reader
from tests.support.client import cli
from tests.support.server import new_id
from tests.support.waiting import wait_for


@pytest.fixture
def broken(live, init):
    """A run whose loss turns NaN, with a name that tries to restyle the terminal."""
    with init(project=new_id(), name="[red]x[/red]\x1b[2J", total_steps=10) as run:
        run.log({"loss": 0.5, "time": 12.0}, step=1)
        run.log({"loss": math.nan, "reward": -math.inf}, step=2)
    wait_for(lambda: live.alerts(run.id))
    return live.get(f"/runs/{run.id}")


def test_history_is_ready_for_pandas(broken):
    frame = pd.DataFrame(stepwatch.Reader().history(broken["id"])).set_index("step")
    assert set(frame.columns) == {"time", "loss", "metrics/time", "reward"}
    assert set(map(str, frame.dtypes)) == {"float64"}
    assert (frame.loss[1], frame["metrics/time"][1], frame.reward[2]) == (0.5, 12, -math.inf)
    assert math.isnan(frame.loss[2])
    assert [set(row) for row in stepwatch.Reader().history(broken["id"], "reward")] == [
        {"step", "time", "reward"}
    ]


def test_history_resolves_restarts_unless_an_attempt_is_named(live, init):
    run_id = new_id()
    for attempt, steps in ((1, range(3)), (2, range(1, 2))):
        with init(id=run_id) as run:
            for step in steps:
                run.log({"x": attempt}, step)
    assert [row["x"] for row in stepwatch.Reader().history(run_id)] == [1, 2]
    assert [row["x"] for row in stepwatch.Reader().history(run_id, attempt=1)] == [1, 1, 1]


def test_an_unknown_run_is_an_error_that_names_it(live):
    with pytest.raises(stepwatch.ServerError, match="nowhere"):
        stepwatch.Reader().history("nowhere")
    assert "nowhere" in cli("alerts", "--run", "nowhere", expect=1)


def test_alerts_are_read_page_by_page(live, monkeypatch):
    project = new_id()
    for _ in range(3):
        live.api.put(f"/runs/{(run_id := new_id())}", json={"project": project})
        live.log(run_id, [(1, {"loss": math.nan})])
    monkeypatch.setattr(reader, "_ALERTS_PER_PAGE", 2)
    whole = live.get("/alerts", project=project)["alerts"]
    assert len(whole) >= 3
    assert stepwatch.Reader().alerts(project=project) == whole
    assert stepwatch.Reader().alerts(project=project, limit=1) == whole[:1]


def test_runs_and_alerts_print_a_table_or_json(broken):
    header, row = cli("runs", "--project", broken["project"]).splitlines()
    assert header.split()[:2] == ["Health", "Run"]
    assert all(text in row for text in (broken["id"], "[red]x[/red]", "finished", "2/10"))
    assert "\x1b" not in row
    assert json.loads(cli("runs", "--project", broken["project"], "--json"))["name"] == broken["name"]

    alerts = [json.loads(line) for line in cli("alerts", "--run", broken["id"], "--json").splitlines()]
    assert {alert["run"] for alert in alerts} == {broken["id"]}
    assert alerts[0]["rule"] in cli("alerts", "--run", broken["id"])
    assert cli("runs", "--project", "empty") == "No runs.\n"


def test_export_writes_json_lines_or_csv(broken, tmp_path):
    lines = cli("export", broken["id"], "--json", "--metric", "loss").splitlines()
    assert [json.loads(line) for line in lines] == [
        {"step": 1, "metrics": {"loss": 0.5}},
        {"step": 2, "metrics": {"loss": "NaN"}},
    ]
    cli("export", broken["id"], "-o", tmp_path / "run.csv")
    assert [row["loss"] for row in csv.DictReader((tmp_path / "run.csv").read_text().splitlines())] == [
        "0.5",
        "NaN",
    ]


def test_a_failed_export_names_the_cause_and_spares_the_old_file(broken, tmp_path):
    kept = tmp_path / "kept.jsonl"
    kept.write_text("old")
    assert "nowhere" in cli("export", "nowhere", "-o", kept, expect=1)
    assert kept.read_text() == "old"
    assert "cannot write" in cli("export", broken["id"], "-o", tmp_path / "no" / "such.csv", expect=1)


@pytest.mark.parametrize("command", [["runs"], ["alerts"], ["export", "x"]])
def test_a_server_that_is_down_gives_one_clear_line(command):
    (line,) = cli(*command, expect=1).splitlines()
    assert "cannot reach" in line
    assert "refused" in line
