import threading

import pytest

from tests.support.client import ask, points
from tests.support.waiting import wait_for


@pytest.fixture
def run(live, init):
    started = init()
    started.log({"x": 0}, 0)
    wait_for(lambda: points(live, started.id, "x"))
    return started


def test_a_stop_reaches_an_idle_trainer_and_the_status_says_who_and_why(live, run):
    assert not run.should_stop
    ask(live, run.id, "stop", "KL ran away")
    wait_for(lambda: run.should_stop)
    assert run.stop_together()
    run.finish()
    stored = live.get(f"/runs/{run.id}")
    assert stored["status"] == "stopped"
    assert stored["status_reason"].startswith("Stop requested by ")
    assert stored["status_reason"].endswith(": KL ran away")


def test_a_trainer_that_never_looks_is_not_stopped(live, run, capsys):
    ask(live, run.id, "stop")
    wait_for(lambda: "Stop requested" in capsys.readouterr().err)
    run.finish()
    assert live.get(f"/runs/{run.id}")["status"] == "finished"


def test_the_next_attempt_does_not_inherit_a_stop(live, run, init):
    ask(live, run.id, "stop")
    wait_for(lambda: run.should_stop)
    run.finish()
    with init(id=run.id) as resumed:
        resumed.log({"x": 1}, 1)
    assert not resumed.should_stop


def test_a_checkpoint_request_holds_until_one_is_saved(live, run):
    for _ in range(2):
        ask(live, run.id, "checkpoint")
        wait_for(lambda: run.should_checkpoint)
        run.checkpoint("/ckpt")
        run.log({"x": 1})
        assert not run.should_checkpoint
    run.finish()
    assert not run.should_checkpoint
    assert live.get(f"/runs/{run.id}")["status"] == "finished"


def test_callbacks_hear_each_request_once_and_can_neither_block_nor_break_the_sender(live, run, warnings):
    heard, release = [], threading.Event()
    run.on_request(lambda request: 1 / 0)
    run.on_request(lambda request: (heard.append((request.action, request.reason)), release.wait()))
    ask(live, run.id, "checkpoint", "first")
    wait_for(lambda: heard)
    ask(live, run.id, "stop", "second")
    wait_for(lambda: len(heard) == 2)
    run.finish()
    release.set()
    assert heard == [("checkpoint", "first"), ("stop", "second")]
    assert len(warnings("ZeroDivisionError")) == 1
    assert live.get(f"/runs/{run.id}")["status"] == "stopped"
