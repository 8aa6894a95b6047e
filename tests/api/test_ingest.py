import gzip
import json
import math
import struct
import subprocess

import msgspec
import pytest

from stepwatch import limits, wire
from tests.support.programs import require_program
from tests.support.server import new_id
from tests.support.waiting import wait_for

GOOD_ROW = '{"step": 1, "metrics": {"a": 1}}'


def post(server, run_id, content, **headers):
    return server.api.post(f"/runs/{run_id}/points", content=content, headers=headers)


def post_columns(server, run_id, batch):
    return post(server, run_id, msgspec.msgpack.encode(batch), **{"Content-Type": wire.CONTENT_TYPE})


def test_one_curl_creates_a_run_and_logs_to_it(server, run_id):
    body = '{"rows": [{"step": 1, "metrics": {"kl": 0.1}}]}'
    url = f"{server.url}/api/v1/runs/{run_id}/points"
    subprocess.run([require_program("curl"), "-sf", url, "-d", body], check=True, capture_output=True)
    run = server.get(f"/runs/{run_id}")
    assert (run["name"], run["status"], run["health"], run["step"]) == (run_id, "running", "ok", 1)
    assert server.series(run_id, "kl")["values"] == [0.1]


def test_missing_nan_and_the_infinities_stay_four_things_across_a_restart(start_server, database_url):
    server = start_server(db=database_url)
    sent = [math.inf, -math.inf, math.nan, 1e308, None, "NaN", "-Infinity", 5e-324, -0.0, 0.1 + 0.2]
    server.log("a", [(step, {"x": value}) for step, value in enumerate(sent)])
    server.kill()
    server.start()
    found = server.series("a", "x")
    assert found["steps"] == [0, 1, 2, 3, 5, 6, 7, 8, 9]
    expected = ["Infinity", "-Infinity", "NaN", 1e308, "NaN", "-Infinity", 5e-324, -0.0, 0.1 + 0.2]
    assert list(map(repr, found["values"])) == list(map(repr, expected))


def test_steps_are_64_bit(each_server, run_id):
    steps = [-(2**63), 0, 2**53 + 1, 2**63 - 1]
    each_server.log(run_id, [(step, {"x": 1}) for step in steps])
    assert each_server.series(run_id, "x")["steps"] == steps
    assert each_server.series(run_id, "x", max_points=2)["count"] == 4


def test_names_are_stored_as_sent(each_server, run_id):
    names = [
        "mean@1",
        "timing(s)/gen",
        "lm loss",
        "a//b",
        "x(%)",
        "<b>",
        "损失",
        "'; DROP TABLE runs;--",
        " a ",
    ]
    each_server.log(run_id, [(1, {name: index for index, name in enumerate(names)})])
    assert [metric["name"] for metric in each_server.get(f"/runs/{run_id}/metrics")["metrics"]] == names
    assert [each_server.series(run_id, name)["values"] for name in names] == [[i] for i in range(len(names))]


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ('{"metrics": {"a": 1}}', "rows[1].step"),
        ('{"step": 1.5, "metrics": {}}', "rows[1].step"),
        ('{"step": true, "metrics": {}}', "rows[1].step"),
        ('{"step": 9223372036854775808, "metrics": {}}', "rows[1].step"),
        ('{"step": 2}', "rows[1].metrics"),
        ('{"step": 2, "metrics": {"kl": "high"}}', "rows[1].metrics.kl"),
        ('{"step": 2, "metrics": {"kl": [1]}}', "rows[1].metrics.kl"),
        ('{"step": 2, "metrics": {"kl": 1%s}}' % ("0" * 400), "rows[1].metrics.kl"),
        ('{"step": 2, "metrics": {"": 1}}', "rows[1].metrics"),
        ('{"step": 2, "metrics": {"a\\u0000": 1}}', "NUL"),
        ('{"step": 2, "metrics": {"\\ud800": 1}}', "Unicode"),
        ('{"step": 2, "metrics": {"%s": 1}}' % ("n" * 513), "512 characters"),
        ('{"step": 2, "metrics": {}, "time": 1798000000000}', "rows[1].time"),
        ('{"step": 2, "metrics": {}, "tiem": 1}', "rows[1].tiem"),
        ("7", "rows[1]"),
        ("{", "not valid JSON"),
        ("[" * 100_000, "nested deeper"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_row_is_named_and_nothing_of_its_batch_is_stored(server, run_id, row, named):
    reply = post(server, run_id, f'{{"rows": [{GOOD_ROW}, {row}]}}')
    assert (reply.status_code, named in reply.json()["detail"]) == (422, True), reply.text
    assert server.api.get(f"/runs/{run_id}").status_code == 404


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"rows": None}, "rows"),
        ({"writer": "w"}, "seq"),
        ({"writer": "w", "seq": -1}, "seq"),
        ({"rank": "zero"}, "rank"),
        ({"rank": -1}, "rank"),
        ({"launch": ""}, "launch"),
        ({"launch": "\ud800"}, "launch"),
        ({"launch_time": math.nan}, "launch_time"),
        ({"ranks": 1}, "ranks"),
    ],
)
def test_a_bad_batch_field_is_named(server, run_id, fields, named):
    reply = post(server, run_id, json.dumps({"rows": [json.loads(GOOD_ROW)], **fields}))
    assert (reply.status_code, named in reply.json()["detail"]) == (422, True), reply.text


def test_a_bad_run_id_is_named(server):
    reply = post(server, "-bad", f'{{"rows": [{GOOD_ROW}]}}')
    assert (reply.status_code, reply.json()["detail"].startswith("run_id:")) == (422, True)


def test_a_resend_is_harmless(each_server, run_id):
    replies = [each_server.log(run_id, [(1, {"x": 1})], writer=writer, seq=0) for writer in "aab"]
    assert [(reply["stored"], reply["duplicate"]) for reply in replies] == [(1, False), (0, True), (1, False)]
    assert each_server.series(run_id, "x")["count"] == 2


def test_skip_known_adds_only_what_is_new(each_server, run_id):
    rows = [(1, {"x": 1}), (1, {"x": 1}), (2, {"x": math.nan})]
    assert each_server.log(run_id, rows, skip_known=True)["stored"] == 3
    assert each_server.log(run_id, rows, skip_known=True)["duplicate"]
    assert (
        each_server.log(run_id, [*rows, (1, {"x": 1}), (2, {"x": 5, "y": 1})], skip_known=True)["stored"] == 3
    )
    assert each_server.series(run_id, "x")["values"] == [1, 1, 1, "NaN", 5]


def test_skip_known_tells_points_apart_by_time(server, run_id):
    def send(time):
        body = {"rows": [{"step": 1, "time": time, "metrics": {"x": 1}}], "skip_known": True}
        return post(server, run_id, json.dumps(body)).json()["stored"]

    assert [send(100.001), send(100.002), send(100.001)] == [1, 1, 0]


def test_a_columnar_body_is_the_same_as_rows(each_server, run_id):
    rows = [wire.Row(1, {"a": 1.0}, 50.0), wire.Row(1, {"b": 2.0}), wire.Row(2, {"a": 3.0}, 51.5)]
    assert post_columns(each_server, run_id, wire.Batch(wire.frames_of(rows))).json()["stored"] == 3
    found = each_server.series(run_id, "a", x="time")
    assert (found["steps"], found["values"], found["x"]) == ([1, 2], [1, 3], [50, 51.5])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"values": b"short"}, "frames[0].values"),
        ({"steps": bytes(9)}, "frames[0].steps"),
        ({"names": ("a", "a")}, "twice"),
        ({"times": struct.pack("<d", math.inf)}, "frames[0].times"),
        ({"positions": struct.pack("<I", 5)}, "positions"),
    ],
)
def test_a_malformed_frame_is_named(server, run_id, change, named):
    [frame] = wire.frames_of([wire.Row(1, {"a": 1.0})])
    reply = post_columns(server, run_id, wire.Batch([msgspec.structs.replace(frame, **change)]))
    assert (reply.status_code, named in reply.json()["detail"]) == (422, True), reply.text


def test_gzip_is_taken_and_the_size_limit_counts_after_it(server, run_id):
    def send(body):
        return post(server, run_id, body, **{"Content-Encoding": "gzip"})

    body = f'{{"rows": [{GOOD_ROW}]}}'.encode()
    assert send(gzip.compress(body)).json()["stored"] == 1
    assert send(gzip.compress(body)[:-4]).status_code == 422
    for reply in (
        send(gzip.compress(body + b" " * limits.MAX_BODY_BYTES, 1)),
        post(server, run_id, body + b" " * limits.MAX_BODY_BYTES),
    ):
        assert (reply.status_code, f"{limits.MAX_BODY_BYTES:,}" in reply.text) == (413, True)


def test_too_many_metrics_are_refused_and_the_run_carries_on(server):
    run_id = new_id()
    server.log(run_id, [(1, {"x": 1})])
    flood = {"step": 2, "metrics": {f"m{index}": 0 for index in range(limits.MAX_METRICS_PER_RUN)}}
    reply = post(server, run_id, json.dumps({"rows": [flood], "writer": "w", "seq": 1}))
    assert (reply.status_code, "50,000 per run" in reply.text) == (413, True)
    assert server.log(run_id, [(2, {"x": 2})], writer="w", seq=1)["stored"] == 1


def test_a_run_is_advised_to_send_quickly_only_while_it_is_being_read(server, run_id):
    def advice():
        return server.api.post(f"/runs/{run_id}/points", json={"rows": []}).json()["flush_interval"]

    assert server.log(run_id, [(0, {"x": 1})])["flush_interval"] == 0.5
    wait_for(lambda: server.series(run_id, "x") and advice() < 0.5)
    wait_for(lambda: advice() == 0.5)
