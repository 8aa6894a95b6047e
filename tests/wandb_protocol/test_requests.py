"""The client's requests, made by hand: in the orders and with the faults that it seldom shows."""

import json
import math
import random
import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.client import ask, attempts, events, points
from tests.support.server import new_id
from tests.support.waiting import wait_for
from tests.support.wandb import notes, samples, standing

UPSERT = """mutation ($input: UpsertBucketInput!) {
    upsertBucket(input: $input) { bucket { project { entity { name } } } }
}"""
FILES = (
    """mutation ($input: CreateRunFilesInput!) { createRunFiles(input: $input) { files { uploadUrl } } }"""
)
TRACEBACK = ["Traceback (most recent call last):", '  File "a.py", line 1', "ValueError: bad batch"]
NOON = 1_790_000_000


def graphql(server, query, headers=None, **variables):
    body = json.dumps({"query": query, "variables": variables})
    reply = server.api.post(f"{server.url}/graphql", content=body, headers=headers)
    assert reply.status_code == 200, reply.text
    return reply.json()


class Launch:
    def __init__(self, server, run_id=None, config=None, axis="step", headers=None):
        self.server, self.id, self._headers = server, run_id or new_id(), headers
        reply = self.describe(config, axis, host="node")
        self.entity = reply["data"]["upsertBucket"]["bucket"]["project"]["entity"]["name"]

    def describe(self, config=None, axis=None, **fields):
        own = {"m": [{"2": "*", "5": 2}, {"1": axis}]} if axis else {}
        wrapped = {name: {"value": value} for name, value in {**(config or {}), "_wandb": own}.items()}
        sent = {"name": self.id, "entityName": getattr(self, "entity", None), "config": json.dumps(wrapped)}
        return graphql(self.server, UPSERT, self._headers, input={**sent, **fields})

    def send(self, rows=(), offset=0, printed=(), machine=(), exit_code=None, **flags):
        timed = [{"_timestamp": NOON + number, **row} for number, row in enumerate(rows, offset)]
        files = {
            "wandb-history.jsonl": {"offset": offset, "content": list(map(json.dumps, timed))},
            "wandb-events.jsonl": {"offset": 0, "content": list(map(json.dumps, machine))},
            "output.log": {"offset": 0, "content": [f"ERROR 2030-01-01T00:00:00.5 {x}" for x in printed]},
        }
        ending = {} if exit_code is None else {"complete": True, "exitcode": exit_code}
        return self.post(json.dumps({"files": files, **ending, **flags})).raise_for_status().json()

    def post(self, body):
        return self.server.api.post(
            f"{self.server.url}/files/{self.entity}/p/{self.id}/file_stream", content=body
        )

    def upload(self, path, content):
        reply = graphql(
            self.server, FILES, input={"runName": self.id, "entityName": self.entity, "files": [path]}
        )
        [file] = reply["data"]["createRunFiles"]["files"]
        self.server.api.put(file["uploadUrl"], content=content).raise_for_status()

    def points(self, metric):
        return points(self.server, self.id, metric)


@pytest.mark.parametrize("seed", range(3))
def test_lines_are_stored_once_however_they_are_cut_and_resent(each_server, seed):
    rng, launch = random.Random(seed), Launch(each_server)
    values = [rng.choice([0.5, 0.5, math.inf, rng.random()]) for _ in range(60)]
    rows = [{"step": number // 2, "x": value, "padding": "p" * 9000} for number, value in enumerate(values)]
    sent = 0
    while sent < len(rows):
        start, end = rng.randint(max(sent - 5, 0), sent), sent + rng.randint(0, 40)
        launch.send(rows[start:end], start)
        sent = min(end, len(rows))
    assert launch.points("x") == [(n // 2, "Infinity" if x == math.inf else x) for n, x in enumerate(values)]


def test_rows_wait_for_their_axes(server):
    launch = Launch(server, axis=None)
    launch.send([{"_step": 0, "update": 500, "loss": 1}])
    assert launch.points("loss") == []
    launch.describe(axis="update")
    assert launch.points("loss") == [(500, 1)]


@pytest.mark.long
def test_rows_wait_only_once_and_outlast_a_restart_meanwhile(start_server):
    server = start_server()
    plain = Launch(server, axis=None)
    plain.send([{"_step": 0, "loss": 1}])
    server.kill()
    server.start()
    assert wait_for(lambda: plain.points("loss")) == [(0, 1)]
    plain.send([{"_step": 1, "loss": 2}], offset=1)
    assert plain.points("loss") == [(0, 1), (1, 2)]


@pytest.mark.parametrize("seed", range(3))
def test_a_growing_table_is_stored_once_whatever_order_its_parts_come_in(each_server, seed):
    rng, launch = random.Random(seed), Launch(each_server)
    paths = {step: f"media/table/a b/t_{step}.table.json" for step in range(1, 5)}
    rows, files = list(paths), rng.sample(list(paths), len(paths))
    while rows or files:
        if rows and (not files or rng.random() < 0.5):
            step = rows.pop(0)
            launch.send([{"step": step, "t": {"_type": "table-file", "path": paths[step]}}], step - 1)
        else:
            step = files.pop()
            launch.upload(paths[step], json.dumps({"columns": ["n"], "data": [[n] for n in range(step)]}))
    assert samples(each_server, launch.id, "n") == {step: [step - 1] for step in paths}


def test_a_table_that_is_unreadable_too_large_or_missing_costs_only_itself(server):
    launch = Launch(server)
    files = {1: b"{", 2: b" " * (33 << 20), 3: None, 4: b'{"columns": ["n"], "data": [[NaN]]}'}
    for step, content in files.items():
        launch.send([{"step": step, "t": {"_type": "table-file", "path": f"{step}.table.json"}}], step)
        if content:
            launch.upload(f"{step}.table.json", content)
    launch.send(exit_code=0)
    assert samples(server, launch.id, "n") == {4: ["NaN"]}
    assert notes(server, launch.id) == [
        "The table 't' is discarded, as it cannot be read",
        "Tables of more than 32 MiB are discarded",
    ]


def test_samples_of_the_machine_get_the_step_of_their_time(server):
    launch = Launch(server)
    gpu = {"system.gpu.0.memoryAllocatedBytes/l:a": 2**31, "system.gpu.0.correctedMemoryErrors": 3}
    machine = [{"_timestamp": NOON + time, "system.cpu": time, **gpu} for time in (-5, 0.5, 9)]
    launch.send(machine=machine[:1])
    launch.send([{"step": 100, "loss": 1}, {"step": 200, "loss": 1}], machine=machine)
    assert launch.points("system/cpu") == [(100, -5), (100, 0.5), (200, 9)]
    names = {metric["name"] for metric in server.get(f"/runs/{launch.id}/metrics")["metrics"]}
    assert names == {"loss", "system/cpu", "gpu/0/memory_used"}
    assert launch.points("gpu/0/memory_used")[-1] == (200, 2)


@pytest.mark.parametrize(
    ("total", "last", "status", "reason"),
    [
        (None, {"exit_code": 3}, "failed", "The job exited with code 3"),
        (None, {"exit_code": 255}, "stopped", "Interrupted"),
        (None, {"exit_code": 1, "printed": [*TRACEBACK[:2], "KeyboardInterrupt"]}, "stopped", "Interrupted"),
        (10, {"exit_code": 0, "printed": TRACEBACK}, "failed", "ValueError: bad batch"),
        (10, {"exit_code": 0, "printed": [*TRACEBACK, "Saved the model"]}, "finished", None),
        (99, {"exit_code": 0, "printed": [*TRACEBACK, "Shutting down"]}, "failed", "ValueError: bad batch"),
        (99, {"exit_code": 0, "preempting": True}, "stopped", "Pre-empted"),
        (10, {"exit_code": 0, "preempting": True}, "finished", None),
        (99, {"exit_code": 1, "preempting": True, "printed": TRACEBACK}, "failed", "ValueError: bad batch"),
    ],
)
def test_endings(server, total, last, status, reason):
    launch = Launch(server, config={"max_steps": total})
    launch.send([{"step": 10, "loss": 1}])
    for _ in range(2):
        launch.send(**last)
        assert standing(server, launch.id)[:2] == (status, reason)


def test_an_error_that_training_has_outlived_is_no_crash(server):
    launch = Launch(server)
    launch.send(printed=TRACEBACK, preempting=True)
    launch.send([{"step": 1, "loss": 1, "_timestamp": 2e9}], exit_code=0)
    assert standing(server, launch.id) == ("finished", None, [])


def test_silence_is_a_loss_unless_pre_emption_was_announced(start_server, tmp_path):
    (rules := tmp_path / "rules.yaml").write_text(
        "rules: {lost: {when: {seconds: 1}, scope: {project: quick}}}"
    )
    server = start_server("--rules", rules, "--lost-after", "0.5")
    patient, killed, preempted = Launch(server), Launch(server), Launch(server)
    preempted.send([{"step": 1, "loss": 1}], preempting=True)
    for launch in (killed, preempted):
        launch.describe(modelName="quick")
    wait_for(lambda: standing(server, killed.id)[0] == "lost")
    wait_for(
        lambda: standing(server, preempted.id) == ("stopped", "Pre-empted", [("not_resumed", "critical")])
    )
    assert standing(server, patient.id) == ("running", None, [])
    for launch in (killed, preempted):
        launch.post("{}")
        assert any(event["text"].startswith("running") for event in events(server, launch.id, "status"))


def test_a_stop_request_reaches_only_its_own_launch(server):
    first = Launch(server)
    assert first.send() == {"stopped": False}
    ask(server, first.id, "stop")
    poll = "query ($e: String, $r: String) { project(entityName: $e) { run(name: $r) { stopped } } }"
    assert graphql(server, poll, e=first.entity, r=first.id)["data"] == {
        "project": {"run": {"stopped": True}}
    }
    assert first.send() == {"stopped": True}
    assert Launch(server, first.id).send() == {"stopped": False}


def test_a_shared_run_ends_with_its_first_process_or_with_any_crash(server):
    shared = {"X-Wandb-Use-Async-Filestream": "true"}
    first = Launch(server, headers=shared)
    second, third = (Launch(server, first.id, headers=shared) for _ in range(2))
    second.send([{"step": 1, "loss": 1}], exit_code=0)
    assert standing(server, first.id)[0] == "running"
    third.send(exit_code=1)
    assert standing(server, first.id)[0] == "failed"
    Launch(server, first.id, headers=shared).send(exit_code=0)
    assert (standing(server, first.id)[0], len(attempts(server, first.id))) == ("finished", 2)


def test_a_sync_fills_in_what_a_launch_never_sent(each_server):
    rows = [{"step": step, "loss": 1} for step in range(4)]
    machine = [{"_timestamp": NOON + 9, "system.cpu": 5}]
    live = Launch(each_server)
    live.send(rows[:2], machine=machine, exit_code=1)
    sync = Launch(each_server, live.id, headers={"X-Wandb-Application": "wandb-sync"})
    sync.send(printed=["hello"], machine=machine)
    sync.send(rows, exit_code=1)
    assert sync.points("loss") == [(step, 1) for step in range(4)]
    assert sync.points("system/cpu") == [(1, 5)]
    assert each_server.get(f"/runs/{live.id}/console")["lines"] == ["hello"]
    assert len(attempts(each_server, live.id)) == 1


def test_a_sync_does_not_end_a_launch_that_is_alive(server):
    live = Launch(server)
    live.send([{"step": 1, "loss": 1}])
    sync = Launch(server, live.id, headers={"X-Wandb-Application": "wandb-sync"})
    sync.send([{"step": 1, "loss": 1}], exit_code=1)
    assert standing(server, live.id) == ("running", None, [])
    assert server.get(f"/runs/{live.id}")["source"] == "wandb"


def test_a_deleted_run_stays_deleted_and_an_unknown_one_is_begun(each_server):
    launch = Launch(each_server)
    each_server.api.delete(f"/runs/{launch.id}").raise_for_status()
    launch.send([{"step": 1, "loss": 1}])
    launch.upload("t.table.json", b"{}")
    assert "errors" not in launch.describe({"a": 1})
    assert each_server.api.get(f"/runs/{launch.id}").status_code == 404
    launch.id = new_id()  # as after a restore from a backup
    launch.send([{"_step": 1, "loss": 1}], exit_code=0)
    assert launch.points("loss") == [(1, 1)]


def test_what_is_not_supported_is_named(server):
    [error] = graphql(server, "mutation { upsertSweep(input: {}) { sweep { id } } }")["errors"]
    assert "upsertSweep" in error["message"]
    assert graphql(server, '{ project { artifact(name: "data:latest") { id } } }')["data"]["project"] == {
        "artifact": None
    }
    assert server.api.post(f"{server.url}/sdk/otel/v1/metrics").status_code == 404


@pytest.mark.parametrize(
    "query",
    [
        "{",
        "{a" * 900 + "}" * 900,
        "{ " + "viewer " * 5000 + "}",
        "{ viewer { id { id } } }",
        "{ " + " ".join(f'a{n}: project {{ bucket(name: "x") {{ id }} }}' for n in range(50)) + "}",
        "mutation { upsertBucket(input: {name: 1}) { inserted } }",
        "mutation { rewindRun { rewoundRun { id } } }",
    ],
    ids=range(7),
)
def test_a_bad_query_gets_an_error(server, query):
    assert graphql(server, query)["errors"][0]["message"]


def test_a_bad_stream_is_refused_but_bad_text_in_it_is_mended(server):
    launch = Launch(server)
    refusal = launch.post('{"files": {"output.log": {"offset": -1}}}')
    assert (refusal.status_code, "offset" in refusal.text) == (422, True)
    launch.post(rb'{"files": {"output.log": {"content": ["\ud83d\ude00 \ud83d \\ud83d ' + b'\xff"]}}}')
    assert server.get(f"/runs/{launch.id}/console")["lines"] == ["😀 \ufffd \\ud83d \ufffd"]


TEXT = st.text(st.characters(exclude_categories=()), max_size=6)
OWN_KEYS = "_step _timestamp _type step global_step a/global_step ray/x bins values path system.gpu.0.gpu"
OWN_KEYS += " _wandb m e t args program max_steps 1 5"
KEYS = TEXT | st.sampled_from(OWN_KEYS.split())
ATOMS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | TEXT
    | st.sampled_from(["histogram", "table-file"])
)
VALUES = st.recursive(
    ATOMS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4)
)
OBJECTS = st.dictionaries(KEYS, VALUES, max_size=5)


@example(
    config={"clip": [math.inf]},
    own={},
    rows=[{"_step": True, "h": {"_type": "histogram", "bins": "\ud800"}}],
    text="\0\ud800",
)
@settings(max_examples=25)
@given(config=OBJECTS, own=OBJECTS, rows=st.lists(OBJECTS, max_size=3), text=TEXT)
def test_nothing_that_a_trainer_logs_is_refused_or_holds_up_what_follows(
    postgres_server, config, own, rows, text
):
    launch = Launch(postgres_server)
    wrapped = {name: {"value": value} for name, value in {**config, "_wandb": own}.items()}
    texts = dict.fromkeys(("displayName", "groupName", "modelName", "notes", "jobType", "commit"), text)
    sent = {"name": launch.id, "entityName": launch.entity, "config": json.dumps(wrapped), "tags": [text]}
    assert "errors" not in graphql(postgres_server, UPSERT, input={**sent, **texts})
    launch.send(rows, printed=[text], machine=rows)
    launch.post(json.dumps({"files": {"wandb-summary.json": {"content": list(map(json.dumps, rows))}}}))
    launch.send([{"step": 7, "the end": 1, "_timestamp": time.time()}], len(rows), exit_code=1)
    assert [value for _, value in launch.points("the end")] == [1]
    assert standing(postgres_server, launch.id)[0] == "failed"
