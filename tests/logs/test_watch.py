import json
import os
import random
import signal
import subprocess
import threading
import time

import pytest

from stepwatch.logs import following, watcher
from stepwatch.logs.files import FileBytes
from tests.logs.support import (
    EVENTS_HEADER,
    Scene,
    append,
    environment,
    json_lines,
    runs_from,
    scalar,
    stepwatch,
    stored,
    write,
)
from tests.support.server import STEPWATCH
from tests.support.slack import Slack
from tests.support.waiting import wait_for

LONG_AGO = 86_400


def test_a_half_written_line_waits_for_its_rest(scene):
    path = write(scene.folder / "a.csv", "")
    for piece, expected in [("step,lo", []), ("ss\n1,0.1", []), ("25\n2,", [(1, 0.125)])]:
        append(path, piece)
        assert scene.look() == expected
    append(path, "3\n")
    assert scene.look() == [(1, 0.125), (2, 3)]
    assert (scene.run["status"], scene.run["source"], scene.attempts) == ("running", "watch", 1)


def test_a_last_line_without_an_end_counts_once_the_file_has_settled(scene, monkeypatch):
    write(scene.folder / "a.csv", "step,loss\n1,1\n2,2")
    assert scene.steps() == [1]
    monkeypatch.setattr(following, "SETTLED_SECONDS", -1)
    assert scene.steps() == [1, 2]
    assert (scene.run["source"], scene.attempts) == ("watch", 1)


@pytest.mark.parametrize("form", ["jsonl", "csv", "console", "events"])
def test_any_cuts_and_restarts_of_the_watcher_lose_and_double_nothing(scene, form):
    steps = [*range(1, 21), *range(15, 26), 25, 25, *range(26, 31)]
    content = {
        "jsonl": json_lines(steps, loss=lambda step: step).encode(),
        "csv": ("step,loss\n" + "".join(f"{step},{step}\n" for step in steps)).encode(),
        "console": "".join(f"\r1%|#|\rstep:{step} - loss:{step}\n" for step in steps).encode(),
        "events": EVENTS_HEADER + b"".join(scalar(s, "loss", s, 1.7e9 + i) for i, s in enumerate(steps)),
    }[form]
    rng = random.Random(form)
    path = write(scene.folder / ("events.out.tfevents.1" if form == "events" else "a.log"), "")
    cuts = sorted(rng.sample(range(len(content)), 25))
    for start, end in zip([0, *cuts], [*cuts, len(content)], strict=True):
        append(path, content[start:end])
        scene.watcher.sweep()
        if rng.random() < 0.3:
            scene.restart()
    assert scene.look() == [(step, step) for step in [*range(1, 26), 25, 25, *range(26, 31)]]
    assert scene.attempts == 2


def test_the_step_is_not_settled_by_the_first_row(scene):
    path = write(scene.folder / "a.csv", "episode,step,loss\n")
    for episode, length in enumerate([90, 40, 70, 20, 80, 30, 60, 10], start=1):
        append(path, f"{episode},{length},1\n")
        scene.look()
    assert scene.steps() == list(range(1, 9))


def test_a_brief_outage_of_the_share_is_waited_out(scene, monkeypatch):
    def stale(self):
        raise OSError(116, "Stale file handle")

    write(scene.folder / "a.jsonl", json_lines([1]))
    with monkeypatch.context() as outage:
        outage.setattr(FileBytes, "read", stale)
        assert scene.steps() == []
    assert scene.steps() == [1]


def test_history_and_imports_page_nobody_but_a_live_run_does(start_server, tmp_path):
    broken = json_lines(range(1, 40), loss=lambda step: 1 if step < 20 else "NaN")
    with Slack() as slack:
        scene = Scene(start_server(STEPWATCH_SLACK_WEBHOOK=slack.url), tmp_path / "runs")
        assert stepwatch(scene.server, "import", write(tmp_path / "imported.jsonl", broken)).returncode == 0
        write(scene.folder / "last-week.jsonl", broken, age=LONG_AGO)
        scene.look()
        write(scene.folder / "tonight.jsonl", broken)
        scene.look()
        slack.wait_for(1)
        paged = {alert["run_name"] for alert in scene.server.get("/alerts", severity="critical")["alerts"]}
        assert paged == {"imported", "last-week", "tonight"}
        assert ["tonight" in json.dumps(message) for message in slack.wait_for(1)] == [True]


def test_a_true_repeat_in_a_later_write_is_kept(scene):
    path = write(scene.folder / "a.jsonl", "")
    for count in (1, 2, 3):
        append(path, json_lines([7]))
        assert scene.steps() == [7] * count


@pytest.mark.parametrize("by_rename", [False, True])
def test_a_file_begun_anew_is_a_new_attempt(scene, by_rename):
    path = write(scene.folder / "a.jsonl", json_lines([1, 2, 3]))
    scene.look()
    again = json_lines([1]) + json_lines([2, 3, 4], loss=lambda step: 9.5)
    if by_rename:
        write(scene.folder / "a.tmp", again).replace(path)
    else:
        write(path, "")
        scene.look()
        write(path, again)
    expected = [(1, 1), (2, 9.5), (3, 9.5), (4, 9.5)]
    assert scene.look() == expected
    scene.restart()
    append(path, json_lines([5]))
    assert (scene.look(), scene.attempts) == ([*expected, (5, 0.2)], 2)


def test_a_header_rewritten_for_a_new_column_is_the_same_attempt(scene):
    path = write(scene.folder / "metrics.csv", "loss,step\n1,1\n2,2\n")
    scene.look()
    write(path, "acc,loss,step\n,1,1\n")
    scene.look()
    append(path, ",2,2\n0.5,3,3\n")
    assert (scene.steps(), scene.steps("acc"), scene.attempts) == ([1, 2, 3], [3], 1)


@pytest.mark.parametrize("by_copy", [False, True])
def test_rotation_loses_nothing_written_just_before_it(scene, by_copy):
    path = write(scene.folder / "job.log", "{'loss': 1.0}\n")
    scene.look()
    append(path, "{'loss': 2.0}\n")
    if by_copy:
        write(scene.folder / "job.log.1", path.read_bytes())
    else:
        path.rename(scene.folder / "job.log.1")
        scene.look()
    write(path, "{'loss': 3.0}\n")
    assert (scene.look(), scene.attempts) == ([(1, 1), (2, 2), (3, 3)], 1)


def test_rotation_that_drops_old_parts_keeps_their_points(scene):
    path = write(scene.folder / "job.log", json_lines([1, 2]))
    for steps in ([3, 4], [5, 6], [7]):
        scene.look()
        path.replace(scene.folder / "job.log.1")
        write(path, json_lines(steps))
    assert scene.steps() == [1, 2, 3, 4, 5, 6, 7]


def test_event_files_written_in_turns_are_both_followed(scene):
    files = {
        tag: write(scene.folder / f"events.out.tfevents.1.{tag}", EVENTS_HEADER) for tag in ("loss", "kl")
    }
    for step in (1, 2, 3):
        for tag, path in files.items():
            append(path, scalar(step, tag, 0.5))
            assert scene.steps(tag)[-1] == step
    assert (scene.steps(), scene.steps("kl"), scene.attempts) == ([1, 2, 3], [1, 2, 3], 1)


def test_checkpoints_come_and_go(scene):
    def save(last):
        history = [{"loss": 1.0, "step": step} for step in range(1, last + 1)]
        text = json.dumps({"global_step": last, "max_steps": 6, "log_history": history}, indent=2)
        path = write(scene.folder / f"checkpoint-{last}/trainer_state.json", text[:50])
        scene.look()
        return write(path, text)

    first = save(2)
    assert scene.steps() == [1, 2]
    save(4)
    first.unlink()
    assert (scene.steps(), scene.run["status"]) == ([1, 2, 3, 4], "running")
    save(6)
    assert (scene.steps(), scene.attempts) == ([1, 2, 3, 4, 5, 6], 1)
    assert (scene.run["status"], scene.run["total_steps"]) == ("finished", 6)
    assert len(scene.said) == 1


def test_an_old_log_is_history_until_it_grows(scene):
    path = write(scene.folder / "a.jsonl", json_lines([1]), age=LONG_AGO)
    scene.look()
    assert (scene.run["source"], scene.run["status"]) == ("import", "finished")
    append(path, json_lines([2]))
    assert scene.steps() == [1, 2]
    assert (scene.run["source"], scene.run["status"], scene.attempts) == ("watch", "running", 1)


def test_what_happened_while_the_watcher_was_down_is_still_news(scene):
    path = write(scene.folder / "a.jsonl", json_lines([1]))
    scene.look()
    append(path, json_lines([2]))
    os.utime(path, (time.time() - LONG_AGO,) * 2)
    scene.restart()
    assert (scene.steps(), scene.run["source"]) == ([1, 2], "watch")


def test_only_logs_are_taken_and_each_once(scene):
    write(scene.folder / "a.jsonl", json_lines([1]))
    (scene.folder / "latest.jsonl").symlink_to("a.jsonl")
    write(scene.folder / "scratch/b.jsonl", json_lines([2]))
    write(scene.folder / "data.jsonl", '{"text": "hi", "id": 4}\n')
    os.mkfifo(scene.folder / "pipe.log")
    scene.restart(exclude=["scratch"])
    assert (scene.steps(), scene.run["name"]) == ([1], "a")


def test_one_file_can_be_watched(scene):
    write(scene.folder / "other.jsonl", json_lines([9]))
    scene.restart(root=write(scene.folder / "job.stdout", "{'loss': 1.0}\n"))
    assert scene.steps() == [1]


def test_a_lasting_problem_is_said_once(scene):
    write(scene.folder / "a.csv", "step\tloss\n1\t1,234\n")
    for _ in range(4):
        scene.look()
    (said,) = scene.said
    assert "--format csv-decimal-comma" in said


@pytest.mark.parametrize("hindrance", ["network filesystem", "no inotify"])
def test_polling_takes_over(scene, monkeypatch, hindrance):
    def refuse(self):
        raise OSError(28, "inotify watch limit reached")

    monkeypatch.setattr(watcher.Observer, "start", refuse)
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.05)
    if hindrance == "network filesystem":
        monkeypatch.setattr(watcher, "network_filesystem", lambda path: "nfs4")
    stop = threading.Event()
    thread = threading.Thread(target=scene.watcher.run, args=[stop])
    thread.start()
    try:
        path = write(scene.folder / "new/a.jsonl", json_lines([1]))
        wait_for(scene.seen, "the new run")
        append(path, json_lines([2]))
        wait_for(lambda: len(scene.seen()) == 2, "the appended row")
    finally:
        stop.set()
        thread.join()
    assert ("nfs4" if hindrance == "network filesystem" else "limit reached") in scene.said[0]


def test_notifications_alone_bring_new_runs_and_rows(scene, monkeypatch):
    monkeypatch.setattr(watcher, "_SWEEP_SECONDS", 3600)
    write(scene.folder / "first.jsonl", json_lines([1]))
    stop = threading.Event()
    thread = threading.Thread(target=scene.watcher.run, args=[stop])
    thread.start()
    try:
        wait_for(scene.seen, "the first sweep")
        path = write(scene.folder / "deep/down/loss.csv", "")
        for count, step in enumerate((10, 20), start=2):
            append(path, f"1,{step},0.5\n")
            wait_for(lambda count=count: len(scene.seen()) == count, "the appended row")
    finally:
        stop.set()
        thread.join()


def test_the_command_outlasts_the_server_and_sends_the_rest_when_stopped(start_server, tmp_path):
    server = start_server()
    path = write(tmp_path / "runs/a.jsonl", json_lines([1]))
    output = tmp_path / "output"
    with output.open("w") as file:
        command = [*STEPWATCH, "watch", path.parent]
        process = subprocess.Popen(command, env=environment(server), stdout=file, stderr=file)
    try:
        (run,) = wait_for(lambda: runs_from(server, tmp_path), "the run")
        wait_for(lambda: stored(server, run["id"]), "the first row")
        server.kill()
        append(path, '{"step": 2, "loss": NaN}\n')
        wait_for(lambda: "trying again" in output.read_text(), "the warning")
        server.start()
        wait_for(lambda: server.alerts(run["id"]), "an alert for the NaN")
        append(path, json_lines([4]))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0, output.read_text()
    finally:
        process.kill()
    assert stored(server, run["id"]) == [(1, 1), (2, "NaN"), (4, 0.25)]
