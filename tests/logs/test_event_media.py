"""TensorBoard's text and histograms, as its own writers make them."""

import time

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from torch.utils.tensorboard import SummaryWriter, summary

from stepwatch import limits
from stepwatch.logs.formats.events import EventReader
from stepwatch.logs.sink import Facts, Options, Sink
from tests.logs.support import EVENTS_HEADER, append, read_one, record, runs_from, scalar, stepwatch, write
from tests.support.media import rows_at
from tests.support.server import new_id

VERL_PAGE = """**Generation Results - Step 2**

### Sample 1
**Input:** 2+2

**Output:** **Step 1:** add.

**Score:** 4

**Score:** 1.0

---

### Sample 2
**Input:** 3+3

**Output:** 7

**Score:** 0

---

"""


def event(made, step=1):
    return record(Event(wall_time=1.7e9 + step, step=step, summary=made))


def media_in(content):
    sink = Sink("", Options(keeps_media=True), Facts())
    reader = EventReader(sink)
    reader.feed(content)
    reader.close()
    return [entry.media for entry in sink.take()]


def test_an_import_stores_them_once_and_check_passes_them_over(server, tmp_path):
    with SummaryWriter(tmp_path / "run") as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n|lr|0.1|")
        for step in range(3):
            writer.add_text("story", f"once <b>{step}</b>", step)
            writer.add_scalar("loss", 1.0, step)
            writer.add_histogram("weights", torch.arange(100.0) - step, step)
    with SummaryWriter(tmp_path / "run", filename_suffix=".text") as writer:
        writer.add_text("val/generations", VERL_PAGE, 2)
    said = [stepwatch(server, "import", tmp_path).stdout for _ in range(2)]
    assert ("8 samples and histograms" in said[0], "samples" in said[1]) == (True, False)

    [run] = runs_from(server, tmp_path)
    names = {"samples": ["story", "val/generations"], "histograms": ["weights"], "console": []}
    assert server.get(f"/runs/{run['id']}/media") == names
    assert rows_at(server, run["id"], step=0) == [{"text": "once <b>0</b>"}]
    assert rows_at(server, run["id"], name="val/generations") == [
        {"input": "2+2", "output": "**Step 1:** add.\n\n**Score:** 4", "score": 1},
        {"input": "3+3", "output": "7", "score": 0},
    ]
    histograms = server.get(f"/runs/{run['id']}/histograms")["histograms"]
    spans = [(one["edges"][0], one["edges"][-1], sum(one["counts"])) for one in histograms]
    assert spans == [(-step, 99 - step, 100) for step in range(3)]
    assert read_one(tmp_path).steps == [0, 1, 2]


def test_a_watcher_follows_them_and_a_restart_supersedes_them(scene):
    def steps(texts, start=0):
        return b"".join(
            record(Event(wall_time=1.7e9 + start + step, step=step, summary=text_pb("t", text)))
            + scalar(step, "loss", 1, wall_time=1.7e9 + start + step)
            for step, text in texts.items()
        )

    path = write(scene.folder / "events.out.tfevents.1.x", EVENTS_HEADER + steps({1: "a", 2: "b"}))
    scene.look()
    append(path, event(text_pb("t", "c"), step=3))
    scene.look()
    assert rows_at(scene.server, scene.run["id"]) == [{"text": "c"}]
    append(path, scalar(3, "loss", 1))
    write(scene.folder / "events.out.tfevents.2.x", EVENTS_HEADER + steps({2: "again"}, start=100))
    scene.look()
    scene.restart()
    scene.look()
    assert (scene.attempts, rows_at(scene.server, scene.run["id"])) == (2, [{"text": "again"}])


def test_a_wrapped_program_gives_only_those_that_it_writes_itself(server, tmp_path):
    path = write(tmp_path / "tb/events.out.tfevents.1.x", EVENTS_HEADER + event(text_pb("t", "old")))
    fresh = Event(wall_time=time.time() + 600, step=2, summary=text_pb("t", "new"))
    write(tmp_path / "more", record(fresh) + scalar(2, "loss", 1))
    program = ["sh", "-c", f"cat more >> {path}"]
    stepwatch(server, "run", "--id", run_id := new_id(), "--watch", "tb", "--", *program, cwd=tmp_path)
    assert server.get(f"/runs/{run_id}/samples/steps")["steps"] == [2]
    assert rows_at(server, run_id) == [{"text": "new"}]


@pytest.mark.parametrize("write_histogram", [histogram_pb, lambda *given: summary.histogram(*given, 2000)])
@settings(max_examples=30)
@given(st.lists(st.floats(-1e6, 1e6, width=32, allow_subnormal=False), min_size=1, max_size=20))
def test_a_histogram_reads_back_with_its_span_and_its_count(write_histogram, values):
    [bins] = media_in(event(write_histogram("h", np.array(values))))
    assert (sum(bins.counts), len(bins.edges)) == (len(values), len(bins.counts) + 1)
    assert [bins.edges[0], bins.edges[-1]] == pytest.approx([min(values), max(values)])
    assert len(bins.counts) <= limits.MAX_BINS


@settings(max_examples=30)
@given(st.lists(st.text().filter(lambda text: "\0" not in text), min_size=1, max_size=3))
def test_text_reads_back_as_a_list_or_a_table(texts):
    listed, table = media_in(
        event(text_pb("a", texts)) + event(text_pb("b", [[text, "x"] for text in texts]))
    )
    assert listed.rows == [{"text": text} for text in texts]
    assert table.rows == [{"1": text, "2": "x"} for text in texts]
