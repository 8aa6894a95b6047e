"""Each limit on a body, at it and past it, against a server whose memory is capped."""

import asyncio
import gzip
import json
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

from stepwatch import limits, wire
from stepwatch_server.api.bodies import BodyReader
from stepwatch_server.api.body_limits import limit_for
from tests.support.server import Server, new_id
from tests.support.waiting import wait_for

CAP = 1024**3
ROUTES = [
    ("POST", "/api/v1/session"),
    ("POST", "/api/v1/runs/a/points"),
    ("POST", "/api/v1/runs/a/heartbeat"),
    ("PUT", "/api/v1/runs/a"),
    ("POST", "/api/2.0/mlflow/runs/log-batch"),
]


def memory(server, field):
    return 1024 * int(Path(f"/proc/{server.process.pid}/status").read_text().split(f"{field}:")[1].split()[0])


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux")
    server = Server(tmp_path_factory.mktemp("capped")).start()
    # What is mapped and never touched, such as threads' stacks, counts towards this cap too.
    cap = CAP + memory(server, "VmData")
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
    yield server
    peak = memory(server, "VmHWM")
    server.stop()
    assert peak < CAP
    assert "Traceback" not in server.log_path.read_text()


def send(server, method, path, body, kind="application/json"):
    headers = {"Content-Encoding": "gzip", "Content-Type": kind}
    return server.api.request(method, server.url + path, content=gzip.compress(body, 1), headers=headers)


def send_columns(server, run_id, frames):
    body = msgspec.msgpack.encode({"frames": frames})
    return send(server, "POST", f"/api/v1/runs/{run_id}/points", body, wire.CONTENT_TYPE)


def frame(names, rows=1):
    return wire.Frame(tuple(names), bytes(8 * rows), bytes(8 * rows * len(names)))


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_each_route_has_its_own_limits(capped, method, path):
    limit = limit_for(method, path)
    too_long = send(capped, method, path, b"{}".ljust(limit.size + 1))
    assert (too_long.status_code, f"{limit.size:,} bytes" in too_long.text) == (413, True)
    too_many = send(capped, method, path, b"[" + b"{}," * (limit.values // 2) + b"{}]")
    assert (too_many.status_code, f"{limit.values:,} values" in too_many.text) == (413, True)
    # The dearest that is let in: nested objects, and text that one character makes four bytes wide.
    nests = b'{"a":{"b":{"c":{"d":{"e":{}}}}}},' * (limit.values // 7 - 1)
    dearest = (b'{"rows":[' + nests + 'NaN,"😀'.encode()).ljust(limit.size - 3) + b'"]}'
    assert send(capped, method, path, dearest).status_code in (400, 422)


def test_a_body_cannot_shed_its_limit_by_its_label(capped):
    body = b"[" + b"0," * 1000 + b"0]"
    assert send(capped, "POST", "/api/v1/session", body, wire.CONTENT_TYPE).status_code == 413


@pytest.mark.parametrize(
    ("frames", "named"),
    [
        ([frame("a")] * (limits.MAX_FRAMES + 1), "50000"),
        ([{"names": ["ab"] * 10_000_000}], "50000"),
        ([{"names": ["ab"] * 50_000}] * 200, "500,000"),
    ],
    ids=["frames", "names", "names in all"],
)
def test_a_columnar_body_is_counted_before_it_is_decoded(capped, frames, named):
    reply = send_columns(capped, new_id(), frames)
    assert (reply.status_code, named in reply.text) == (413, True), reply.text


def test_bodies_that_are_under_way_share_a_budget_and_small_ones_pass():
    async def story():
        entered, answered, statuses = asyncio.Queue(), asyncio.Event(), []

        async def route(scope, receive, send):
            entered.put_nowait(len((await receive())["body"]))
            await answered.wait()

        reader = BodyReader(route)

        async def post(size):
            async def receive():
                return {"type": "http.request", "body": b" " * size}

            async def note(message):
                statuses.append(message.get("status"))

            scope = {"type": "http", "method": "POST", "path": "/api/v1/runs/a/points", "headers": []}
            await reader(scope, receive, note)

        sizes = [limits.MAX_BODY_BYTES] * 3 + [1000]
        posts = asyncio.gather(*map(post, sizes))
        assert [await entered.get() for _ in range(3)] == [*sizes[:2], 1000]
        answered.set()
        await posts
        await post(limits.MAX_BODY_BYTES)
        assert (list(filter(None, statuses)), entered.qsize()) == ([429], 1)

    asyncio.run(story())


@pytest.mark.long
def test_the_largest_legal_requests_fit_together(capped):
    names = [f"{index:0{limits.MAX_NAME_LENGTH}}" for index in range(limits.MAX_METRICS_PER_RUN)]
    rows = [{"step": step, "metrics": {"loss": 1.0}} for step in range(249_000)]
    tree = {"list": [[]] * 100_000, "text": "x" * 600_000}
    description = {
        "config": tree,
        "environment": tree,
        "notes": "😀" * limits.MAX_TEXT_LENGTH,
        "tags": names[: limits.MAX_TAGS],
    }
    requests = [
        lambda: send_columns(capped, "long", [frame(["loss"], limits.MAX_BODY_BYTES // 16 - 100)]),
        lambda: send_columns(capped, "wide", [frame(names, 15)]),
        lambda: send_columns(capped, "varied", [frame([f"m{n}" for n in range(10)])] * limits.MAX_FRAMES),
        lambda: send(capped, "POST", "/api/v1/runs/json/points", json.dumps({"rows": rows}).encode()),
        lambda: send(capped, "PUT", "/api/v1/runs/described", json.dumps(description).encode()),
    ]

    def until_taken(request):
        return wait_for(lambda: (reply := request()).status_code != 429 and reply, timeout=600).status_code

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(until_taken, requests * 2)) == [200] * 10
    for run_id in ("long", "wide", "varied", "json"):
        capped.api.put(f"/runs/{run_id}", json={"status": "finished"})
    assert capped.series("long", "loss")["count"] == 2 * (limits.MAX_BODY_BYTES // 16 - 100)
    assert capped.series("json", "loss")["count"] == 2 * len(rows)
    wait_for(lambda: "journal_points 0.0" in capped.api.get(f"{capped.url}/metrics").text, timeout=600)
