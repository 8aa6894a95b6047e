"""Watching the server itself, and starting and stopping it."""

import re
import socket
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from stepwatch_server.settings import ServerSettings
from tests.support.manual import page
from tests.support.server import new_id
from tests.support.slack import Slack
from tests.support.waiting import wait_for


def scrape(server):
    families = text_string_to_metric_families(server.api.get(f"{server.url}/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_readiness_and_metrics_follow_ingest(each_server):
    assert each_server.api.get(f"{each_server.url}/readyz").json() == {"status": "ok"}
    assert each_server.api.head(f"{each_server.url}/healthz").status_code == 200
    before = scrape(each_server)
    each_server.log(new_id(), [(step, {"loss": "NaN"}) for step in range(40)])
    after = scrape(each_server)
    assert after["stepwatch_points",] - before["stepwatch_points",] == 40
    assert after["stepwatch_runs", "running"] >= 1
    assert after["stepwatch_alerts_firing", "critical"] >= 1
    assert after["stepwatch_ingest_lag_seconds",] > 0
    assert after["stepwatch_database_up",] == 1


def test_the_docs_list_every_setting_and_metric(server):
    documented = page("deployment.md")
    in_table = set(re.findall(r"^\| `STEPWATCH_(\w+)`", documented, re.MULTILINE))
    assert in_table == {name.upper() for name in ServerSettings.model_fields}
    served = {name for name, *_ in scrape(server) if name.startswith("stepwatch_")}
    assert served == set(re.findall(r"`(stepwatch_\w+)`", documented))


def test_the_heartbeat_url_is_called_only_while_the_database_works(start_server, own_postgres):
    with Slack() as switch:
        switch.answer(500)
        settings = {"STEPWATCH_HEARTBEAT_URL": switch.url, "STEPWATCH_HEARTBEAT_INTERVAL": 0.1}
        server = start_server(db=own_postgres.new_database(), **settings)
        switch.wait_for(2)
        own_postgres.stop()

        def await_failures(count):
            target = scrape(server)["stepwatch_write_failures_total",] + count
            wait_for(lambda: scrape(server)["stepwatch_write_failures_total",] >= target, "more probes")

        await_failures(3)
        calls = len(switch.messages)
        await_failures(5)
        assert (len(switch.messages), scrape(server)["stepwatch_database_up",]) == (calls, 0)
        own_postgres.start()
        switch.wait_for(calls + 1)
    log = server.log_path.read_text()
    assert "cannot call STEPWATCH_HEARTBEAT_URL: HTTP 500" in log
    assert switch.secret not in log


def test_sigterm_finishes_the_request_under_way_and_ends_streams(start_server):
    server = start_server()
    body = b'{"rows": [{"step": 1, "metrics": {"loss": 0.5}}]}'
    head = "POST /api/v1/runs/last/points HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    with (
        socket.create_connection(("127.0.0.1", server.port)) as sender,
        server.api.stream("GET", "/events") as stream,
    ):
        sender.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
        assert b" 100 " in sender.recv(1000)
        server.process.terminate()
        assert b"event: hello" in stream.read()
        sender.sendall(body)
        assert b" 200 " in sender.recv(1000)
    assert server.process.wait(60) == 0
    assert not Path(f"{server.db}-wal").exists(), "the file alone holds everything"
    assert "Traceback" not in server.log_path.read_text()


def test_sqlite_on_a_network_filesystem_gets_a_warning(start_server, tmp_path):
    (mounts := tmp_path / "mounts").write_text(f"/dev/sda / ext4 rw 0 0\nmds:/fs {tmp_path} lustre rw 0 0\n")
    with_mount_table = (
        "import pathlib, stepwatch.filesystems as f, stepwatch_server.cli as cli;"
        f"f.network_filesystem.__defaults__ = (pathlib.Path({str(mounts)!r}),); cli.main()"
    )
    server = start_server(command=[sys.executable, "-c", with_mount_table])
    assert f"{server.db} is on a network filesystem (lustre)" in server.log_path.read_text()
