"""The requests of each released client, as they were recorded, still have their effect."""

import base64
import json
from itertools import groupby
from pathlib import Path

import pytest

RECORDINGS = sorted((Path(__file__).parent / "released").glob("*.jsonl"))
RECEIPT = {"stored", "requests", "flush_interval"}
# What that client reads of each reply.
NEEDED = {"points": RECEIPT, "heartbeat": RECEIPT, "events": set()}


def play(server, run_id, request):
    body = json.dumps(request["json"]) if "json" in request else base64.b64decode(request["base64"])
    path = request["path"].replace("recorded", run_id)
    reply = server.api.request(
        request["method"], path, content=body, headers={"Content-Type": request["type"]}
    )
    assert reply.is_success, reply.text
    assert reply.json().keys() >= NEEDED.get(path.rpartition("/")[2], {"id"})


def test_the_first_release_is_among_them():
    assert "0.1.0" in [path.stem for path in RECORDINGS]


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)
def test_a_crash_a_sigterm_and_a_finish(each_server, run_id, recording):
    server, seen = each_server, {}
    for stage, requests in groupby(
        map(json.loads, recording.read_text().splitlines()), lambda one: one["stage"]
    ):
        for request in requests:
            play(server, run_id, request)
        run = server.get(f"/runs/{run_id}")
        firing = {alert["rule"] for alert in server.alerts(run_id) if alert["state"] == "firing"}
        seen[stage] = run["status"], run["stop_cause"], run["step"], firing
    assert seen == {
        "crash": ("failed", None, 29, {"nonfinite", "run_failed"}),
        "sigterm": ("stopped", "signal", 49, set()),
        "finish": ("finished", None, 999, set()),
    }
    assert (run["name"], run["project"], run["config"], run["tags"]) == ("first", "grpo", {"lr": 0.1}, ["a"])
    assert server.series(run_id, "objective")["values"] == [1.0] * 1000
    timeline = server.get(f"/runs/{run_id}/timeline")
    assert [attempt["first_step"] for attempt in timeline["attempts"]] == [0, 20, 30]
    assert [event["step"] for event in timeline["events"] if event["kind"] == "checkpoint"] == [10, 30, 40]
