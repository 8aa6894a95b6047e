"""`log_samples` and `Histogram` keep the promises of `log`."""

import bisect
import gzip
import math
import multiprocessing
import random
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwatch
from stepwatch import Histogram, limits
from stepwatch.client import histogram, lane, media_recorder, recorder
from stepwatch.client.sync import sync
from tests.client.test_gpu import needs_gpu, slow_gpu  # noqa: F401
from tests.support.client import cli, events, points, snippet, start_script
from tests.support.media import rows_at, said
from tests.support.server import new_id
from tests.support.waiting import wait_for


def steps_of(server, run_id):
    return server.get(f"/runs/{run_id}/samples/steps")["steps"]


def histograms_of(server, run_id, name=None):
    return server.get(f"/runs/{run_id}/histograms", **{"name": name} if name else {})["histograms"]


def noise(size, seed=0):
    """Text that barely compresses."""
    return random.Random(seed).randbytes(size // 2).hex()


def test_the_documented_example_is_stored_and_read_back(live):
    names = {"stepwatch": stepwatch, "prompts": ["2+2", "3+3"], "completions": ["4", "7"], "step": 7}
    names |= {"rewards": torch.tensor([1.0, 0.0]), "advantages": np.array([0.5, -0.5, math.nan])}
    exec(snippet("samples.md", "Samples, histograms and the console"), names)
    run_id = names["run"].id
    rows = [
        {"prompt": "2+2", "completion": "4", "reward": 1},
        {"prompt": "3+3", "completion": "7", "reward": 0},
    ]
    assert rows_at(live, run_id, name="completions", step=7) == rows
    assert stepwatch.Reader().samples(run_id) == [{"step": 7, **row} for row in rows]
    [bins] = histograms_of(live, run_id, "advantages")
    assert (bins["edges"][::64], bins["counts"][::63], bins["non_finite"]) == ([-0.5, 0.5], [1, 1], 1)
    assert points(live, run_id, "reward") == [(7, 0.5)]
    assert cli("export", run_id, "--media").count("\n") == 2


def test_cells_are_copied_during_the_call_and_odd_ones_cost_nothing_else(live, init, warnings, monkeypatch):
    class Hostile:
        def __str__(self):
            raise RuntimeError

    monkeypatch.setenv("HF_TOKEN", "plain-looking")
    chat, loop = [{"role": "user", "content": "password: hunter2 plain-looking"}], []
    loop += [loop] * 50
    odd = {
        "numpy": np.float32(0.5),
        "text": np.str_("a"),
        "ids": torch.arange(3),
        "thing": Hostile(),
        7: b"\xff",
    }
    with init() as run:
        run.log({"x": 1}, step=3)
        run.log_samples("t", iter([{"chat": chat, **odd}, "bare"]))
        chat[0]["content"] = "changed"
        run.log_samples(
            "t", [{"half": "a\ud800", "big": 2**70, "loop": loop, "long": "<" + "x" * 10**6 + ">"}], 4
        )
    assert rows_at(live, run.id, step=3) == [
        {
            "chat": [{"role": "user", "content": "password: hunter2 ***"}],
            "numpy": 0.5,
            "text": "a",
            "ids": [0, 1, 2],
            "thing": "<Hostile>",
            "7": "\ufffd",
        },
        {"text": "bare"},
    ]
    [row] = rows_at(live, run.id, step=4)
    assert (row["half"], row["big"], row["loop"]) == ("a\ufffd", str(2**70), ["<list>"] * 50)
    assert (row["long"][0], row["long"][-1], "characters cut" in row["long"]) == ("<", ">", True)
    assert warnings() == []


def test_bad_arguments_warn_once_and_the_rest_is_kept(live, init, warnings):
    with init() as run:
        for step in range(2):
            run.log_samples("t", {"completion": "a"})
            run.log(
                {"x": 1, "words": Histogram(["a"]), "none": Histogram(None), "a": {"b": Histogram([])}}, step
            )
    run.log_samples("t", said("too late"))
    assert [len(warnings(text)) for text in ("a list of dicts", "'words'", "'none'", "has finished")] == [
        1
    ] * 4
    assert live.get(f"/runs/{run.id}/media") == {"samples": [], "histograms": ["a/b"], "console": []}
    assert len(points(live, run.id, "x")) == 2


def test_large_and_growing_tables_are_sent_once_in_small_compressed_requests(live, relay, init):
    relay.fault = lambda _, path, body: (
        "lose reply" if path.endswith("media") and not relay.count("media") else None
    )
    table = []
    with init() as run:
        for step in range(3):
            table += said(*(f"{step} {n} " + "so " * 2000 for n in range(150)))
            run.log_samples("growing", table, step)
    assert [row for step in range(3) for row in rows_at(live, run.id, step=step)] == table
    bodies = {body for _, path, body in relay.seen if path.endswith("media")}
    sizes = [len(gzip.decompress(body)) for body in bodies]
    assert max(sizes) < 1e6
    assert sum(map(len, bodies)) * 10 < sum(sizes) < 1.1 * len(str(table))


def test_samples_that_cannot_be_sent_neither_crowd_out_points_nor_delay_an_alert(
    live, relay, init, monkeypatch
):
    monkeypatch.setenv("STEPWATCH_SPOOL_LIMIT_MB", "1")
    relay.fault = lambda _, path, body: "silent" if path.endswith("media") else None
    with init() as run:
        for step in range(40):
            run.log_samples("t", said(noise(100_000, step)), step)
            run.log({"loss": 1.0 if step < 20 else math.nan}, step)
            run._media.flush(timeout=60)
        wait_for(lambda: live.alerts(run.id) and len(points(live, run.id, "loss")) == 40)
        assert steps_of(live, run.id) == []
        relay.heal()
    kept = steps_of(live, run.id)
    assert kept == list(range(len(kept))) != []
    [gap] = events(live, run.id, "annotation")
    assert f"{40 - len(kept)} samples, histograms or lines lost from step {len(kept)} to 39" in gap["text"]


def test_memory_is_bounded_while_the_disk_hangs(live, init, monkeypatch):
    monkeypatch.setattr(media_recorder, "QUEUE_LIMIT_BYTES", 50_000)
    with init() as run, monkeypatch.context() as stuck:
        stuck.setattr(media_recorder.MediaRecorder, "_spool_queue", lambda self, final: None)
        for step in range(10):
            run.log_samples("t", said("x" * 20_000), step)
    assert steps_of(live, run.id) == [0, 1, 2]
    assert "7 samples" in events(live, run.id, "annotation")[0]["text"]


def test_what_a_killed_trainer_left_is_synced_after_its_points(server, tmp_path, spool_root):
    source = """
        import sys, stepwatch
        run = stepwatch.init(id=sys.argv[1])
        run.log_samples("t", [{"completion": "last words"}], 5)
        run.log({"h": stepwatch.Histogram([1, 2, 2])}, 5)
        run._media.flush(60)
        run.log({"x": 1}, 5)
        run._recorder.flush(60)
        print("numpy" in sys.modules, flush=True)
        sys.stdin.read()
    """
    with start_script(tmp_path, source, run_id := new_id()) as trainer:
        assert trainer.stdout.readline() == "False\n"
        trainer.kill()
    assert [(outcome.points, outcome.media) for outcome in sync(spool_root, server.url)] == [(1, 0), (0, 2)]
    assert rows_at(server, run_id) == said("last words")
    assert histograms_of(server, run_id)[0]["counts"][::63] == [1, 2]
    assert list(spool_root.iterdir()) == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_adds_its_own_samples_once(live, init):
    with init() as run:
        run.log_samples("t", said("parent"), 1)
        worker = multiprocessing.get_context("fork").Process(
            target=run.log_samples, args=("t", said("child"), 1)
        )
        worker.start()
        worker.join()
    assert sorted(row["completion"] for row in rows_at(live, run.id)) == ["child", "parent"]


FLOATS = st.one_of(st.floats(), st.floats(-3, 3), st.integers(-2, 2).map(float))
TALLIES = {
    "python": histogram._tally_of_numbers,
    "numpy": lambda values, bins: histogram._tally_of(np.array(values), bins),
    "torch": lambda values, bins: histogram._tally_of(torch.tensor(values, dtype=torch.float64), bins),
}


@pytest.mark.parametrize("tally_of", TALLIES.values(), ids=TALLIES)
@settings(max_examples=120)
@given(st.lists(FLOATS, max_size=12), st.integers(1, 9))
def test_a_histogram_counts_each_value_in_the_bin_that_holds_it(tally_of, values, count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(histogram, "_CHUNK", 5)
        bins = histogram.bins_of("h", 0, 0, np.array(tally_of(values, count), float).tobytes())
    finite = sorted(filter(math.isfinite, values))
    assert (sum(bins.counts), bins.non_finite) == (len(finite), len(values) - len(finite))
    assert bins.edges == sorted(bins.edges)
    assert (bins.edges[:1], bins.edges[-1:]) == (finite[:1], finite[-1:])
    for place, edge in enumerate(map(Fraction, bins.edges[1:-1]), 1):
        rounding = 8 * Fraction(math.ulp(max(-finite[0], finite[-1], sys.float_info.min)))
        below = sum(bins.counts[:place])
        assert bisect.bisect_left(finite, edge - rounding) <= below <= bisect.bisect(finite, edge + rounding)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.bool])
def test_counting_a_tensor_reads_none_of_its_values(dtype):
    """A meta tensor has none to read."""
    tally = histogram._tally_of_tensor(torch.ones(3, 4, dtype=dtype, device="meta"), limits.MAX_BINS)
    assert tally.shape == (limits.MAX_BINS + 3,)


def test_values_on_a_gpu_are_awaited_off_the_training_thread(live, init, slow_gpu, monkeypatch):  # noqa: F811
    monkeypatch.setattr(lane, "DEVICE_PATIENCE_SECONDS", 0.05)
    rewards = torch.tensor([1.0, 2.0])
    with init() as run:
        run.log_samples("t", [{"reward": reward, "ids": rewards} for reward in rewards], 1)
        run.log({"h": Histogram(rewards, bins=2), "x": 1.0}, 1)
        rewards += 10
        wait_for(lambda: points(live, run.id, "x"))
        assert steps_of(live, run.id) == []
        slow_gpu.land()
        run.log_samples("t", [{"completion": "the GPU hangs", "reward": rewards[0]}], 2)
    assert rows_at(live, run.id, step=1) == [{"reward": n, "ids": "<Tensor of shape (2,)>"} for n in (1, 2)]
    assert rows_at(live, run.id, step=2) == [{"completion": "the GPU hangs", "reward": None}]
    assert histograms_of(live, run.id)[0]["edges"] == [1, 1.5, 2]


@needs_gpu
def test_on_cuda_neither_synchronises(live, init, warnings):
    values = torch.arange(8, device="cuda")
    with init() as run:
        torch.cuda.set_sync_debug_mode("error")
        try:
            run.log({"h": Histogram(values, bins=2)})
            run.log_samples("t", [{"reward": value} for value in values])
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert warnings() == []
    assert histograms_of(live, run.id)[0]["counts"] == [4, 4]
    assert rows_at(live, run.id) == [{"reward": n} for n in range(8)]


def test_samples_do_not_overtake_the_points_that_explain_them(live, init, monkeypatch):
    monkeypatch.setattr(recorder, "_LONGEST_LEAD_SECONDS", 60)
    with init() as run:
        for step in range(3):
            run.log({"x": step}, step=step)
            run.log_samples("t", [{"completion": f"answer {step}"}], step=step)
            wait_for(
                lambda step=step: (
                    step in live.api.get(f"/runs/{run.id}/samples/steps").json().get("steps", ())
                )
            )
            assert live.get(f"/runs/{run.id}")["summary"]["x"]["last"] == step
