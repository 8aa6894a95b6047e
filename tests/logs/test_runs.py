"""Folders, names, restarts and files that cannot be read."""

import gzip

import pytest

from stepwatch.filesystems import network_filesystem
from stepwatch.logs import LogError, read_logs
from tests.logs.support import EVENTS_HEADER, json_lines, read_all, read_one, scalar, write


def test_replayed_steps_are_a_restart(read):
    run = read(json_lines([1, 2, 3, 4, 3, 4, 5]))
    assert run.steps == [1, 2, 3, 4, "restart", 3, 4, 5]
    assert "from 4 to 3" in run.notes


@pytest.mark.parametrize(
    "text",
    [
        json_lines([1, 2, 2, 3]),
        json_lines([*range(10, 500, 10), 485, 500]),
        json_lines(range(60, 0, -1)),
        json_lines(range(1, 9)) + "".join(f'{{"step": {step}, "eval_loss": 1}}\n' for step in (6, 2, 4)),
    ],
    ids=["a step twice", "a slow worker", "newest first", "late evaluations"],
)
def test_what_is_no_restart(read, text):
    assert "restart" not in read(text).steps


def test_endless_restarts_are_taken_for_disorder(read):
    run = read(json_lines([*range(1, 50), *[1, 2, 3] * 300]))
    assert (run.steps.count("restart"), len(run.steps)) == (200, 200 + 49 + 900)
    assert "too often" in run.notes


@pytest.mark.parametrize("header", ["epoch,step,loss", "Episode,Step,Reward"])
def test_a_step_that_starts_anew_each_epoch_is_counted_on(read, header):
    run = read(f"{header}\n" + "".join(f"{e},{s},1\n" for e in range(3) for s in range(10)))
    assert run.steps == list(range(30))
    assert "each epoch" in run.notes


def test_a_folder_gives_its_runs_and_passes_over_the_rest(tmp_path):
    write(tmp_path / "ppo/progress.csv", "time/total_timesteps,loss\n1,2\n")
    write(tmp_path / "ppo/events.out.tfevents.1.x", EVENTS_HEADER + scalar(1, "loss", 2))
    write(tmp_path / "lightning_logs/version_3/metrics.csv", "step,loss\n1,2\n")
    write(tmp_path / "seed7.jsonl.gz", gzip.compress(json_lines([1]).encode()))
    write(tmp_path / "data/examples.jsonl", '{"text": "hello", "label": 1}\n')
    write(tmp_path / "data/features.csv", "1.5,2,3\n4,5,6\n")
    write(tmp_path / "config.json", '{\n  "hidden_size": 8,\n  "architectures": ["Tiny"]\n}')
    write(tmp_path / "requirements.txt", "torch==2.4\nnumpy 2\n")
    write(tmp_path / "settings.json", '{"lr": 0.1, "epochs": 10}')
    write(tmp_path / "wandb-summary.json", '{"_step": 10, "loss": 0.5}')
    write(tmp_path / "debug.log", "config: {'lr': 0.1, 'epoch': 10}\n")
    (tmp_path / "dangling.log").symlink_to("/nowhere/at/all")
    write(tmp_path / ".git/log.jsonl", json_lines([1]))
    assert sorted(run.name for run in read_all(tmp_path)) == ["lightning_logs/version_3", "ppo", "seed7"]


def test_rotated_parts_are_one_run(tmp_path):
    write(tmp_path / "job.log.2.gz", gzip.compress(b"{'loss': 3.0}\n"))
    write(tmp_path / "job.log.1", "{'loss': 2.0}\n")
    write(tmp_path / "job.log", "{'loss': 1.0}\n")
    assert read_one(tmp_path).rows == [(1, {"loss": 3}), (2, {"loss": 2}), (3, {"loss": 1})]


def test_a_cut_off_gzip_file_gives_its_whole_lines(read):
    text = "step,loss\n" + "".join(f"{step},{step}.125\n" for step in range(5000))
    run = read(gzip.compress(text.encode())[:4000])
    assert 100 < len(run.rows) < 5000
    assert all(metrics == {"loss": step + 0.125} for step, metrics in run.rows)
    assert "gzip data is cut off" in run.notes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"step,loss\n", "found no metrics"),
        (b"Dear diary,\nnothing happened.\n", "--format"),
        (b"PK\x03\x04rest", "save the sheet as CSV"),
        (b"\x1f\x8bnot gzip at all", "gzip data is damaged"),
        (b"step,loss\n0.5,1\n1.5,2\n", "holds fractions.*--step-key"),
        (bytes(range(256)) * 9, "found no metrics"),
    ],
)
def test_an_unreadable_file_names_its_cause(read, content, cause):
    with pytest.raises(LogError, match=cause):
        read(content)


def test_one_unreadable_file_does_not_stop_the_others(tmp_path):
    (tmp_path / "empty").mkdir()
    paths = [tmp_path / "absent.csv", write(tmp_path / "a.jsonl", json_lines([1])), tmp_path / "empty"]
    absent, good, empty = read_logs(paths)
    assert (absent.source, str(absent)) == (str(paths[0]), "No such file or directory")
    assert (good.name, len(list(good.rows))) == ("a", 1)
    assert "found no logs" in str(empty)


def test_a_named_file_that_is_unreadable_is_an_error_beside_its_run(tmp_path):
    good = write(tmp_path / "events.out.tfevents.1", EVENTS_HEADER + scalar(1, "loss", 2))
    log, error = read_logs([good, tmp_path / "events.out.tfevents.2"])
    assert len(list(log.rows)) == 1
    assert (error.source, str(error)) == (
        str(tmp_path / "events.out.tfevents.2"),
        "No such file or directory",
    )


def test_rows_come_before_the_file_is_read_to_its_end(tmp_path):
    path = write(tmp_path / "long.jsonl", json_lines(range(1, 30_000)))
    rows = next(read_logs([path])).rows
    assert next(rows).step == 1
    path.write_text(json_lines([5]))
    with pytest.raises(LogError, match="rewritten while it was being read"):
        list(rows)


def test_network_filesystems_are_told_from_the_mount_table(tmp_path):
    table = "a / ext4\nh:/x /srv/my\\040runs nfs4 rw\nt /srv/my\\040runs/local tmpfs\ns /b fuse.s3fs\n"
    mounts = write(tmp_path / "mounts", table)
    paths = ("/srv/my runs/a", "/srv/my runs/local/a", "/srv/my runs2", "/b")
    assert [network_filesystem(path, mounts) for path in paths] == ["nfs4", None, None, "fuse.s3fs"]
    assert network_filesystem("/", tmp_path / "absent") is None
