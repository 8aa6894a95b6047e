"""Several servers on one PostgreSQL database."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from stepwatch_server.errors import Unavailable
from stepwatch_server.store import engines, runs
from stepwatch_server.store.database import Database
from tests.support.commands import bearer
from tests.support.nginx import nginx
from tests.support.server import Server, new_id
from tests.support.slack import Slack
from tests.support.waiting import wait_for

TOKEN = "replicas-token"


@pytest.fixture(scope="module")
def slack():
    with Slack() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def replicas(postgres, slack, tmp_path_factory):
    """Started at the same moment on an empty database, so they race to migrate it."""
    settings = {"db": postgres.new_database(), "STEPWATCH_TOKEN": TOKEN, "STEPWATCH_SLACK_WEBHOOK": slack.url}
    servers = [Server(tmp_path_factory.mktemp("replica"), **settings).start(wait=False) for _ in range(2)]
    try:
        for server in servers:
            server.wait_until_up()
        yield servers
    finally:
        for server in servers:
            server.stop()


def test_a_batch_sent_to_both_at_once_is_stored_once_and_pages_once(replicas, slack):
    run_id = new_id()
    with ThreadPoolExecutor(2) as pool:
        for step in range(60):
            rows = [(step, {"loss": 1.0 if step < 30 else math.nan})]
            sending = [pool.submit(replica.log, run_id, rows, writer="w", seq=step) for replica in replicas]
            assert sorted(sent.result()["duplicate"] for sent in sending) == [False, True]

    for replica in replicas:
        assert replica.series(run_id, "loss")["steps"] == list(range(60))
        assert [(alert["severity"], alert["onset_step"]) for alert in replica.alerts(run_id)] == [
            ("critical", 30)
        ]
    slack.wait_for(1)
    [channel] = wait_for(lambda: [c for c in replicas[0].get("/channels")["channels"] if not c["waiting"]])
    assert channel["last_delivery"]["ok"]
    assert len([text for text in slack.texts if run_id in text]) == 1


def test_a_browser_on_one_sees_data_sent_to_the_other(replicas):
    watched, fed = replicas
    with watched.api.stream("GET", "/events") as stream:
        lines = stream.iter_lines()
        assert "event: hello" in lines
        fed.log(run_id := new_id(), [(1, {"loss": 1.0})])
        assert any(run_id in line for line in lines)
    assert watched.series(run_id, "loss")["values"] == [1.0]


def test_a_stop_request_made_on_one_reaches_a_trainer_on_the_other(replicas):
    asked, fed = replicas
    run_id = new_id()
    assert fed.log(run_id, [(1, {"loss": 1.0})])["requests"] == []
    asked.api.post(f"/runs/{run_id}/requests", json={"action": "stop"}).raise_for_status()
    assert [request["action"] for request in fed.log(run_id, [(2, {"loss": 1.0})])["requests"]] == ["stop"]


def test_a_frozen_replica_loses_its_locks(replicas, monkeypatch):
    monkeypatch.setattr(engines, "ABANDONED_AFTER_SECONDS", 2)
    replicas[0].log(run_id := new_id(), [(1, {"loss": 1.0})])
    locked, thawed = threading.Event(), threading.Event()

    def freeze(tx):
        runs.change(tx, runs.lock(tx, run_id), name="never committed")
        locked.set()
        thawed.wait(120)

    with closing(Database(replicas[0].db)) as frozen:
        write = frozen.submit(freeze)
        try:
            assert locked.wait(60)
            assert replicas[0].log(run_id, [(2, {"loss": 1.0})])["stored"] == 1
        finally:
            thawed.set()
        with pytest.raises(Unavailable):
            write.result()
    assert replicas[0].get(f"/runs/{run_id}")["name"] == run_id


def test_everything_works_through_the_documented_proxy(replicas, tmp_path):
    run_id = new_id()
    with nginx(tmp_path, replicas) as url, httpx.Client(base_url=url, timeout=60) as browser:
        browser.headers["Origin"] = url.removesuffix("/stepwatch")
        browser.post("/api/v1/session", json={"token": TOKEN}).raise_for_status()
        # Requests go to each replica in turn, so both are asked with the one cookie.
        for path in ("/api/v1/runs", "/api/v1/runs", f"/runs/{run_id}", "/static/main.js"):
            assert browser.get(path).status_code == 200
        with browser.stream("GET", "/api/v1/events") as stream:
            lines = stream.iter_lines()
            assert "event: hello" in lines
            browser.put(f"/api/v1/runs/{run_id}", json={}).raise_for_status()
            assert any(run_id in line for line in lines)
        upload = f"{url}/api/2.0/mlflow-artifacts/artifacts/{run_id}/model.bin"
        assert httpx.put(upload, content=bytes(5_000_000), headers=bearer(TOKEN)).status_code == 200
