import csv
import io
import json
import math

import httpx
import pytest

from stepwatch import limits
from tests.support.server import new_id


def put(server, run_id, **fields):
    return server.api.put(f"/runs/{run_id}", content=json.dumps(fields))


def test_put_creates_then_updates_only_what_is_given(each_server, run_id):
    put(
        each_server,
        run_id,
        name="λ <0.7>",
        project="grpo",
        tags=["a"],
        config={"lr": 1, "clip": [0, math.inf]},
    )
    put(each_server, run_id, config={"lr": 2, "note": "a\0b"}, environment={"host": "node3"})
    run = each_server.get(f"/runs/{run_id}")
    assert (run["name"], run["project"], run["tags"], run["host"]) == ("λ <0.7>", "grpo", ["a"], "node3")
    assert run["config"] == {"lr": 2, "clip": [0, "Infinity"], "note": "a\0b"}


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"status": "done"}, 422, "status"),
        ({"name": "a\0"}, 422, "name"),
        ({"tags": ["a", 3]}, 422, "tags[1]"),
        ({"config": {"a": "\ud800"}}, 422, "config"),
        ({"roles": {"x": "rewrad"}}, 422, "roles.x"),
        ({"confg": {}}, 422, "confg"),
        ({"config": json.loads('{"a":' * 40 + "1" + "}" * 40)}, 422, "32 levels"),
        ({"config": {"a": "x" * limits.MAX_CONFIG_BYTES}}, 413, "config"),
    ],
)
def test_a_bad_field_is_named_and_creates_nothing(server, run_id, fields, status, named):
    reply = put(server, run_id, **fields)
    assert (reply.status_code, named in reply.json()["detail"]) == (status, True), reply.text
    assert server.api.get(f"/runs/{run_id}").status_code == 404


def test_runs_are_listed_worst_first(each_server):
    project = new_id()
    broken, live, done = ids = [new_id() for _ in range(3)]
    for run_id in ids:
        put(each_server, run_id, project=project)
    each_server.log(broken, [(step, {"loss": 1.0 if step < 20 else math.nan}) for step in range(40)])
    put(each_server, done, status="finished")
    listed = each_server.get("/runs", project=project)["runs"]
    assert [(run["id"], run["health"]) for run in listed] == [
        (broken, "critical"),
        (live, "ok"),
        (done, "ok"),
    ]
    assert listed[0]["worst_alert"]["onset_step"] == 20


def test_an_archived_run_leaves_the_list(server, run_id):
    put(server, run_id, project=run_id)
    server.api.patch(f"/runs/{run_id}", json={"archived": True})
    assert server.get("/runs", project=run_id)["runs"] == []
    assert [run["id"] for run in server.get("/runs", project=run_id, archived=True)["runs"]] == [run_id]


def test_a_deleted_runs_id_starts_afresh(each_server, run_id):
    each_server.log(run_id, [(step, {"loss": math.nan}) for step in range(30)], writer="w", seq=0)
    assert each_server.api.delete(f"/runs/{run_id}").status_code == 204
    assert each_server.api.patch(f"/runs/{run_id}", json={"name": "x"}).status_code == 404
    each_server.log(run_id, [(1, {"loss": 1})], writer="w", seq=0)
    assert (each_server.series(run_id, "loss")["values"], each_server.alerts(run_id)) == ([1], [])


def test_an_event_sent_twice_is_kept_once(each_server, run_id):
    each_server.log(run_id, [(40, {"x": 1})])
    for _ in range(2):
        each_server.api.post(
            f"/runs/{run_id}/events", json={"id": "e", "kind": "checkpoint", "text": "/ckpt"}
        )
    [event] = each_server.get(f"/runs/{run_id}/timeline")["events"]
    assert (event["kind"], event["step"], event["text"]) == ("checkpoint", 40, "/ckpt")


def test_a_csv_export_has_empty_cells_for_missing_values_and_no_formulas(server, run_id):
    server.log(run_id, [(1, {"=cmd()": -1.5, 'a,"b"': math.nan}), (2, {"=cmd()": 0.1})])
    text = server.api.get(f"/runs/{run_id}/export", params={"format": "csv"}).text
    assert list(csv.reader(io.StringIO(text))) == [
        ["step", "'=cmd()", 'a,"b"'],
        ["1", "-1.5", "NaN"],
        ["2", "0.1", ""],
    ]


def test_series_can_be_drawn_against_another_metric_and_share_a_bucket_width(server, run_id):
    server.log(
        run_id,
        [(step, {"x": step % 7, **({"tokens": 100 * step} if step % 2 == 0 else {})}) for step in range(999)],
    )
    assert server.series(run_id, "x", x="metric:tokens", from_step=3, to_step=5)["x"] == [300, 400, 500]
    assert server.series(run_id, "x", bucket_width=100)["bucket_width"] == 128
    both = server.get(f"/runs/{run_id}/series/batch", metric=["x", "absent"], max_points=50)["series"]
    assert [(one["count"], len(one["steps"]) <= 50) for one in both] == [(999, True), (0, True)]
    assert server.api.get(f"/runs/{run_id}/series", params={"metric": "absent"}).status_code == 404


def test_gain_is_the_last_mean_minus_the_first_finite_value(server, run_id):
    server.log(run_id, enumerate({"return": value} for value in [math.nan, 10, 0, 100, 120]))
    assert server.get(f"/runs/{run_id}/gain", metric="return", last=2)["gain"] == 100


def test_sparklines_show_the_key_roles(server, run_id):
    server.log(run_id, [(step, {"other": 0, "grad_norm": 1, "reward": step}) for step in range(500)])
    lines = server.get("/sparklines", run=[run_id, "unknown"])["sparklines"]
    assert [(line["metric"], line["values"][-1]) for line in lines[run_id]] == [
        ("reward", 499),
        ("grad_norm", 1),
    ]


def test_the_stream_says_which_run_changed(each_server, run_id):
    with each_server.api.stream("GET", "/events") as stream:
        lines = stream.iter_lines()
        assert "event: hello" in lines
        each_server.log(run_id, [(1, {"x": 1})])
        changes = (json.loads(line[6:]) for line in lines if line.startswith("data: "))
        assert "points" in next(c["runs"][run_id] for c in changes if run_id in c.get("runs", {}))


def test_the_api_docs_load_nothing_from_elsewhere(server):
    page = httpx.get(f"{server.url}/docs").text
    assert "http" not in page
    assert httpx.get(f"{server.url}/static/swagger/swagger-ui-bundle.js").is_success
    assert "/api/v1/runs/{run_id}/points" in httpx.get(f"{server.url}/openapi.json").json()["paths"]


def test_plotly_is_served_compressed_and_revalidated(server):
    first = httpx.get(f"{server.url}/static/plotly.min.js")
    assert (first.headers["content-encoding"], "plotly.js" in first.text[:200]) == ("gzip", True)
    again = httpx.get(f"{server.url}/static/plotly.min.js", headers={"If-None-Match": first.headers["etag"]})
    assert again.status_code == 304


def test_a_wide_sparse_csv_export_is_whole(server, run_id):
    server.log(run_id, [(step, {f"m{step}": step}) for step in range(600)])
    reply = server.api.get(f"/runs/{run_id}/export", params={"format": "csv"})
    header, *rows = [line.split(",") for line in reply.iter_lines()]
    assert [(row[0], row[header.index(f"m{row[0]}")]) for row in rows] == [
        (f"{step}", f"{step}.0") for step in range(600)
    ]
