"""Batches and heartbeats skip FastAPI's dispatch, and must be refused in its words all the same."""

import pytest

from stepwatch import wire

ROWS = {"rows": [{"step": 1, "metrics": {"kl": 0.1}}]}


@pytest.mark.parametrize(
    ("route", "body", "clock", "named"),
    [
        ("points", ROWS, "noon", wire.CLOCK_HEADER),
        ("points", ROWS, "nan", wire.CLOCK_HEADER),
        ("heartbeat", {}, "-1", wire.CLOCK_HEADER),
        ("heartbeat", {"rank": -1}, "1", "rank"),
        ("heartbeat", {"lunch": "a"}, "1", "lunch"),
        ("heartbeat", {"launch": "a\0"}, "1", "launch"),
    ],
)
def test_a_fault_is_named_and_makes_no_run(server, run_id, route, body, clock, named):
    reply = server.api.post(f"/runs/{run_id}/{route}", json=body, headers={wire.CLOCK_HEADER: clock})

    assert reply.status_code == 422
    assert reply.json()["detail"].startswith(f"{named}: ")
    assert server.api.get(f"/runs/{run_id}").status_code == 404


@pytest.mark.parametrize("kind", ["application/json", "application/json; charset=utf-8"])
def test_a_heartbeat_is_taken_either_way(server, run_id, kind):
    path = f"/runs/{run_id}"
    for launch in (b"first", b"second"):
        body = b'{"launch": "%s"}' % launch
        reply = server.api.post(f"{path}/heartbeat", content=body, headers={"Content-Type": kind})
        assert reply.json()["status"] == "running"

    assert len(server.api.get(f"{path}/timeline").json()["attempts"]) == 2
