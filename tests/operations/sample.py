"""A little of everything that a server stores, and what the API says about it.

When a release changes what is stored, add its database to `databases/`, and never replace one:

    python -m tests.operations.sample VERSION
"""

import gzip
import json
import math
import sys
import tempfile
from pathlib import Path

from tests.support.commands import bearer, make_token, stepwatch
from tests.support.server import Server
from tests.support.slack import Slack
from tests.support.waiting import wait_for

DATABASES = Path(__file__).parent / "databases"
TOKEN = "sample-admin-token"

ODD_VALUES = [math.nan, math.inf, -math.inf, 1e308, 5e-324, -0.0, 0.1]
# What the server works out as it answers, which a later version may do otherwise.
DERIVED = {"pace", "role", "waiting", "last_delivery", "silenced"}


def fill(server, slack):
    """Returns the secrets that it made. `slack` is left down, so that a page waits in the outbox."""

    def call(method, path, **body):
        reply = server.api.request(method, path, json=body)
        assert reply.is_success, reply.text
        return reply

    slack.stop()
    call("POST", "/channels", name="on call", url=slack.url, projects=["研究"])
    call(
        "PUT",
        "/rules/too-hot",
        severity="critical",
        when={"type": "threshold", "metric": "heat", "above": 90},
    )
    call("POST", "/silences", project="elsewhere", reason="a known fault", duration=3600)

    description = {"name": "<b>λ 0.7</b>", "project": "研究", "tags": ["a", "b=c"], "notes": "two\nlines"}
    config = {"beta": 0.04, "nested": {"list": [1, None, "NaN"], "nul": "\0"}, "big": 2**63}
    first, second = (
        {"launch": name, "launch_time": time} for name, time in (("first", 1e9), ("second", 2e9))
    )
    call(
        "PUT",
        "/runs/resumed",
        **description,
        config=config,
        roles={"score": "reward"},
        total_steps=9000,
        **first,
    )
    server.log("resumed", [(step, {"score": step // 100 / 64}) for step in range(5000)], **first)
    call("POST", "/runs/resumed/events", kind="checkpoint", step=4000, text="/ckpt/4000", **first)
    for rank in (0, 3):
        rows = [(step, {"score": 1 + rank, "heat": 20 if step < 4010 else 99}) for step in range(4000, 4020)]
        server.log("resumed", rows, rank=rank, writer=f"rank {rank}", seq=1, **second)
    call("POST", "/runs/resumed/requests", action="stop", reason="too hot")
    call("PUT", "/runs/resumed", status="stopped", status_reason="asked to", **second)

    odd = [(step, {"mean@1 (%)": value}) for step, value in zip(range(-3, 4), ODD_VALUES, strict=True)]
    server.log("sealed", [*odd, (2**63 - 1, {"last": 1.0})])
    call("PUT", "/runs/sealed", status="failed", status_reason="CUDA out of memory")
    call("POST", f"/incidents/{server.get('/incidents', run='sealed')['incidents'][0]['id']}/acknowledge")
    call("PATCH", "/runs/sealed", archived=True)
    metrics = f"{server.url}/metrics"
    wait_for(
        lambda: "\nstepwatch_journal_points 0.0" in server.api.get(metrics).text, "journals to be sealed"
    )
    server.log("unsealed", odd, writer="w", seq=7)

    server.api.post(
        f"{server.url}/api/2.0/mlflow/experiments/create", json={"name": "研究"}
    ).raise_for_status()
    secrets = {name: make_token(server.db, name, "read") for name in ("live", "revoked")}
    stepwatch("token", "revoke", "revoked", "--db", server.db)
    return secrets


def describe(server):
    """Every reply that shows stored data, by its path."""
    paths = ["/channels", "/incidents", "/alerts"]
    replies = {}
    for run in ("resumed", "sealed", "unsealed"):
        paths += [f"/runs/{run}", f"/runs/{run}/timeline", f"/runs/{run}/metrics"]
    for query in (
        "resumed/export?",
        "resumed/export?attempt=1",
        "resumed/export?rank=3",
        "sealed/export?",
        "unsealed/export?",
    ):
        lines = server.api.get(f"/runs/{query}&times=true").raise_for_status().text.splitlines()
        # As text, since 0.0 == -0.0.
        replies[query] = [json.dumps(json.loads(line), sort_keys=True) for line in lines]
    for path in paths:
        replies[path] = server.api.get(path).raise_for_status().json(object_hook=_without_derived)
    replies["thinned"] = server.series("resumed", "score", attempt=1, max_points=20)["count"]
    replies["rules"] = [
        rule["definition"] for rule in server.get("/rules")["rules"] if rule["origin"] == "api"
    ]
    experiment = f"{server.url}/api/2.0/mlflow/experiments/get-by-name"
    replies["experiment"] = (
        server.api.get(experiment, params={"experiment_name": "研究"}).raise_for_status().json()
    )
    return replies


def _without_derived(fields):
    return {name: value for name, value in fields.items() if name not in DERIVED}


def check_in_working_order(server, secrets):
    """Beyond reading: tokens hold, old batches are known, and new rows get keys of their own."""
    assert server.api.get("/runs", headers=bearer(secrets["live"])).status_code == 200
    assert server.api.get("/runs", headers=bearer(secrets["revoked"])).status_code == 401
    assert server.log("unsealed", [(9, {"x": 1})], writer="w", seq=7)["duplicate"]
    server.log("new", [(step, {"heat": 99}) for step in range(20)])
    assert [alert["rule"] for alert in server.alerts("new")] == ["too-hot"]
    server.api.put("/runs/new", json={"status": "finished"}).raise_for_status()
    make_token(server.db, "new", "read")


def main(version):
    with tempfile.TemporaryDirectory() as folder, Slack() as slack:
        server = Server(Path(folder), STEPWATCH_TOKEN=TOKEN).start()
        try:
            record = {"secrets": fill(server, slack), "replies": describe(server)}
        finally:
            server.stop()
        for suffix, content in (
            ("sqlite", Path(server.db).read_bytes()),
            ("json", json.dumps(record).encode()),
        ):
            with (DATABASES / f"{version}.{suffix}.gz").open("xb") as file:
                file.write(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    main(sys.argv[1])
