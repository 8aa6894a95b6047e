"""Files that W&B's real client writes, offline."""

import random
import shutil
import struct
import subprocess
import sys
import zlib
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwatch.logs import LogError, read_logs
from stepwatch.logs.formats.wandb import WandbReader
from stepwatch.logs.formats.wandb_blocks import BlockSplitter
from stepwatch.logs.sink import Facts, Options, Sink
from stepwatch.media import MediaBatch
from stepwatch.wire import Batch, frames_of
from stepwatch_server.ingest import media_validation, validation
from tests.logs.support import append, read_one, write
from tests.support.server import clean_environment
from tests.support.wandb import samples

JOB = """
import math, time, wandb

def launch(run_id, **options):
    return wandb.init(id=run_id, config={"gamma": 0.99, "model": {"layers": 2}}, **options)

with launch("axes", name="brave-cat") as run:
    run.define_metric("train/*", step_metric="train/step")
    run.define_metric("gpu", step_metric="seconds")
    run.config.update({"v_max": 10})
    histogram = wandb.Histogram(np_histogram=([1, 2], [0, 1, 2]))
    run.log({"train/step": 100, "train/loss": 0.5, "nested": {"a": True}, "h": histogram, "text": "7"})
    for size in (1, 3):
        table = wandb.Table(["completion"], [[f"text {number}"] for number in range(size)])
        run.log({"train/step": 100 + size, "train/texts": table})
    run.log({"train/step": 200, "train/loss": math.nan, "none": None, "long": "x" * 70_000})
    run.log({"train/kl": -math.inf, "seconds": 1.5, "gpu": 9}, step=50)
    print("10%\\r100%\\nhub_token=hunter2")

for steps, exit_code in ((range(1, 301), 3), (range(201, 401), 0)):
    second = int(time.time())
    run = launch("resumed")
    for step in steps:
        run.log({"loss": exit_code, "padding": "x" * 200}, step=step)
        if step % 4 == 0:
            print("step", step)
    run.finish(exit_code)
    while int(time.time()) <= second + 1:  # a launch's folder is named for its second
        time.sleep(0.05)

launch("crash").log({"loss": 1, "global_step": 64})
raise ValueError("bad batch")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("wandb")
    places = {f"WANDB_{kind}DIR": str(home) for kind in ("", "CONFIG_", "CACHE_", "DATA_")}
    variables = clean_environment(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", **places)
    done = subprocess.run(
        [sys.executable, "-c", JOB], env=variables, cwd=home, capture_output=True, text=True
    )
    assert "ValueError: bad batch" in done.stderr
    return home / "wandb"


def files_of(folder, run_id):
    return sorted(folder.glob(f"offline-*/run-{run_id}.wandb"))


def test_name_config_and_each_metrics_own_axis(folder):
    run = read_one(*files_of(folder, "axes"))
    assert (run.name, run.notes) == ("brave-cat", "")
    assert run.config == {"gamma": 0.99, "model": {"layers": 2}, "v_max": 10}
    assert run.rows == [
        (0, {"nested/a": 1}),
        (100, {"train/loss": 0.5}),
        (200, {"train/loss": "nan"}),
        (50, {"gpu": 9, "seconds": 1.5}),
        (200, {"train/kl": float("-inf")}),
    ]


def test_a_folder_gives_each_run_once_with_its_ending(scene, folder):
    shutil.copytree(folder, scene.folder / "wandb", symlinks=True)
    scene.look()
    runs = {run["name"]: (run["status"], run["status_reason"], run["step"]) for run in scene.runs}
    assert runs == {
        "brave-cat": ("finished", None, 200),
        "resumed": ("finished", None, 400),
        "crash": ("failed", "ValueError: bad batch", 64),
    }


def test_growing_files_of_a_run_that_fails_and_is_resumed(scene, folder):
    rng, statuses = random.Random(0), []
    for source in files_of(folder, "resumed"):
        data, path = source.read_bytes(), write(scene.folder / source.relative_to(folder), "")
        cuts = [0, 3, *sorted(rng.sample(range(9, len(data)), 4)), len(data)]
        for start, end in pairwise(cuts):
            append(path, data[start:end])
            scene.watcher.sweep()
        statuses.append((scene.run["status"], scene.run["status_reason"]))
        scene.restart()
    assert statuses == [("failed", "The job exited with code 3"), ("finished", None)]
    assert scene.look() == [(step, 3 if step <= 200 else 0) for step in range(1, 401)]
    assert scene.attempts == 2
    printed = [f"step {step}" for step in (*range(4, 301, 4), *range(204, 401, 4))]
    assert scene.server.get(f"/runs/{scene.run['id']}/console")["lines"] == printed


def test_tables_histograms_and_the_console_come_along_once(scene, folder):
    [source] = files_of(folder, "axes")
    shutil.copytree(source.parent, scene.folder / source.parent.name, symlinks=True)
    for _ in range(2):
        scene.look()
        scene.restart()
        server, run_id = scene.server, scene.run["id"]
        assert samples(server, run_id, "completion") == {101: ["text 0"], 103: ["text 1", "text 2"]}
        [histogram] = server.get(f"/runs/{run_id}/histograms")["histograms"]
        assert (histogram["edges"], histogram["counts"]) == ([0, 1, 2], [1, 2])
        assert server.get(f"/runs/{run_id}/console")["lines"] == ["100%", "hub_token=***"]


def test_a_step_key_outranks_the_axes(folder):
    run = read_one(*files_of(folder, "axes"), step_key="_step")
    assert run.steps == [0, 1, 2, 3, 50]


def test_a_cut_or_damage_costs_only_the_rest_of_its_block(folder, tmp_path):
    data = files_of(folder, "resumed")[0].read_bytes()
    for seed in range(60):
        rng, spoilt = random.Random(seed), bytearray(data)
        place = rng.randrange(20_000, len(data))
        spoilt[place] ^= 1 << rng.randrange(8)
        damaged = read_one(write(tmp_path / "a.wandb", bytes(spoilt)))
        lost = sorted({*range(1, 301)} - {*damaged.steps})
        assert all(metrics == {"loss": 3} for _, metrics in damaged.rows)
        assert len(lost) <= 300 * 2**15 / len(data) + 10
        assert damaged.skipped or not lost
        cut = read_one(write(tmp_path / "a.wandb", data[:place]))
        assert cut.steps == list(range(1, len(cut.steps) + 1))


def read_in_pieces(pieces):
    reader = WandbReader(sink := Sink("", Options(keeps_media=True), Facts()))
    for piece in pieces:
        reader.feed(piece)
    reader.close()
    return sink.take()


@settings(max_examples=15)
@given(st.lists(st.integers(0, 80_000), max_size=8))
def test_a_file_reads_the_same_in_any_pieces(folder, cuts):
    data = files_of(folder, "axes")[0].read_bytes()
    pieces = [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]
    assert repr(read_in_pieces(pieces)) == repr(read_in_pieces([data]))


@pytest.mark.parametrize("cases", [300, pytest.param(30_000, marks=pytest.mark.long)])
def test_records_damaged_behind_their_checksums_give_only_what_the_server_takes(folder, cases):
    data = files_of(folder, "axes")[0].read_bytes()
    records = [record for record in BlockSplitter(pytest.fail).feed(data) if len(record) < 1500]
    points = 0
    for seed in range(cases):
        rng, pieces = random.Random(seed), [data[:7]]
        for record in map(bytearray, rng.sample(records, 8)):
            for _ in range(rng.randrange(3)):
                record[rng.randrange(len(record))] = rng.choice([rng.randrange(256), *b'-9e."[{\0'])
            pieces.append(struct.pack("<IHB", zlib.crc32(b"\1" + record), len(record), 1) + record)
        entries = read_in_pieces(pieces)
        media_validation.checked(MediaBatch([entry.media for entry in entries if entry.media]))
        points += len(validation.checked(Batch(frames_of(entry.row for entry in entries))).frames)
    assert points > cases / 2


def test_a_file_without_history_is_refused(folder, tmp_path):
    (error,) = read_logs([write(tmp_path / "a.wandb", files_of(folder, "axes")[0].read_bytes()[:200])])
    assert isinstance(error, LogError)
