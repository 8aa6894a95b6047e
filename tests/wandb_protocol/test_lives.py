"""The real client through kills, outages, stop requests, proxies and `wandb sync`."""

import os
import signal

import pytest

from tests.support.client import ask, attempts, points
from tests.support.commands import make_token
from tests.support.manual import snippets
from tests.support.nginx import nginx
from tests.support.server import new_id
from tests.support.waiting import wait_for
from tests.support.wandb import output_of, samples, standing

# It logs the steps that it is given on its input, and finishes when that ends.
TRAINER = """
import sys, wandb

quick = wandb.Settings(
    x_file_stream_transmit_interval=0.2, x_stats_sampling_interval=0.5, x_file_stream_retry_wait_max_seconds=2
)
run = wandb.init(id=sys.argv[1], resume="allow", settings=quick)
run.define_metric("*", step_metric="update")
for line in sys.stdin:
    for step in map(int, line.split()):
        run.log({"update": step, "loss": float(sys.argv[2])})
"""

ARCHIVED = """
import sys, wandb

with wandb.init(id=sys.argv[1], name="last year", config={"gamma": 0.9}) as run:
    run.define_metric("loss", step_metric="update")
    for step in (10, 20):
        run.log({"update": step, "loss": step, "texts": wandb.Table(["completion"], [[f"at {step}"]])})
        print("update", step)
    raise ValueError("bad batch")
"""


def train(process, *steps):
    print(*steps, file=process.stdin, flush=True)


@pytest.mark.long
def test_a_run_outlives_a_server_restart_is_killed_and_is_resumed(start_server, client, tmp_path):
    (rules := tmp_path / "rules.yaml").write_text("rules: {lost: {when: {seconds: 8}}}")
    server = start_server("--rules", rules)
    first = client.start_script(server.url, TRAINER, "r", 1)
    try:
        train(first, 10, 20)
        wait_for(lambda: len(points(server, "r", "loss")) == 2)
        server.kill()
        train(first, 30, 40)
        server.start()
        wait_for(lambda: len(points(server, "r", "loss")) == 4, timeout=120)
        assert standing(server, "r") == ("running", None, [])
        assert points(server, "r", "system/memory_percent")
    finally:
        os.killpg(first.pid, signal.SIGKILL)
        first.communicate()
    wait_for(lambda: standing(server, "r") == ("lost", None, [("lost", "critical")]))

    second = client.start_script(server.url, TRAINER, "r", 2)
    train(second, 30, 40, 50)
    output_of(second)
    assert points(server, "r", "loss") == [(10, 1), (20, 1), (30, 2), (40, 2), (50, 2)]
    assert [attempt["first_step"] for attempt in attempts(server, "r")] == [10, 30]
    assert standing(server, "r") == ("finished", None, [])


@pytest.mark.long
def test_a_stop_request_ends_the_trainer(server, client):
    run_id = new_id()
    process = client.start_script(server.url, TRAINER, run_id, 1)
    try:
        train(process, 1)
        wait_for(lambda: points(server, run_id, "loss"))
        ask(server, run_id, "stop")
        process.wait(120)
    finally:
        process.kill()
    assert "KeyboardInterrupt" in process.communicate()[0]
    assert standing(server, run_id) == ("stopped", "Asked to stop", [])


@pytest.mark.long
@pytest.mark.parametrize("mode", ["offline", "online"])
def test_a_sync_is_an_import_and_stores_nothing_twice(server, client, mode):
    run_id = new_id()
    client.run(server.url, ARCHIVED, run_id, expect=1, WANDB_MODE=mode)
    [folder] = client.folder.glob(f"wandb/*run-*-{run_id}")
    for _ in range(2):
        client.sync(server.url, "--include-online", "--include-synced", folder)
        run = server.get(f"/runs/{run_id}")
        assert (run["name"], run["config"], run["source"]) == ("last year", {"gamma": 0.9}, "import")
        assert (run["status"], run["status_reason"]) == ("failed", "ValueError: bad batch")
        assert points(server, run_id, "loss") == [(10, 10), (20, 20)]
        assert samples(server, run_id, "completion") == {10: ["at 10"], 20: ["at 20"]}
        assert server.get(f"/runs/{run_id}/console", q="update ")["lines"] == ["update 10", "update 20"]
        assert len(attempts(server, run_id)) == 1


@pytest.mark.long
def test_tables_arrive_through_a_proxy_with_a_path_prefix_and_a_token_with_a_dash(
    start_server, client, postgres, tmp_path
):
    token = "x" * 20 + "-" + "y" * 20
    server = start_server(db=postgres.new_database(), STEPWATCH_TOKEN=token)
    with nginx(tmp_path, [server]) as url:
        server.stop()
        server._environment["STEPWATCH_PUBLIC_URL"] = url
        server.start()
        client.run(url, ARCHIVED, "r", expect=1, WANDB_API_KEY=f"sw-{token}")
    assert samples(server, "r", "completion") == {10: ["at 10"], 20: ["at 20"]}


@pytest.mark.long
def test_a_wrong_key_is_refused_at_the_start(start_server, client):
    server = start_server(STEPWATCH_TOKEN="the-admin-token")
    reader = make_token(server.db, "reader", "read")
    output = client.run(server.url, ARCHIVED, "r", expect=1, WANDB_API_KEY=reader)
    assert "bad batch" not in output
    assert server.get("/runs")["runs"] == []


@pytest.mark.long
def test_the_first_example_of_the_docs(start_server, client):
    server = start_server()
    client.run(server.url, snippets("wandb.md", "python")[0])
    [run] = server.get("/runs")["runs"]
    assert (run["name"], run["project"], run["status"], run["step"]) == ("lambda 0.7", "grpo", "finished", 19)
