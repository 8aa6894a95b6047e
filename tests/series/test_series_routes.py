"""What the series, gain, export and annotation routes answer, against the points that were sent."""

import csv
import math
import random
from statistics import fmean

import pytest

from tests.support.server import new_id
from tests.support.waiting import wait_for


@pytest.fixture
def run_id():
    return new_id()


def test_a_rare_success_has_its_true_mean_in_a_series_and_a_sparkline(server, run_id):
    rng = random.Random(0)
    values = [float(rng.random() < 0.1) for _ in range(6000)]
    values[100], values[2048:2112] = math.nan, [math.inf] * 64
    server.log(run_id, enumerate({"solved": value} for value in values))

    def truth(width):
        buckets = [values[start : start + width] for start in range(0, len(values), width)]
        return [fmean([v for v in bucket if math.isfinite(v)] or bucket) for bucket in buckets]

    mean = server.series(run_id, "solved", stat="mean", max_points=200)
    assert (mean["bucket_width"], mean["count"], mean["steps"][:2]) == (64, 6000, [31, 95])
    assert list(map(float, mean["values"])) == pytest.approx(truth(64))

    both = server.series(run_id, "solved", stat="both", max_points=200)
    assert both["values"] == server.series(run_id, "solved", max_points=200)["values"]
    assert both["means"]["values"] == mean["values"]
    assert both["means"]["counts"][:3] == [64, 63, 64]
    assert server.series(run_id, "solved", stat="mean", to_step=50)["values"] == values[:51]

    [line] = server.get("/sparklines", run=run_id)["sparklines"][run_id]
    assert line["means"]["values"] == pytest.approx(truth(128))


def test_since_takes_in_points_that_came_late(server, run_id):
    server.log(run_id, [(step, {"a": 1, "b": 1}) for step in range(0, 100, 10)])
    tail = {"from_step": 90, "since": server.series(run_id, "a")["revision"]}
    server.log(run_id, [(35, {"b": 2}), (100, {"a": 1})])
    assert server.series(run_id, "a", **tail)["steps"] == [90, 100]
    late = server.series(run_id, "b", **tail)
    assert (late["from_step"], late["steps"][:2]) == (35, [35, 40])
    assert server.series(run_id, "b", bucket_width=16, **tail)["from_step"] == 32
    assert server.series(run_id, "a", x="metric:b", **tail)["from_step"] == 31

    server.api.put(f"/runs/{run_id}", json={"status": "finished"}).raise_for_status()
    wait_for(lambda: server.series(run_id, "a", **tail)["from_step"] is None, "a whole reply after the seal")


def test_a_point_has_a_place_on_another_axis_only_where_that_is_known(server, run_id):
    rows = [{"step": step, "time": 5000 + step, "metrics": {"loss": 1}} for step in range(7)]
    rows += [{"step": step, "time": 5000 + step, "metrics": {"tokens": 10 * step}} for step in (1, 5)]
    server.api.post(f"/runs/{run_id}/points", json={"rows": rows}).raise_for_status()
    assert server.series(run_id, "loss", x="metric:tokens")["x"] == ["NaN", 10, 20, 30, 40, 50, "NaN"]
    assert server.series(run_id, "loss", x="metric:tokens", from_step=3, to_step=3)["x"] == [30]
    assert server.series(run_id, "tokens", x="elapsed", from_step=2)["x"] == [5]


@pytest.mark.parametrize(
    ("values", "gain", "broke_at"),
    [
        ([0, 100], 100, None),
        ([5], None, None),
        ([math.nan, 0, 10], 10, None),
        ([0, math.nan, 10, 10, 10], 10, None),
        ([0, 10, 10, 10, *[math.nan] * 5], 10, 4),
        ([0, 10, 10, math.inf, 10], 10, 3),
        ([math.nan] * 5, None, 0),
    ],
)
def test_a_gain_leaves_out_the_first_point_and_says_where_the_series_broke(
    server, run_id, values, gain, broke_at
):
    server.log(run_id, enumerate({"score": value} for value in values))
    reply = server.get(f"/runs/{run_id}/gain", metric="score", last=3)
    assert (reply["gain"], reply["broke_at"]) == (pytest.approx(gain), broke_at)


def test_no_two_csv_columns_have_one_heading(server, run_id):
    metrics = {"step": 1, "time": 2, "metrics.time": 3, "rank": 4, "=a": 5, "'=a": 6}
    for rank in (0, 1):
        server.log(run_id, [(7, metrics)], rank=rank)
    reply = server.api.get(f"/runs/{run_id}/export", params={"format": "csv", "times": True})
    row, _ = csv.DictReader(reply.text.splitlines())
    assert float(row.pop("time")) > 1e9
    assert {name: float(value) for name, value in row.items()} == {
        "step": 7,
        "rank": 0,
        "metrics.step": 1,
        "metrics.metrics.time": 2,
        "metrics.time": 3,
        "metrics.rank": 4,
        "metrics.'=a": 5,
        "'=a": 6,
    }


def test_annotations_can_be_changed_and_other_events_cannot(each_server, run_id):
    api, events = each_server.api, f"/runs/{run_id}/events"
    for name, kind in [("a/1", "annotation"), ("b", "annotation"), ("c", "checkpoint")]:
        api.post(events, json={"id": name, "kind": kind, "text": "old", "step": 1}).raise_for_status()
    api.patch(f"{events}/a%2F1", json={"step": 9}).raise_for_status()
    api.delete(f"{events}/b").raise_for_status()
    refused = [api.patch(f"{events}/c", json={"text": "new"}), api.delete(f"{events}/c")]
    assert [reply.status_code for reply in refused] == [404, 404]
    timeline = each_server.get(f"/runs/{run_id}/timeline")["events"]
    assert [(one["id"], one["step"], one["text"]) for one in timeline] == [("a/1", 9, "old"), ("c", 1, "old")]
