import json
import math
import os
import shutil

import pytest
from click.testing import CliRunner

from stepwatch_server.cli import main
from tests.logs.support import (
    EVENTS_HEADER,
    append,
    attempts,
    json_lines,
    runs_from,
    scalar,
    stepwatch,
    stored,
    write,
)
from tests.support.server import free_port, new_id


@pytest.fixture
def import_logs(server):
    def run(*arguments, exit_code=0, url=server.url):
        result = CliRunner().invoke(
            main, ["import", "--url", url, *map(str, arguments)], catch_exceptions=False
        )
        assert result.exit_code == exit_code, result.output
        return result.output

    return run


def test_a_run_arrives_finished_with_its_labels(server, import_logs, tmp_path):
    config = {"gamma": 0.99, "hub_token": "hunter2hunter2"}
    path = write(
        tmp_path / "cart pole/result.json", json.dumps({"step": 1, "loss": math.nan, "config": config})
    )
    output = import_logs(path, "--project", "rl", "--tag", "old")
    (run,) = runs_from(server, tmp_path)
    assert (run["name"], run["project"], run["tags"]) == ("cart pole", "rl", ["old"])
    assert (run["status"], run["source"]) == ("finished", "import")
    assert run["config"] == {"gamma": 0.99, "hub_token": "***"}
    assert stored(server, run["id"]) == [(1, "NaN")]
    assert f"{server.url}/runs/{run['id']}" in output


@pytest.mark.parametrize("keeps_ledger", [True, False])
def test_importing_again_adds_only_what_is_new(server, import_logs, tmp_path, keeps_ledger):
    path = write(tmp_path / "a.jsonl", json_lines([1, 2, 2, 3, 4, 3]))
    assert "6 new points" in import_logs(path)
    if not keeps_ledger:
        shutil.rmtree(os.environ["STEPWATCH_DIR"])
    assert "0 new points, 6 already there" in import_logs(path)
    append(path, json_lines([3, 4, 5]))
    assert "3 new points" in import_logs(path)
    (run,) = runs_from(server, tmp_path)
    assert [step for step, _ in stored(server, run["id"])] == [1, 2, 2, 3, 3, 4, 5]
    assert (attempts(server, run["id"]), run["status"]) == (2, "finished")


def test_a_true_repeat_survives_a_batch_boundary(server, import_logs, tmp_path):
    path = write(tmp_path / "a.jsonl", json_lines(step for step in range(1, 7001) for _ in range(3)))
    assert "21,000 new points" in import_logs(path)
    assert "0 new points" in import_logs(path)


def test_a_file_overwritten_by_a_job_that_began_alike_is_a_new_attempt(server, import_logs, tmp_path):
    run_id, path = new_id(), tmp_path / "a.csv"
    for last in ("5", "6", "5", "5"):
        import_logs(write(path, f"step,loss\n1,1\n2,{last}\n"), "--run-id", run_id)
        assert stored(server, run_id) == [(1, 1), (2, float(last))]
    assert attempts(server, run_id) == 3


def test_a_number_caught_half_written_is_put_right(server, import_logs, tmp_path):
    run_id, path = new_id(), write(tmp_path / "a.csv", "step,loss\n1,1\n2,0.1")
    import_logs(path, "--run-id", run_id)
    append(path, "25\n3,3\n")
    import_logs(path, "--run-id", run_id)
    assert stored(server, run_id) == [(1, 1), (2, 0.125), (3, 3)]


def test_event_files_may_be_imported_in_any_order(server, import_logs, tmp_path):
    old = write(
        tmp_path / "events.out.tfevents.1", EVENTS_HEADER + scalar(1, "loss", 1) + scalar(2, "loss", 1)
    )
    new = write(tmp_path / "events.out.tfevents.2", EVENTS_HEADER + scalar(2, "loss", 9, wall_time=1.71e9))
    for path in (new, old, new, old):
        import_logs(path)
    (run,) = runs_from(server, tmp_path)
    assert (stored(server, run["id"]), attempts(server, run["id"])) == ([(1, 1), (2, 9)], 2)


@pytest.mark.parametrize("file_format", ["jsonl", "csv"])
@pytest.mark.parametrize("times", [False, True])
@pytest.mark.parametrize("senders", [[("a", 0)], [("a", 0), ("a", 2)], [("a", 0), ("a", 1), ("b", 0)]])
def test_exports_round_trip(server, import_logs, tmp_path, file_format, times, senders):
    source, copy = new_id(), new_id()
    odd = {"=cmd": math.inf, "-log p": -0.0, 'a,"b"': math.nan, "epoch": 1, "global_step": 9, "損 失": 5e-324}
    reserved = {"step": 3.5, "time": 60.5, "rank": 2.5, "attempt": 7, "Value": 1, "a - b": 2}
    for number, (launch, rank) in enumerate(senders):
        rows = [(0, {"loss": 0.1 + number, **odd}), (5, reserved), (5, {"loss": 1}), (2**62 + 1, {"loss": 2})]
        server.log(source, rows, launch=launch, rank=rank)

    def export(run_id, file_format):
        return server.api.get(
            f"/runs/{run_id}/export", params={"format": file_format, "times": times}
        ).content

    def points(run_id):
        lines = [json.loads(line) for line in export(run_id, "jsonl").splitlines()]
        return sorted(
            repr(({**line, "metrics": None}, point)) for line in lines for point in line["metrics"].items()
        )

    path = write(tmp_path / f"export.{file_format}", export(source, file_format))
    import_logs(path, "--run-id", copy)
    assert points(copy) == points(source)
    assert "0 new points" in import_logs(path, "--run-id", copy)


def test_a_file_of_several_runs(server, import_logs, tmp_path):
    path = write(tmp_path / "sweep.csv", "run,step,loss\na,1,1\nb,1,2\na,2,3\n")
    assert "cannot share one --run-id" in import_logs(path, "--run-id", new_id(), exit_code=2)
    assert runs_from(server, tmp_path) == []
    import_logs(path)
    runs = {run["name"]: stored(server, run["id"]) for run in runs_from(server, tmp_path)}
    assert runs == {"a": [(1, 1), (2, 3)], "b": [(1, 2)]}


def test_trouble_is_reported_and_the_rest_is_sent(server, import_logs, tmp_path):
    write(tmp_path / "runs/[red]\x1b.jsonl", json_lines([1, 2]) + "oops\n")
    write(tmp_path / "runs/notes.txt", "to do\n")
    output = import_logs(tmp_path / "absent.csv", tmp_path / "runs", exit_code=2)
    assert "absent.csv: No such file or directory" in output
    assert "[red]\\x1b: 2 new points" in output
    assert "skipped 1: line 3: 'oops'" in output
    assert "Found no metrics in 1" in output


def test_standard_input(server):
    run_id = new_id()
    done = stepwatch(server, "import", "-", "--run-id", run_id, input="{'loss': 2.0}\n{'loss': 1.0}\n")
    assert done.returncode == 0, done.stderr
    assert stored(server, run_id) == [(1, 2), (2, 1)]


def test_a_server_that_is_down_is_named(import_logs, tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    path = write(tmp_path / "a.jsonl", json_lines([1]))
    assert f"cannot reach {url}" in import_logs(path, url=url, exit_code=1)


def test_an_unwritable_ledger_folder_does_not_matter(server, import_logs, tmp_path):
    write(tmp_path / "spool", "a file where the folder should be")
    path = write(tmp_path / "a.jsonl", json_lines([1, 2]))
    assert "2 new points" in import_logs(path)
    assert "0 new points" in import_logs(path)
