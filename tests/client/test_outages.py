import errno
import io
import itertools
import json
import os
import random
import re
import shutil
import threading
import time
import tracemalloc

import pytest

from stepwatch.client import notices, recorder, spool
from stepwatch.client.transport import Transport, Unreachable
from tests.client.relay import Relay
from tests.support.client import cli, events, points, run_script
from tests.support.server import new_id
from tests.support.waiting import wait_for

WIDE = {f"m{index}": index / 3 for index in range(100)}


def log_steps(run, steps, extra=None):
    for step in steps:
        run.log({"x": step, **(extra or {})}, step)


def settle(run):
    """Wait until all that was logged is in the spool."""
    run._recorder.flush(timeout=60)


def expected(steps):
    return [(step, step) for step in steps]


def test_a_server_that_is_down_at_init_and_again_later_gets_everything(live, relay, init, warnings):
    relay.always("down")
    run = init(name="patient")
    log_steps(run, range(100))
    wait_for(lambda: warnings("Training goes on"))
    relay.heal()
    wait_for(lambda: len(points(live, run.id, "x")) == 100)
    relay.always("down")
    seen = len(relay.seen)
    log_steps(run, range(100, 200))
    wait_for(lambda: len(relay.seen) > seen + 1)
    relay.heal()
    run.finish()

    assert points(live, run.id, "x") == expected(range(200))
    assert live.get(f"/runs/{run.id}")["name"] == "patient"
    assert len(warnings()) == 1


def test_a_long_outage_warns_at_once_and_then_every_five_minutes(monkeypatch, warnings):
    limiter = notices.Notices()
    with monkeypatch.context() as patched:
        for second in range(601):
            patched.setattr(time, "monotonic", lambda second=second: second)
            limiter.occasionally("outage", f"down at {second}")
    assert [warning.split()[-1] for warning in warnings()] == ["0", "300", "600"]


def test_lost_replies_double_nothing(live, relay, init):
    turns = itertools.cycle(["lose reply", None])
    relay.fault = lambda *request: next(turns)
    with init() as run:
        for start in range(0, 30, 10):
            log_steps(run, range(start, start + 10))
            run.annotate(f"at {start}")
    assert points(live, run.id, "x") == expected(range(30))
    assert len(events(live, run.id, "annotation")) == 3
    assert relay.count("/points") == 6


def test_a_backlog_is_sent_in_few_requests_that_a_proxy_allows(live, relay, init):
    relay.always("down")
    with init() as run:
        for start in range(0, 3000, 30):
            log_steps(run, range(start, start + 30), WIDE)
            settle(run)
        relay.heal()
    assert points(live, run.id, "x") == expected(range(3000))
    assert relay.count("/points") < 10
    assert max(len(body) for *_, body in relay.seen) < 1_000_000


def test_the_advised_flush_interval_is_followed_while_spooling_keeps_its_pace(relay, init, spool_root):
    relay.always(
        (200, {}, json.dumps({"id": "", "stored": 1, "requests": [], "flush_interval": 3600}).encode())
    )
    run = init()
    run.log({"first": 1})
    wait_for(lambda: relay.count("/points") == 1 and relay.count("/heartbeat"))
    for name in ("second", "third"):
        run.log({name: 1})
        wait_for(lambda name=name: name.encode() in next(spool_root.glob("*/*.spool")).read_bytes())
    run.finish()
    assert relay.count("/points") == 2


def test_an_idle_run_sends_heartbeats(relay, init):
    init()
    assert wait_for(lambda: relay.count("/heartbeat") >= 2)


def test_retry_after_is_honoured(live, relay, init):
    times = []

    def busy_once(method, path, body):
        if path.endswith("/points"):
            times.append(time.monotonic())
            return (429, {"Retry-After": 1}, b'{"detail": "busy"}') if len(times) == 1 else None
        return None

    relay.fault = busy_once
    with init() as run:
        log_steps(run, range(5))
    assert points(live, run.id, "x") == expected(range(5))
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    "answer",
    [
        (200, {}, b"<html>Sign in</html>"),
        (200, {}, b"{}"),
        (200, {}, b""),
        (404, {}, b"nginx"),
        (404, {}, b'{"detail": "no healthy upstream"}'),
        (405, {}, b'{"detail": "Method Not Allowed"}'),
        (502, {}, b""),
    ],
    ids=["page", "other JSON", "empty", "bare 404", "JSON 404", "JSON 405", "502"],
)
def test_another_programs_answer_is_neither_an_acknowledgement_nor_a_refusal(live, relay, init, answer):
    relay.always(answer)
    with init(name="kept") as run:
        log_steps(run, range(5))
        wait_for(lambda: len(relay.seen) >= 2)
        relay.heal()
    assert points(live, run.id, "x") == expected(range(5))
    assert live.get(f"/runs/{run.id}")["name"] == "kept"


def test_a_silent_server_blocks_neither_logging_nor_the_exit(live, relay, tmp_path):
    relay.always("silent")
    run_id = new_id()
    source = f"""
        import stepwatch
        run = stepwatch.init(id="{run_id}")
        for step in range(5000):
            run.log({{"x": step}}, step)
    """
    _, errors = run_script(tmp_path, source)
    assert len(relay.seen) == 1  # so the process ended with its first request still unanswered
    assert "stepwatch sync" in errors

    cli("sync", "--url", live.url)
    assert points(live, run_id, "x") == expected(range(5000))
    assert live.get(f"/runs/{run_id}")["status"] == "finished"


def test_a_backlog_lives_on_disk_and_not_in_memory(relay, init, spool_root):
    relay.always("silent")
    run = init()
    wide = dict.fromkeys(map(str, range(1000)), 0.5)
    tracemalloc.start()
    try:
        for _ in range(10):
            for _ in range(500):
                run.log(wide)
            settle(run)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(path.stat().st_size for path in spool_root.glob("*/*.spool")) > 40e6
    assert held < 10e6


def test_an_unwritable_spool_warns_once_and_the_data_still_arrives(
    live, init, monkeypatch, tmp_path, warnings
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STEPWATCH_DIR", str(tmp_path / "file" / "spool"))
    with init() as run:
        log_steps(run, range(6000), WIDE)
    assert points(live, run.id, "x") == expected(range(6000))
    assert len(warnings()) == len(warnings("cannot write the spool")) == 1


def test_a_disk_that_fills_in_mid_write_and_is_freed_loses_nothing(live, relay, init, monkeypatch, warnings):
    class FullDisk(io.FileIO):
        room = 1500

        def write(self, data):
            if not FullDisk.room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            written = super().write(data[: FullDisk.room])
            FullDisk.room -= written
            return written

    monkeypatch.setattr(io, "FileIO", FullDisk)
    relay.always("down")
    run = init()
    log_steps(run, range(500))
    wait_for(lambda: warnings("No space left"))
    FullDisk.room = 10**9
    log_steps(run, range(500, 1000))
    run.finish(timeout=0)

    cli("sync", "--url", live.url)
    assert points(live, run.id, "x") == expected(range(1000))


def test_a_spool_folder_that_is_purged_is_written_again(live, relay, init, spool_root):
    relay.always("down")
    run = init()
    log_steps(run, range(10))
    settle(run)
    shutil.rmtree(spool_root)
    run.finish(timeout=0)
    cli("sync", "--url", live.url)
    assert points(live, run.id, "x") == expected(range(10))


def assert_gaps_account_for_the_loss(server, run, steps, width, warnings):
    stored = {step for step, _ in points(server, run.id, "x")}
    lost = counted = 0
    for note in events(server, run.id, "annotation"):
        count, first, last = (int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", note["text"]))
        assert note["step"] == first
        assert stored.isdisjoint(range(first, last + 1))
        lost += last - first + 1
        counted += count
    assert 0 < lost == steps - len(stored)
    assert counted == lost * width
    assert warnings(f"lost {counted:,} points")
    assert len(warnings("dropping points")) == 1


@pytest.mark.parametrize("full", ["spool", "memory"])
def test_past_the_limit_the_loss_is_counted_and_marked(
    live, relay, init, monkeypatch, tmp_path, warnings, full
):
    monkeypatch.setenv("STEPWATCH_SPOOL_LIMIT_MB", "1" if full == "spool" else "2")
    if full == "memory":
        monkeypatch.setattr(spool, "MEMORY_LIMIT_BYTES", 1 << 20)
        monkeypatch.setenv("STEPWATCH_DIR", os.devnull)
    relay.always("down")
    with init() as run:
        log_steps(run, range(3000), WIDE)
        settle(run)
        relay.heal()
        wait_for(lambda: run._recorder.spool.has_room())
        log_steps(run, [3000], WIDE)
    assert points(live, run.id, "x")[-1] == (3000, 3000)
    assert_gaps_account_for_the_loss(live, run, 3001, len(WIDE) + 1, warnings)


def test_a_hanging_disk_blocks_nothing_and_bounds_the_queue(live, init, monkeypatch, warnings):
    stuck, freed = threading.Event(), threading.Event()
    flush = spool.Spool.flush
    monkeypatch.setattr(spool.Spool, "flush", lambda self: (stuck.set(), freed.wait(), flush(self)))
    monkeypatch.setattr(recorder, "QUEUE_LIMIT_BYTES", 100_000)
    with init() as run:
        stuck.wait()
        log_steps(run, range(1000), WIDE)
        freed.set()
    assert_gaps_account_for_the_loss(live, run, 1000, len(WIDE) + 1, warnings)


def test_a_refused_batch_is_set_aside_and_blocks_none_behind_it(live, relay, init, spool_root, warnings):
    refusal = (422, {}, b'{"detail": "frames: over some limit"}')
    relay.fault = lambda method, path, body: refusal if b"unwelcome" in body else None
    with init() as run:
        run.log({"unwelcome": 1.0}, step=0)
        wait_for(lambda: warnings("over some limit"))
        log_steps(run, range(5))
    assert points(live, run.id, "x") == expected(range(5))
    assert live.get(f"/runs/{run.id}")["status"] == "finished"

    assert str(spool_root / "refused") in cli("sync")
    assert "refused 1 of its requests" in cli("sync", spool_root / "refused", expect=1)
    relay.heal()
    cli("sync", spool_root / "refused")
    assert points(live, run.id, "unwelcome") == [(0, 1.0)]
    assert not list(spool_root.rglob("*.spool"))


def limited_to(size):
    return lambda method, path, body: (413, {}, b"<html>Too large</html>") if len(body) > size else None


def test_a_batch_that_a_proxy_finds_too_large_is_split_between_rows_and_within_one(
    live, relay, init, warnings
):
    relay.fault = limited_to(20_000)
    with init() as run:
        log_steps(run, range(100), WIDE)
        run.log({f"wide/{index}": index for index in range(3000)}, 100)
    assert points(live, run.id, "x") == expected(range(100))
    assert len(live.get(f"/runs/{run.id}/metrics")["metrics"]) == 1 + len(WIDE) + 3000
    assert points(live, run.id, "wide/2999") == [(100, 2999)]
    assert warnings() == []


def test_a_batch_that_was_half_sent_in_parts_is_completed_by_sync_without_repeats(live, relay, init):
    relay.always("down")
    run = init()
    log_steps(run, range(100), WIDE)
    settle(run)
    too_large = limited_to(20_000)
    relay.fault = lambda *request: "down" if points(live, run.id, "x") else too_large(*request)
    run.finish()
    assert 0 < len(points(live, run.id, "x")) < 100

    cli("sync", "--url", live.url)
    assert points(live, run.id, "x") == expected(range(100))


def test_a_413_that_splitting_cannot_cure_sets_the_batch_aside_whole(live, relay, init, spool_root, warnings):
    relay.fault = limited_to(1500)
    with init() as run:
        log_steps(run, range(100), WIDE)
    assert warnings("set aside")
    assert relay.count("/points") < 30
    cli("sync", spool_root / "refused", "--url", live.url)
    assert points(live, run.id, "x") == expected(range(100))


def test_a_deleted_run_is_said_once_stays_deleted_and_leaves_no_spool(live, init, spool_root, warnings):
    with init() as run:
        log_steps(run, range(5))
        wait_for(lambda: points(live, run.id, "x"))
        assert live.api.delete(f"/runs/{run.id}").is_success
        wait_for(lambda: warnings("deleted"))
        log_steps(run, range(5, 10))
    assert len(warnings()) == 1
    assert live.api.get(f"/runs/{run.id}").status_code == 404
    assert not list(spool_root.rglob("*.spool"))


def test_a_wrong_token_is_reported_at_once_and_the_data_kept(start_server, init, monkeypatch, warnings):
    token = "the-right-token-0123456789abcdef"
    guarded = start_server(STEPWATCH_TOKEN=token)
    with init(url=guarded.url, token="a-wrong-token") as run:
        log_steps(run, range(5))
        wait_for(lambda: warnings("STEPWATCH_TOKEN"))
    assert not warnings("a-wrong-token")

    monkeypatch.delenv("STEPWATCH_URL")  # the spool remembers its server
    assert "STEPWATCH_TOKEN" in cli("sync", expect=1)
    monkeypatch.setenv("STEPWATCH_TOKEN", token)
    cli("sync")
    assert points(guarded, run.id, "x") == expected(range(5))


@pytest.mark.parametrize("ending", ["", "/"])
def test_a_url_may_have_a_path_prefix(live, init, ending):
    proxy = Relay(live, prefix="/proxy/5000")
    with init(url=proxy.url + ending) as run:
        log_steps(run, range(3))
    proxy.close()
    assert run.url == f"{proxy.url}/runs/{run.id}"
    assert points(live, run.id, "x") == expected(range(3))


@pytest.mark.parametrize("url", ["http://[::1", "ftp://127.0.0.1:1", "http://127.0.0.1:port"])
def test_a_malformed_url_is_an_outage_and_not_a_crash(init, warnings, url):
    init(url=url).log({"x": 1})
    assert wait_for(lambda: warnings("Training goes on"))


def test_a_malformed_token_is_not_printed(live):
    with pytest.raises(Unreachable) as caught:
        Transport(token="top\nsecret").request("GET", "runs")
    assert "secret" not in str(caught.value)


def test_the_trainers_random_numbers_are_left_alone(relay, init):
    relay.always("down")
    state = random.getstate()
    init().log({"x": 1})
    wait_for(lambda: len(relay.seen) >= 2)
    assert random.getstate() == state
