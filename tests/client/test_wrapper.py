"""`stepwatch run`: the program cannot tell that it is watched, and the server learns how it ended."""

import fcntl
import os
import signal
import struct
import subprocess
import sys
import termios

import pytest

from tests.support.client import ask, attempts, cli, points, wait_for_script, write_script
from tests.support.server import STEPWATCH, new_id
from tests.support.waiting import wait_for


@pytest.fixture
def wrap(tmp_path):
    """Starts `stepwatch run` on a shell script or a command. The process has a `run_id`."""
    started = []

    def start(program, *options, **how):
        run_id = new_id()
        command = ["sh", "-c", program] if isinstance(program, str) else program
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*STEPWATCH, "run", "--id", run_id, *options, "--", *command],
            **{"cwd": tmp_path, "start_new_session": True, **pipes, **how},
        )
        process.run_id = run_id
        started.append(process)
        return process

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def ending(server, process):
    run = server.get(f"/runs/{process.run_id}")
    return run["status"], run["stop_cause"], run["exit_code"]


def test_bytes_pass_unchanged_both_ways_and_the_exit_code_is_the_programs(live, wrap):
    data = bytes(range(256)) * 2000
    wrapper = wrap("cat; printf 'a\\r\\nb' >&2; exit 3")
    output, errors = wrapper.communicate(data)
    assert (output, wrapper.returncode) == (data, 3)
    assert errors.split(b"\n", 1)[1] == b"a\r\nb"
    assert ending(live, wrapper) == ("failed", None, 3)


def test_printed_metrics_are_charted_and_a_traceback_is_the_reason(live, wrap, tmp_path):
    source = """
        for step in range(5):
            print({"loss": 1 / (step + 1), "step": step})
        raise MemoryError("no room for the batch")
    """
    wrapper = wrap(
        [sys.executable, write_script(tmp_path, source)], "--name", "plain", "--project", "wrapped"
    )
    wait_for_script(wrapper, expect=1)
    assert points(live, wrapper.run_id, "loss") == [(step, 1 / (step + 1)) for step in range(5)]
    run = live.get(f"/runs/{wrapper.run_id}")
    assert (run["name"], run["project"], run["status"]) == ("plain", "wrapped", "failed")
    assert run["status_reason"].startswith("Exited with code 1: MemoryError: no room for the batch")


def test_a_watched_log_gives_only_what_this_launch_wrote(live, wrap, tmp_path):
    (tmp_path / "log.csv").write_text("step,reward\n0,9\n")
    wrapper = wrap("echo 1,0.5 >> log.csv; echo \"{'loss': 1, 'step': 1}\"", "--watch", "log.csv")
    wait_for_script(wrapper)
    assert (points(live, wrapper.run_id, "reward"), points(live, wrapper.run_id, "loss")) == ([(1, 0.5)], [])
    assert ending(live, wrapper) == ("finished", None, 0)


def test_a_client_inside_joins_the_attempt_and_a_segfault_that_it_cannot_report_fails_it(
    live, wrap, tmp_path
):
    source = """
        import os, resource, signal, sys, stepwatch
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        stepwatch.init(config={"lr": 0.1}).log({"x": 1}, step=7)
        input()
        os.kill(os.getpid(), signal.SIGSEGV)
    """
    wrapper = wrap([sys.executable, write_script(tmp_path, source)])
    wait_for(lambda: points(live, wrapper.run_id, "x") == [(7, 1)])
    wrapper.communicate(b"\n")
    run = live.get(f"/runs/{wrapper.run_id}")
    assert (wrapper.returncode, run["exit_code"]) == (128 + signal.SIGSEGV, -signal.SIGSEGV)
    assert (run["status"], run["status_reason"], run["config"]) == (
        "failed",
        "Killed by SIGSEGV",
        {"lr": 0.1},
    )
    assert len(attempts(live, wrapper.run_id)) == 1


COUNTING = """
    import signal, sys
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM):
        signal.signal(number, lambda number, frame: print(signal.Signals(number).name))
    print("ready")
    sys.stdin.read()
"""


def test_each_signal_arrives_once_whether_it_was_sent_to_the_wrapper_or_to_all(live, wrap, tmp_path):
    wrapper = wrap([sys.executable, write_script(tmp_path, COUNTING)], text=True)
    assert wrapper.stdout.readline() == "ready\n"
    for send, number in [(os.killpg, signal.SIGTERM), (os.kill, signal.SIGUSR1), (os.kill, signal.SIGUSR2)]:
        send(wrapper.pid, number)
        assert wrapper.stdout.readline() == f"{number.name}\n"
    assert wait_for_script(wrapper)[0] == ""
    assert ending(live, wrapper) == ("stopped", "signal", 0)


def test_ctrl_c_is_quiet_and_kills_the_wrapper_as_a_shell_expects(live, wrap):
    wrapper = wrap("echo ready; exec sleep 600")
    wrapper.stdout.readline()
    os.killpg(wrapper.pid, signal.SIGINT)
    wait_for_script(wrapper, expect=-signal.SIGINT)
    assert ending(live, wrapper) == ("stopped", "interrupt", -signal.SIGINT)


def test_a_stop_request_ends_a_program_that_has_no_client(live, wrap):
    wrapper = wrap(["sleep", "600"])
    wait_for(lambda: live.api.get(f"/runs/{wrapper.run_id}").is_success)
    ask(live, wrapper.run_id, "stop", "enough")
    wait_for_script(wrapper, expect=128 + signal.SIGTERM)
    assert ending(live, wrapper) == ("stopped", "request", -signal.SIGTERM)


def test_on_a_terminal_the_program_sees_one_of_the_same_size(live, wrap):
    screen, line = os.openpty()
    fcntl.ioctl(line, termios.TIOCSWINSZ, struct.pack("4H", 33, 77, 0, 0))
    wrapper = wrap("test -t 0 -a -t 1 -a -t 2 && stty size <&1", stdin=line, stdout=line, stderr=line)
    assert wrapper.wait() == 0
    assert os.read(screen, 4096).endswith(b"\r\n33 77\r\n")
    os.close(screen)
    os.close(line)


def test_the_program_and_its_output_outlive_a_killed_wrapper(live, wrap):
    wrapper = wrap("echo ready; read line; echo still $line")
    wrapper.stdout.readline()
    wrapper.kill()
    assert wrapper.communicate(b"here\n")[0] == b"still here\n"


def test_a_reader_that_leaves_ends_the_program_as_in_any_pipeline(live, wrap):
    wrapper = wrap(["yes"])
    wrapper.stdout.readline()
    wrapper.stdout.close()
    assert wrapper.wait() == 128 + signal.SIGPIPE


def test_a_missing_program_is_a_failure_with_a_shells_code(live, wrap):
    wrapper = wrap(["no-such-trainer"])
    assert b"cannot run no-such-trainer" in wait_for_script(wrapper, expect=127)[1]
    assert ending(live, wrapper) == ("failed", None, 127)


def test_it_runs_with_the_server_down_and_sync_tells_the_ending_later(server, wrap):
    wrapper = wrap("echo trained; exit 5")
    output, errors = wait_for_script(wrapper, expect=5)
    assert output == b"trained\n"
    assert b"stepwatch sync" in errors
    cli("sync", "--url", server.url)
    assert ending(server, wrapper) == ("failed", None, 5)
