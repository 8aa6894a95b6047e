import json
import subprocess
import sys

import pytest

from stepwatch.logs import failures, following
from stepwatch.logs.endings import Evidence, failure_in
from tests.logs.support import Scene, append, json_lines, runs_from, stepwatch, write
from tests.support.slack import Slack
from tests.support.waiting import wait_for


def traceback(error, prefix=""):
    lines = [
        "Traceback (most recent call last):",
        '  File "train.py", line 9, in <module>',
        "    loss = 0.5",
        error,
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
CANCELLED = "slurmstepd: error: *** JOB 42 ON node7 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***\n"
LAUNCHER = traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ") + "=====\n"
BAR = " 40%|####| {}/10 [00:04<00:06,  1.00it/s]\n"
ENDINGS = [
    (traceback("ValueError: bad batch"), "ValueError: bad batch", Evidence.LAST_WORDS),
    (
        traceback("AssertionError") + BAR.format(4) + "wandb: Find logs at: x\n",
        "AssertionError",
        Evidence.LAST_WORDS,
    ),
    (
        traceback("KeyError: 1") + "\nDuring handling of it:\n\n" + traceback("OSError: 2"),
        "OSError: 2",
        Evidence.LAST_WORDS,
    ),
    (
        traceback(OOM, "[rank3]: ") + traceback("RuntimeError: peer closed", "[rank0]: ") + LAUNCHER,
        OOM,
        Evidence.CERTAIN,
    ),
    (
        LAUNCHER + "  traceback : Signal 9 (SIGKILL) received by PID 7\n",
        "Signal 9 (SIGKILL)",
        Evidence.CERTAIN,
    ),
    ("[CUDA ERROR] at file train.cu:12: CUDA out of memory\n", "CUDA out of memory", Evidence.LAST_WORDS),
    (
        "job.sh: line 5: 811 Killed                  python train.py\n",
        "Killed python train.py",
        Evidence.CERTAIN,
    ),
    ("Segmentation fault (core dumped)\n", "Segmentation fault", Evidence.CERTAIN),
    ("slurmstepd: error: Detected 1 oom_kill event in StepId=4.0.\n", "oom_kill", Evidence.CERTAIN),
    ("srun: error: node7: task 3: Exited with exit code 1\n", "Exited with exit code 1", Evidence.CERTAIN),
    (CANCELLED, "DUE TO TIME LIMIT", Evidence.CERTAIN),
    (traceback("OSError: busy") + "Trying again in a minute\n", "OSError: busy", Evidence.DOUBTFUL),
    (traceback("OSError: busy") + BAR.format(4) + BAR.format(5), "OSError: busy", Evidence.DOUBTFUL),
    ("WARNING: CUDA out of memory, skipping the batch\n", "out of memory", Evidence.DOUBTFUL),
]


@pytest.mark.parametrize(("text", "reason", "evidence"), ENDINGS)
def test_an_ending_names_its_cause(text, reason, evidence):
    lines = text.splitlines()
    failure = failure_in(lines, len(lines))
    assert (reason in failure.reason, failure.evidence) == (True, evidence)


@pytest.mark.parametrize(
    "text",
    [
        "Exception ignored in: <function Pool.__del__>\n" + traceback("OSError: closed"),
        "Killed 3 monsters\n",
        "",
    ],
)
def test_harmless_last_lines(text):
    assert failure_in(text.splitlines(), 99) is None


def rows(*steps):
    return "".join(f"step {step}/9 | loss {1 / step}\n" for step in steps)


@pytest.fixture
def status(scene, monkeypatch):
    """After a look, with errors counting at once unless the test raises `QUIET_SECONDS`."""
    monkeypatch.setattr(failures, "QUIET_SECONDS", 0)
    monkeypatch.setattr(failures, "_QUIET_GAPS", 0)

    def look():
        scene.look()
        return scene.run["status"]

    return look


def test_a_real_crash_pages_with_its_error(start_server, tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "QUIET_SECONDS", 0.1)
    program = (
        "print('step 1 loss 0.5'); print('step 2 loss 0.4'); raise MemoryError('no room for hf_' + 'a' * 34)"
    )
    with Slack() as slack:
        scene = Scene(start_server(STEPWATCH_SLACK_WEBHOOK=slack.url), tmp_path / "runs")
        old = write(tmp_path / "old.log", rows(1, 2) + CANCELLED)
        assert stepwatch(scene.server, "import", old).returncode == 0
        with (scene.folder / "job.log").open("w") as log:
            subprocess.run([sys.executable, "-uc", program], stdout=log, stderr=log)
        wait_for(lambda: scene.look() and scene.run["status"] == "failed")
        (page,) = slack.wait_for(1)
        assert "MemoryError: no room" in json.dumps(page)
        assert "a" * 34 not in json.dumps([page, scene.run])
        assert [run["status"] for run in runs_from(scene.server, tmp_path)] == ["failed"] * 2


@pytest.mark.parametrize("log", [rows, lambda *steps: json_lines(steps)])
def test_a_failed_run_goes_on_when_the_job_is_requeued(scene, status, log):
    path = write(scene.folder / "job.out", log(1, 2, 3, 4))
    assert status() == "running"
    append(path, CANCELLED)
    assert (status(), "CANCELLED" in scene.run["status_reason"]) == ("failed", True)
    scene.restart()
    append(path, "Loading\n" * 30)
    assert status() == "failed"
    append(path, log(3, 4, 5).replace("0.", "1."))
    assert (status(), scene.attempts) == ("running", 2)


def test_rows_in_the_seconds_after_slurms_notice_do_not_hide_it(scene, status):
    write(scene.folder / "job.out", rows(1, 2) + CANCELLED + rows(3))
    assert status() == "failed"


def test_a_traceback_that_the_job_survives(scene, status, monkeypatch):
    path = write(scene.folder / "job.log", rows(1, 2) + traceback("OSError: busy") + rows(3))
    assert status() == "running"
    append(path, traceback("OSError: busy") + "Trying again\n")
    assert status() == "running"
    monkeypatch.setattr(failures, "_QUIET_GAPS", 1e9)  # as if rows were minutes apart
    append(path, rows(4) + traceback("OSError: busy"))
    assert status() == "running"
    append(path, rows(9) + traceback("OSError: busy") + "Done\n")
    monkeypatch.setattr(following, "SETTLED_SECONDS", -1)
    assert (status(), scene.server.alerts(scene.run["id"])) == ("finished", [])


def test_an_error_that_other_lines_follow_counts_once_the_log_has_settled(scene, status, monkeypatch):
    write(scene.folder / "job.log", rows(1, 2) + traceback("OSError: busy") + "Job over at noon\n")
    assert status() == "running"
    monkeypatch.setattr(following, "SETTLED_SECONDS", -1)
    assert status() == "failed"


def test_the_error_may_be_in_a_file_of_its_own(scene, status):
    write(scene.folder / "job.out", rows(1, 2))
    errors = write(scene.folder / "job.err", traceback("OSError: of an earlier job"), age=60)
    assert status() == "running"
    append(errors, traceback(OOM))
    assert (status(), scene.run["status_reason"]) == ("failed", OOM)


def test_ctrl_c_is_a_stop(scene, status):
    write(scene.folder / "job.log", rows(1, 2) + "^C" + traceback("KeyboardInterrupt"))
    assert (status(), scene.server.alerts(scene.run["id"])) == ("stopped", [])
