"""`stepwatch sync --follow`. The trainers' own address for the server is one on which nothing listens."""

import signal
import subprocess
import threading
import time

import pytest

from stepwatch.client import follow, sync
from stepwatch.client.follow import SpoolRelay
from tests.support.client import ask, attempts, points, start_script, wait_for_script
from tests.support.server import STEPWATCH, new_id
from tests.support.waiting import wait_for

TRAINER = """
    import socket, sys, time
    true_time, lead = time.time, float(sys.argv[2])
    time.time, socket.gethostname = lambda: true_time() + lead, lambda: "compute-node"
    import stepwatch
    with stepwatch.init(id=sys.argv[1], name="cut off") as run:
        for step in range(3000):
            run.log({"x": step}, step)
            if run.should_stop:
                break
            time.sleep(0.05)
        print(step)
"""


@pytest.fixture
def following(spool_root):
    """Starts a follower on a thread: `following(url)`. Gives the outcomes that it reports."""
    stop, threads, outcomes = threading.Event(), [], []

    def keep_sweeping(follower):
        while not stop.wait(follow.POLL_SECONDS):
            follower.sweep()

    def start(url):
        threads.append(
            threading.Thread(target=keep_sweeping, args=[SpoolRelay(spool_root, url, outcomes.append)])
        )
        threads[-1].start()
        return outcomes

    yield start
    stop.set()
    for thread in threads:
        thread.join()


def test_a_trainer_with_no_route_is_charted_live_and_can_be_stopped(server, tmp_path, spool_root):
    run_id = new_id()
    command = [*STEPWATCH, "sync", "--follow", spool_root, "--url", server.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as relay:
        try:
            trainer = start_script(tmp_path, TRAINER, run_id, -600)
            seen = len(wait_for(lambda: points(server, run_id, "x")))
            wait_for(lambda: len(points(server, run_id, "x")) > seen)
            assert abs(attempts(server, run_id)[0]["started"] - time.time()) < 300  # its clock is corrected
            ask(server, run_id, "stop", "enough")
            output, errors = wait_for_script(trainer)
            wait_for(lambda: not list(spool_root.iterdir()))
        finally:
            relay.send_signal(signal.SIGINT)
        assert f"{run_id}: {int(output) + 1:,} new points sent" in relay.stdout.read()
    assert relay.returncode == 0
    assert "not fully sent" not in errors
    assert points(server, run_id, "x") == [(step, step) for step in range(int(output) + 1)]
    run = server.get(f"/runs/{run_id}")
    assert (run["name"], run["status"]) == ("cut off", "stopped")
    assert "enough" in run["status_reason"]


@pytest.mark.long
def test_a_killed_trainer_turns_lost_and_an_idle_one_does_not(start_server, following, tmp_path, init):
    watchful, run_id = start_server("--lost-after", 6), new_id()
    following(watchful.url)
    idle = init()
    trainer = start_script(tmp_path, TRAINER, run_id, 0)
    wait_for(lambda: points(watchful, run_id, "x"))
    trainer.kill()
    wait_for_script(trainer, expect=-signal.SIGKILL)
    wait_for(lambda: [alert["rule"] for alert in watchful.alerts(run_id)] == ["lost"])
    assert watchful.get(f"/runs/{idle.id}")["status"] == "running"


def test_heartbeats_are_relayed_only_while_the_pulse_beats(relay, following, init, monkeypatch):
    run = init(url="http://127.0.0.1:1")
    following(relay.url)
    wait_for(lambda: relay.count("/heartbeat") >= 2)
    monkeypatch.setattr(run._recorder._uplink, "tend", lambda: None)  # as if the process were frozen

    def beats_after_event(count):
        run.annotate("marker")
        wait_for(lambda: relay.count("/events") == count)
        return relay.count("/heartbeat")

    beats = [beats_after_event(count) for count in range(1, 6)]
    assert beats[2] == beats[-1]


def test_what_was_relayed_frees_the_spool_so_that_a_long_run_loses_nothing(
    server, following, init, monkeypatch, warnings
):
    monkeypatch.setenv("STEPWATCH_SPOOL_LIMIT_MB", "0.25")
    following(server.url)
    with init() as run:
        for start in range(0, 450, 150):
            for step in range(start, start + 150):
                run.log({"x": step, **{f"m{index}": 0.5 for index in range(100)}}, step)
            wait_for(lambda step=step: points(server, run.id, "x")[-1:] == [(step, step)])
            wait_for(lambda: not run._recorder.spool.has_backlog)
    assert len(points(server, run.id, "x")) == 450
    assert not warnings("dropping")


def test_a_follower_waits_out_the_server_skips_a_foreign_file_and_leaves_connected_trainers_alone(
    live, relay, following, init, spool_root
):
    (spool_root / "junk").mkdir(parents=True)
    (spool_root / "junk" / "00000001.spool").write_text("not a spool, but long enough")
    connected = init(url=live.url)
    connected.log({"x": 1})
    ended = init(url="http://127.0.0.1:1")
    ended.log({"x": 2})
    ended.finish(timeout=0)
    relay.always("down")
    outcomes = following(relay.url)
    wait_for(lambda: relay.seen)
    relay.heal()
    wait_for(lambda: len(outcomes) == 2)
    assert "not a spool" in outcomes[0].problems[0]
    assert points(live, ended.id, "x") == [(0, 2)]
    assert not any(connected.id in path for _, path, _ in relay.seen)
    assert len(sync.find_spools(spool_root)) == 2
