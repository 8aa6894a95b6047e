import os
import signal
import sys
import textwrap

import pytest

from tests.support.client import attempts, cli, events, points, run_script, start_script, wait_for_script
from tests.support.server import new_id
from tests.support.waiting import wait_for

OPENING = """
import atexit, os, signal, sys, threading, time
import stepwatch
{before}
run = stepwatch.init(id=sys.argv[1])
for step in range(100):
    run.log({{"x": step}}, step)
"""
TERMINATE = "os.kill(os.getpid(), signal.SIGTERM)\n"


@pytest.fixture
def ending(live, tmp_path):
    """Runs a trainer that logs 100 steps and then does `after`. Checks that all arrived."""

    def run(after, before="", expect=0, steps=100):
        run_id = new_id()
        source = OPENING.format(before=textwrap.dedent(before)) + textwrap.dedent(after)
        output, errors = run_script(tmp_path, source, run_id, expect=expect)
        assert len(points(live, run_id, "x")) == steps
        stored = live.get(f"/runs/{run_id}")
        return stored["status"], stored["status_reason"] or "", output + errors

    return run


def test_a_script_that_just_ends_has_finished(ending):
    assert ending("")[0] == "finished"


def test_an_uncaught_exception_fails_the_run_and_the_users_hooks_still_run(ending):
    status, reason, output = ending(
        "atexit.register(run.log, {'x': 100}); raise ValueError('bad shape, with password=hunter22')",
        before="sys.excepthook = lambda *error: print('own hook')",
        expect=1,
        steps=101,
    )
    assert status == "failed"
    assert reason.startswith("ValueError: bad shape")
    assert "trainer.py" in reason
    assert "hunter22" not in reason
    assert "own hook" in output


def test_a_crash_is_reported_even_if_a_thread_keeps_the_process_alive(live, tmp_path):
    run_id = new_id()
    source = OPENING.format(before="") + "threading.Thread(target=sys.stdin.read).start(); 1 / 0"
    process = start_script(tmp_path, source, run_id)
    wait_for(lambda: points(live, run_id, "x") and live.get(f"/runs/{run_id}")["status"] == "failed")
    assert process.poll() is None
    wait_for_script(process, expect=1)


def test_finish_in_a_finally_block_does_not_hide_a_crash(ending):
    status, reason, _ = ending("try: 1 / 0\nfinally: run.finish()", expect=1)
    assert (status, reason.split(":")[0]) == ("failed", "ZeroDivisionError")


def test_finish_while_handling_an_exception_is_no_crash(ending):
    assert ending("try: next(iter([]))\nexcept StopIteration: run.finish()")[0] == "finished"


def test_ctrl_c_stops_the_run(ending):
    assert ending("raise KeyboardInterrupt", expect=-signal.SIGINT)[:2] == ("stopped", "Interrupted (SIGINT)")


@pytest.mark.parametrize(
    ("code", "status"), [(0, "finished"), (None, "finished"), (3, "failed"), (143, "stopped")]
)
def test_an_exit_code_inside_a_with_block_sets_the_status(live, init, code, status):
    with pytest.raises(SystemExit), init() as run:
        sys.exit(code)
    assert live.get(f"/runs/{run.id}")["status"] == status


def test_sys_exit_with_a_code_fails_the_run_and_names_the_error_being_handled(ending):
    assert ending("try: sys.exit(3)\nfinally: print()", expect=3)[:2] == ("failed", "Exited with: 3")
    status, reason, _ = ending("try: 1 / 0\nexcept Exception: sys.exit(1)", expect=1)
    assert (status, reason.split(":")[0]) == ("failed", "ZeroDivisionError")


def test_a_sys_exit_that_was_caught_does_not(ending):
    assert ending("try: sys.exit(3)\nexcept SystemExit as error: kept = error, error.code")[0] == "finished"


def test_a_sigterm_handler_that_exits_with_an_error_code_has_only_stopped(ending):
    before = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))"
    assert ending(TERMINATE, before, expect=1)[:2] == ("stopped", "Received SIGTERM")


def test_points_are_safe_before_a_sigterm_handler_that_skips_all_cleanup(live, tmp_path):
    run_id = new_id()
    before = "signal.signal(signal.SIGTERM, lambda *_: os._exit(0))"
    run_script(tmp_path, OPENING.format(before=before) + TERMINATE, run_id)
    cli("sync")
    assert len(points(live, run_id, "x")) == 100


def test_sigterm_flushes_and_still_ends_the_process(ending):
    status, reason, output = ending(TERMINATE + "print('survived')", expect=-signal.SIGTERM)
    assert (status, reason) == ("stopped", "Received SIGTERM")
    assert "survived" not in output


@pytest.mark.parametrize(
    ("before", "code"), [("", -signal.SIGTERM), ("signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))", 1)]
)
def test_a_second_sigterm_does_not_cut_the_report_short(ending, tmp_path, monkeypatch, before, code):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text("#!/bin/sh\nmkdir asked && kill $PPID $$\necho JobId=7 Reason=TimeLimit\n")
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    reason = "Received SIGTERM: the job reached its time limit"
    assert ending(TERMINATE, before, expect=code)[:2] == ("stopped", reason)


def test_an_earlier_sigterm_handler_runs_and_may_go_on_logging(ending):
    status, reason, output = ending(
        TERMINATE + "run.log({'x': 100})",
        before="signal.signal(signal.SIGTERM, lambda *_: print('own'))",
        steps=101,
    )
    assert (status, reason) == ("stopped", "Received SIGTERM")
    assert "own" in output


def test_a_later_handler_that_calls_ours_decides_when_to_exit(ending):
    after = "ours = signal.signal(signal.SIGTERM, lambda *a: ours(*a))\n" + TERMINATE + "print('saved')"
    status, _, output = ending(after)
    assert status == "stopped"
    assert "saved" in output


def test_an_ignored_sigterm_stays_ignored(ending):
    assert ending(TERMINATE, before="signal.signal(signal.SIGTERM, signal.SIG_IGN)")[0] == "finished"


def test_finish_puts_the_sigterm_handler_back(ending):
    assert ending("run.finish(); assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL")[0] == "finished"


def test_after_sigkill_sync_sends_what_was_spooled_while_a_request_hung(live, relay, tmp_path, spool_root):
    relay.always("silent")
    run_id = new_id()
    source = OPENING.format(before="") + "input(); run.log({'last': 1}); input()"
    process = start_script(tmp_path, source, run_id)
    wait_for(lambda: relay.seen)
    print(file=process.stdin, flush=True)
    wait_for(lambda: any(b"last" in path.read_bytes() for path in spool_root.glob("*/*.spool")))
    process.kill()
    wait_for_script(process, expect=-signal.SIGKILL)

    cli("sync", "--url", live.url)
    assert len(points(live, run_id, "x")) == 100
    assert points(live, run_id, "last") == [(100, 1)]
    assert list(spool_root.iterdir()) == []


def test_a_killed_trainer_turns_lost_while_a_quiet_one_stays_running(start_server, tmp_path, init):
    watchful = start_server("--lost-after", 5)
    quiet = init(url=watchful.url)
    run_id = new_id()
    process = start_script(
        tmp_path, OPENING.format(before="") + "input()", run_id, STEPWATCH_URL=watchful.url
    )
    wait_for(lambda: points(watchful, run_id, "x"))
    process.kill()
    wait_for_script(process, expect=-signal.SIGKILL)
    wait_for(lambda: watchful.get(f"/runs/{run_id}")["status"] == "lost")
    assert watchful.get(f"/runs/{quiet.id}")["status"] == "running"


def test_forked_children_exit_resend_nothing_and_leave_the_run_running(live, tmp_path):
    run_id = new_id()
    source = """
        import os, sys, stepwatch
        with stepwatch.init(id=sys.argv[1]) as run:
            for child in range(10):
                for step in range(child * 2000, (child + 1) * 2000):
                    run.log({"x": step}, step)
                run._recorder.flush(timeout=0)  # so that the fork comes in the middle of a flush
                if (pid := os.fork()) == 0:
                    if child % 2:
                        run.log({"child": child}, child)
                    sys.exit(0)  # through the with block and the exit hooks
                assert os.waitpid(pid, 0)[1] == 0
            print("forked", flush=True)
            input()
    """
    process = start_script(tmp_path, source, run_id)
    assert process.stdout.readline() == "forked\n"
    assert live.get(f"/runs/{run_id}")["status"] == "running"
    print(file=process.stdin, flush=True)
    wait_for_script(process)
    assert points(live, run_id, "x") == [(step, step) for step in range(20_000)]
    assert [step for step, _ in points(live, run_id, "child")] == [1, 3, 5, 7, 9]


def test_threads_that_first_log_together_in_a_forked_worker_lose_nothing(live, tmp_path):
    run_id = new_id()
    source = """
        import multiprocessing, sys, threading, stepwatch
        def log(gate, index):
            gate.wait()
            for step in range(50):
                run.log({f"t{index}": step}, step)
        def work():
            sys.setswitchinterval(1e-6)
            gate = threading.Barrier(4)
            threads = [threading.Thread(target=log, args=(gate, index)) for index in range(4)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        with stepwatch.init(id=sys.argv[1]) as run:
            worker = multiprocessing.get_context("fork").Process(target=work)
            worker.start()
            worker.join()
    """
    run_script(tmp_path, source, run_id)
    assert [len(points(live, run_id, f"t{index}")) for index in range(4)] == [50] * 4


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(
    ("last_line", "reason"),
    [
        ("raise RuntimeError('trial broke')", "RuntimeError: trial broke"),
        ("raise SystemExit(3)", "Exited with: 3"),
    ],
)
def test_a_workers_own_run_fails_with_the_worker(live, tmp_path, method, last_line, reason):
    run_id = new_id()
    source = f"""
        import multiprocessing, sys, stepwatch
        def trial():
            stepwatch.init(id=sys.argv[1]).log(dict(x=1))
            {last_line}
        if __name__ == "__main__":
            multiprocessing.get_context("{method}").Process(target=trial).start()
    """
    run_script(tmp_path, source, run_id)
    assert points(live, run_id, "x") == [(0, 1)]
    assert live.get(f"/runs/{run_id}")["status_reason"].startswith(reason)


def test_a_worker_that_was_forked_while_an_error_was_handled_has_not_failed(live, tmp_path):
    run_id = new_id()
    source = """
        import multiprocessing, sys, stepwatch
        try:
            raise MemoryError("so try a smaller batch")
        except MemoryError:
            multiprocessing.get_context("fork").Process(target=lambda: stepwatch.init(id=sys.argv[1])).start()
    """
    run_script(tmp_path, source, run_id)
    assert live.get(f"/runs/{run_id}")["status"] == "finished"


def test_a_notebook_cell_that_raises_is_recorded_and_is_a_crash_only_if_it_was_training(live, tmp_path):
    source = """
        import sys
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.run_cell("import stepwatch")
        train, typo, end = "run.log({'x': 1})", "plto()", "run.finish()"
        stories = {
            "crashed": [f"{train}; 1 / 0", end],
            "mended": [f"{train}; 1 / 0", train, end],
            "finally": [f"try: {train}; 1 / 0\\nfinally: {end}"],
            "typo": [train, typo, end],
            "went-on": [train, typo, f"{train}; {end}"],
        }
        for name, cells in stories.items():
            for cell in [f"run = stepwatch.init(id='{sys.argv[1]}-{name}')", *cells]:
                shell.run_cell(cell)
    """
    prefix = new_id()
    run_script(tmp_path, source, prefix, IPYTHONDIR=tmp_path)

    def outcome(name):
        run = live.get(f"/runs/{prefix}-{name}")
        return run["status"], (run["status_reason"] or "").partition(":")[0], len(attempts(live, run["id"]))

    assert outcome("crashed") == outcome("finally") == ("failed", "ZeroDivisionError", 1)
    assert outcome("mended") == ("finished", "", 2)
    assert outcome("typo") == ("stopped", "NameError", 1)
    assert outcome("went-on") == ("finished", "", 1)
    assert "plto" in events(live, f"{prefix}-went-on", "annotation")[0]["text"]
    assert live.alerts(f"{prefix}-typo") == []
