"""Whatever fails, each point is stored once, the alerts are those of an undisturbed run, and each is told."""

import resource
import time
from pathlib import Path

import pytest

from tests.support.nginx import nginx
from tests.support.waiting import wait_for


def rounds(quick, long):
    """How often the fault strikes. It is the seed too."""
    marks = [pytest.mark.long, pytest.mark.timeout(3600)]
    return pytest.mark.parametrize("rounds", [quick, pytest.param(long, marks=marks)])


def expect_503(server):
    """Writes are turned away, for now, and the server says so to whoever watches it."""
    rows = {"rows": [{"step": 1, "metrics": {"x": 1}}]}

    def refusal():
        reply = server.api.post("/runs/bystander/points", json=rows)
        assert reply.status_code in (200, 503), reply.text
        return reply.status_code == 503 and [reply]

    [reply] = wait_for(refusal, "a write to be refused")
    assert reply.headers["Retry-After"]
    assert "database" in reply.json()["detail"]
    wait_for(lambda: refusal() and server.api.get(f"{server.url}/readyz").status_code == 503, "not ready")
    assert server.api.get(f"{server.url}/healthz").status_code == 200
    assert "\nstepwatch_write_failures_total 0.0" not in server.api.get(f"{server.url}/metrics").text


def expect_recovery(server):
    wait_for(lambda: server.api.get(f"{server.url}/readyz").status_code == 200, "the server to be ready")


@rounds(2, 100)
def test_the_server_is_killed_at_random_moments(start_server, start_drill, database_url, rounds):
    server = start_server(db=database_url)
    drill = start_drill(server, seed=rounds)
    for kill in range(1, rounds + 1):
        if kill % 10:
            server.wait_until_up()
            drill.await_random_moment()
        else:
            time.sleep(drill.random.uniform(0, 3))  # perhaps while it starts
        server.kill()
        server.start(wait=False)
    server.wait_until_up()
    drill.account_for_everything()


@rounds(1, 20)
def test_one_of_two_replicas_is_killed(start_server, start_drill, postgres, tmp_path, rounds):
    url = postgres.new_database()
    replicas = [start_server(db=url, wait=False) for _ in range(2)]
    for replica in replicas:
        replica.wait_until_up()
    with nginx(tmp_path, replicas) as balancer:
        drill = start_drill(replicas[0], seed=rounds, url=balancer)
        for _ in range(rounds):
            victim, survivor = drill.random.sample(replicas, 2)
            drill.await_random_moment()
            victim.kill()
            drill.await_random_moment(survivor)
            victim.start()
        drill.account_for_everything()


@rounds(2, 20)
def test_postgres_restarts_crashes_or_fills_its_disk(start_server, start_drill, own_postgres, rounds):
    server = start_server(db=own_postgres.new_database())
    drill = start_drill(server, seed=rounds)
    faults = [own_postgres.fill_disk, own_postgres.stop, own_postgres.crash]
    for round_number in range(rounds):
        drill.await_random_moment()
        faults[round_number % 3]()
        expect_503(server)
        own_postgres.crash()  # what is left of it, after a full disk
        own_postgres.start()
        expect_recovery(server)
    drill.account_for_everything()


@rounds(2, 20)
def test_sqlites_disk_fills_and_is_freed(start_server, start_drill, rounds):
    server = start_server()
    drill = start_drill(server, seed=rounds)
    _, no_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    for _ in range(rounds):
        drill.await_random_moment()
        # Writes fail past this offset, which falls anywhere in the log: in the middle of a page, too.
        room = drill.random.randrange(Path(f"{server.db}-wal").stat().st_size)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (room, no_limit))
        expect_503(server)
        assert server.get("/runs")["runs"], "what is stored can still be read"
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (no_limit, no_limit))
        expect_recovery(server)
    drill.account_for_everything()


@pytest.mark.long
@pytest.mark.parametrize("trouble", ["down", "slow", "rate-limiting"])
def test_slack_is_in_trouble_while_trainers_log(start_server, start_drill, database_url, slack, trouble):
    server = start_server(db=database_url)
    if trouble == "rate-limiting":
        slack.answer(429, "rate_limited", {"Retry-After": 3}, times=3)
    else:
        slack.stop() if trouble == "down" else slack.hold()
    drill = start_drill(server, seed=0)
    wait_for(lambda: server.get("/channels")["channels"][0]["waiting"] >= 6, "ingest and alerts to go on")
    slack.start() if trouble == "down" else slack.release()
    drill.account_for_everything()
