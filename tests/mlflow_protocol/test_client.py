"""The real MLflow client against a real server."""

import json
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from stepwatch.limits import MAX_BODY_BYTES
from tests.support.commands import make_token
from tests.support.server import new_id
from tests.support.waiting import wait_for

NOON = 1_790_000_000_000


@pytest.fixture
def client(each_server):
    return MlflowClient(each_server.url)


@pytest.fixture
def run_id(client):
    return client.create_run("0").info.run_id


def test_params_tags_and_status_arrive_and_read_back(client, each_server):
    project = f"RL <b>{new_id()}</b>"
    assert client.get_experiment_by_name(project) is None
    experiment = client.create_experiment(project)
    assert client.get_experiment_by_name(project).experiment_id == experiment
    assert project in [found.name for found in client.search_experiments()]

    tags = {"team": "rl", "old": "x", "mlflow.source.git.commit": "abc123"}
    run_id = client.create_run(experiment, run_name="first", tags=tags).info.run_id
    params = {
        "v_max": "10.0",
        "max_steps": "200",
        "bf16": "True",
        "version": "1.10",
        "lr": "1e-05",
        "x": "nan",
    }
    client.log_batch(run_id, params=[Param(*pair) for pair in params.items()], tags=[RunTag("team", "infra")])
    client.delete_tag(run_id, "old")
    client.set_tag(run_id, "mlflow.note.content", "a note")
    client.log_metric(run_id, "loss", 0.5, timestamp=NOON, step=3)
    client.log_metric(run_id, "loss", 0.25, timestamp=NOON, step=4)
    client.set_terminated(run_id, "KILLED")

    run = each_server.get(f"/runs/{run_id}")
    assert run["config"] == {
        "v_max": 10.0,
        "max_steps": 200,
        "bf16": True,
        "version": "1.10",
        "lr": 1e-5,
        "x": "nan",
    }
    assert (run["name"], run["project"], run["source"], run["status"]) == (
        "first",
        project,
        "mlflow",
        "stopped",
    )
    assert (run["tags"], run["notes"], run["total_steps"]) == (["team=infra"], "a note", 200)
    assert run["environment"]["git_commit"] == "abc123"

    each_server.api.patch(f"/runs/{run_id}", json={"project": "moved"}).raise_for_status()
    read = client.get_run(run_id)
    assert (read.info.status, read.info.experiment_id) == ("KILLED", experiment)
    assert (read.data.params, read.data.metrics, read.data.tags["team"]) == (params, {"loss": 0.25}, "infra")
    history = client.get_metric_history(run_id, "loss")
    assert [(point.step, point.value, point.timestamp) for point in history] == [
        (3, 0.5, NOON),
        (4, 0.25, NOON),
    ]


def test_repeated_and_shuffled_batches_give_each_point_once_and_the_same_alerts(client, each_server, run_id):
    losses = [1 / (1 + step) if step < 50 else math.nan for step in range(60)]
    batches = [[Metric("loss", loss, NOON + step, step)] * 2 for step, loss in enumerate(losses)] * 2
    random.Random(0).shuffle(batches)
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda metrics: client.log_batch(run_id, metrics), batches))

    series = each_server.series(run_id, "loss")
    assert (series["steps"], series["values"]) == (list(range(60)), losses[:50] + ["NaN"] * 10)

    def firing(run):
        alerts = each_server.alerts(run)
        return [(a["rule"], a["severity"], a["onset_step"]) for a in alerts if a["state"] == "firing"]

    each_server.log(in_order := new_id(), [(step, {"loss": loss}) for step, loss in enumerate(losses)])
    assert firing(in_order)
    wait_for(lambda: firing(run_id) == firing(in_order), "the same alerts as in order")


def test_points_that_differ_only_in_time_or_value_are_all_kept(client, each_server, run_id):
    points = [(1.0, NOON), (1.0, NOON + 1), (math.inf, NOON + 1), (-math.inf, NOON + 1)]
    client.log_batch(run_id, [Metric("x", value, time, 0) for value, time in points])
    assert each_server.series(run_id, "x")["values"] == [1.0, 1.0, "Infinity", "-Infinity"]


def test_a_resumed_run_supersedes_the_steps_that_it_repeats(client, each_server, run_id):
    client.log_batch(run_id, [Metric("loss", 1.0, NOON, step) for step in range(10)])
    client.set_terminated(run_id, "FAILED")
    client.update_run(run_id, status="RUNNING")
    # What `log_model` does: it logs an old point again, for the model.
    client.log_batch(run_id, [Metric("loss", 1.0, NOON, 0, model_id="m-1")])
    client.log_batch(run_id, [Metric("loss", 2.0, NOON + 1, step) for step in range(5, 8)])
    assert each_server.series(run_id, "loss")["values"] == [1.0] * 5 + [2.0] * 3
    assert each_server.get(f"/runs/{run_id}")["status"] == "running"


def test_secrets_in_params_are_masked(client, each_server, run_id):
    client.log_param(run_id, "hub_token", "hunter2-hunter2")
    client.log_param(run_id, "logger", {"api_key": "hunter2-hunter2", "every": 5})
    client.log_param(run_id, "eos_token", "</s>")
    config = each_server.get(f"/runs/{run_id}")["config"]
    assert "hunter2" not in str(config)
    assert (config["eos_token"], "'every': 5" in config["logger"]) == ("</s>", True)


def test_artifacts_of_any_size_are_discarded_with_one_note(client, each_server, run_id, tmp_path):
    with (checkpoint := tmp_path / "model.bin").open("wb") as file:
        file.truncate(MAX_BODY_BYTES + 1)
    client.log_artifact(run_id, checkpoint)
    client.log_text(run_id, "hello", "notes/a.txt")
    assert client.list_artifacts(run_id) == []
    [note] = each_server.get(f"/runs/{run_id}/timeline")["events"]
    assert "discarded" in note["text"]


def test_what_is_not_supported_or_not_there_gets_a_clear_answer(client, run_id):
    with pytest.raises(MlflowException, match=r"Stepwatch does not support POST \S+/runs/delete"):
        client.delete_run(run_id)
    with pytest.raises(MlflowException, match="RESOURCE_DOES_NOT_EXIST: there is no run 'absent'"):
        client.get_run("absent")
    with pytest.raises(MlflowException, match="INVALID_PARAMETER_VALUE: filter: Stepwatch supports only"):
        client.search_runs(["0"], "metrics.loss < 1")


def log_row(client, run_id, step, **values):
    now = math.ceil(time.time() * 1000) + 1
    client.log_batch(run_id, [Metric(key, value, now, step) for key, value in values.items()])


def alerts_of(server, run_id):
    return [
        (alert["rule"], alert["severity"]) for alert in server.alerts(run_id) if alert["state"] == "firing"
    ]


@pytest.mark.parametrize(
    ("params", "last_row", "expected"),
    [
        ({"max_steps": 1000}, {}, [("ended_early", "warning")]),
        ({"actor_rollout_ref/actor/optim/total_training_steps": 1000}, {}, [("ended_early", "warning")]),
        ({"max_steps": -1, "num_train_epochs": 3.0}, {"epoch": 0.24}, [("ended_early", "warning")]),
        ({"max_steps": 1000}, {"train_runtime": 9.0}, [("ended_early", "info")]),
        ({"max_steps": 85}, {}, []),
        ({}, {}, []),
    ],
)
def test_a_finish_short_of_the_total_is_flagged(server, params, last_row, expected):
    client = MlflowClient(server.url)
    run_id = client.create_run("0").info.run_id
    client.log_batch(run_id, params=[Param(key, str(value)) for key, value in params.items()])
    log_row(client, run_id, 80, loss=1.0, **last_row)
    client.set_terminated(run_id)
    assert alerts_of(server, run_id) == expected
    assert all("step 80 of 1,000" in alert["message"] for alert in server.alerts(run_id))


def test_system_metrics_move_neither_the_step_nor_the_time_of_last_contact(client, each_server, run_id):
    for step in range(2):
        log_row(client, run_id, step, loss=1.0)
    before = each_server.get(f"/runs/{run_id}")
    log_row(client, run_id, 5000, **{"system/cpu_utilization_percentage": 50.0})
    after = each_server.get(f"/runs/{run_id}")
    assert (after["step"], after["pace"], after["last_seen"]) == (1, before["pace"], before["last_seen"])
    assert each_server.series(run_id, "system/cpu_utilization_percentage")["steps"] == [5000]


@pytest.mark.parametrize(("epoch", "values"), [(0, [1, 2]), (1, [1, 1, 2, 1])], ids=["resume", "next epoch"])
def test_a_step_that_goes_back_is_a_resume_unless_the_epoch_goes_on(
    client, each_server, run_id, epoch, values
):
    for step in range(3):
        log_row(client, run_id, step, loss=1.0, epoch=0)
    log_row(client, run_id, 1, loss=2.0, epoch=epoch)
    assert each_server.series(run_id, "loss")["values"] == values


def test_a_run_that_is_deleted_while_live_stays_deleted_and_its_client_meets_no_error(
    client, each_server, run_id
):
    each_server.api.delete(f"/runs/{run_id}")
    log_row(client, run_id, 1, loss=1.0, epoch=0)
    client.log_param(run_id, "lr", 0.1)
    client.log_text(run_id, "words", "note.txt")
    client.set_terminated(run_id)
    assert client.get_metric_history(run_id, "loss") == []
    assert client.get_run(run_id).info.lifecycle_stage == "deleted"
    assert each_server.api.get(f"/runs/{run_id}").status_code == 404


def test_a_run_to_resume_can_be_found(client):
    experiment = client.create_experiment(new_id())
    ids = [client.create_run(experiment, run_name=name, tags={"a b": "c"}).info.run_id for name in "xyx"]

    def found(text, **options):
        return [run.info.run_id for run in client.search_runs([experiment], text, **options)]

    assert found("tags.`a b` = 'c' AND attributes.run_name = \"x\"") == [ids[2], ids[0]]
    assert found("tags.mlflow.runName = 'y'") == [ids[1]]
    assert found("params.absent = '1'") == []
    first_page = client.search_runs([experiment], max_results=2)
    assert found("", page_token=first_page.token) == [ids[0]]


def test_a_token_is_taken_as_bearer_or_as_password(start_server, monkeypatch):
    server = start_server(STEPWATCH_TOKEN="admin-token")
    token = make_token(server.db, "node", "ingest")
    with pytest.raises(MlflowException, match=r"UNAUTHENTICATED: .* set MLFLOW_TRACKING_TOKEN"):
        MlflowClient(server.url).create_run("0")

    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", token)
    run_id = MlflowClient(server.url).create_run("0").info.run_id
    monkeypatch.delenv("MLFLOW_TRACKING_TOKEN")
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "anyone")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", token)
    client = MlflowClient(server.url)
    client.log_metric(run_id, "loss", 0.5)
    assert server.series(run_id, "loss")["values"] == [0.5]
    assert (client.get_run(run_id).data.metrics, client.get_metric_history(run_id, "loss")) == ({}, [])


ODD = st.sampled_from([None, "", "a\0b", "\ud800", "x" * 600, 2**70, -1, 1.5, "NaN", [], {}, "RUNNING", "0"])
PAIR = st.fixed_dictionaries(
    {"key": st.sampled_from(["k", "max_steps", "mlflow.runName", "mlflow.note.content"]) | ODD, "value": ODD},
    optional=dict.fromkeys(["step", "timestamp", "model_id"], ODD),
)
ROUTES = ["log-batch", "log-metric", "log-parameter", "set-tag", "delete-tag", "create", "update", "search"]


@settings(max_examples=150)
@given(
    st.sampled_from(ROUTES),
    PAIR,
    st.dictionaries(st.sampled_from(["metrics", "params", "tags"]), st.lists(PAIR, max_size=2), max_size=1),
    st.dictionaries(st.sampled_from(["run_name", "status", "experiment_id", "filter"]), ODD, max_size=1),
)
def test_no_request_is_a_server_error(each_server, route, pair, lists, fields):
    body = json.dumps({"run_id": "mlflow-fuzz", **pair, **lists, **fields})
    reply = each_server.api.post(f"{each_server.url}/api/2.0/mlflow/runs/{route}", content=body)
    assert reply.status_code == 200 or reply.json()["error_code"] == "INVALID_PARAMETER_VALUE", reply.text
