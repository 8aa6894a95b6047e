"""Console logs in no known dialect. Each sample follows a kind of print that is common in public code."""

import json
import math

import pytest

from stepwatch.logs import LogError, read_logs
from tests.logs.support import read_one, write

LINES = {
    "step {n} loss 0.5": {"loss": 0.5},
    "[step {n}] loss=0.5, lr=3e-4": {"loss": 0.5, "lr": 3e-4},
    "i={n} loss=0.5": {"loss": 0.5},
    "INFO scripts/train.py:232 step:{n} pe\u0301rdida:2 loss:0.5": {"p\u00e9rdida": 2, "loss": 0.5},
    "Iteration {n}, loss = 0.5": {"loss": 0.5},
    "Loss after iteration {n}: 0.5": {"Loss": 0.5},
    "Episode {n}\tAverage Score: -12.5": {"Average Score": -12.5},
    "global_step={n}, episodic_return=[23.]": {"episodic_return": 23},
    "Epoch {n}/9 - Loss: tensor(0.5, grad_fn=<Mean0>), Acc: 93.5%": {"Loss": 0.5, "Acc": 93.5},
    "(step=000{n}) Train Loss: 0.5, Train Steps/Sec: 1.25": {"Train Loss": 0.5, "Train Steps/Sec": 1.25},
    "iter {n}: loss nan, time 312.40ms, mfu -100.00%": {"loss": "nan", "time": 312.4, "mfu": -100},
    "step:{n}/90 val_loss:inf step_avg:nanms": {"val_loss": math.inf, "step_avg": "nan"},
    "step {n}/90 | loss 0.5 (+1.2z)| norm 15.5 | 2000.1 ms | 40.1% bf16 MFU | 9 tok/s": {
        "loss": 0.5,
        "norm": 15.5,
    },
    "step {n} (0.4%) | loss: 0.5 | tok/sec: 1,090,000 | dt: 4 ms | eta: 1:02:03": {
        "loss": 0.5,
        "tok/sec": 1_090_000,
        "dt": 4,
    },
    "10/17/2025 16:31:56 [INFO]: iteration: {n} / 90 | tokens: 85.5K | lm_loss: 0.5": {
        "tokens": 85_500,
        "lm_loss": 0.5,
    },
    "[titan] - INFO - \x1b[31mstep: {n}  \x1b[32mloss:  0.5  memory: 41.25GiB(52.1%)  tps: 12,006": {
        "loss": 0.5,
        "memory": 41.25,
        "tps": 12_006,
    },
    "INFO - validate step: {n}  loss: 0.5  tps: 7": {"val/loss": 0.5, "val/tps": 7},
    "Epoch {n} | Train Loss: 0.5 Acc: 0.75 | Val Loss: 1.5 Acc: 0.25 | lr 2": {
        "Train Loss": 0.5,
        "Acc": 0.75,
        "Val Loss": 1.5,
        "val/Acc": 0.25,
        "lr": 2,
    },
    "Epoch: [0][{n}/90]\tTime 0.25 (0.3)\tLoss 0.5 (7.0)\tAcc@1 12.5 (9.0)": {
        "Time": 0.25,
        "Loss": 0.5,
        "Acc@1": 12.5,
        "epoch": 0,
    },
    "iter 1{n}0 step {n} | loss: 0.5 | epoch 0.25": {"loss": 0.5, "epoch": 0.25},
    " 9%|#| 9/99 [00:01<00:09, 9it/s, loss=7]step {n} on 192.0.2.1 v2.5.1, loss 0.5": {"loss": 0.5},
    "Epoch {n}/9\n 3/9 [==>...] - loss: 7\r9/9 [======] - 1s 5ms/step - loss: 0.5 - val_loss: 1.5": {
        "loss": 0.5,
        "val_loss": 1.5,
    },
}


@pytest.mark.parametrize("line", LINES)
def test_a_kind_of_line(read, line):
    run = read("Starting\n" + "".join(line.replace("{n}", str(n)) + "\n" for n in (1, 2, 3)))
    assert run.rows == [(n, LINES[line]) for n in (1, 2, 3)]


UNNAMED = {
    "{n} | loss 0.5 | lr 1e-3 | 312.40ms": {"loss": 0.5, "lr": 1e-3},
    "[1,  {n}] loss: 0.5": {"loss": 0.5, "epoch": 1},
    "2025-05-01 10:00:00 INFO [{n}/90] loss 0.5": {"loss": 0.5},
    "[0/5][{n}/90]\tLoss_D: 0.5": {"Loss_D": 0.5, "epoch": 0},
    "05/01 10:00:00 - INFO - Epoch(train) [1][ {n}/90]  loss: 0.5": {"loss": 0.5, "epoch": 1},
    "Train: 2 [  {n}/90 (  1%)]  Loss: 0.5 (6.9)  3200.5/s  (9.5/s)": {"Loss": 0.5, "epoch": 2},
    "loss: 0.5  [   {n}/60000]": {"loss": 0.5},
}


@pytest.mark.parametrize("line", UNNAMED)
def test_a_counter_without_a_name(read, line):
    run = read("Starting\n" + "".join(line.replace("{n}", str(n)) + "\n" for n in range(1, 8)))
    assert run.rows == [(n, UNNAMED[line]) for n in range(1, 8)]
    assert "name no step" in run.notes


def test_unnamed_counters_go_with_headings_and_with_named_evaluations(read):
    epochs = "".join(f"Epoch {e}\n-----\nloss: 0.{e}1 [1/2]\nloss: 0.{e}2 [2/2]\n" for e in (1, 2))
    assert series(read(epochs)) == [(1, 0.11), (2, 0.12), (3, 0.21), (4, 0.22)]
    run = read("step 0: train loss 9.5, val loss 9.5\n" + losses(range(1, 9), "{} | loss {}"))
    assert (run.steps, run.rows[0][1]["val loss"]) == (list(range(9)), 9.5)


def test_a_process_id_or_an_evaluations_batch_is_no_step(read):
    with pytest.raises(LogError, match="no metrics"):
        read("Starting\n" + "".join(f"[4242] loss {1 / n}\n" for n in range(1, 9)))
    assert read("".join(f"Epoch {n}\n[4242] loss {1 / n}\n" for n in (1, 2, 3))).steps == [1, 2, 3]
    tested = "".join(f"[{n}/9] loss {1 / n}\nTest: [1/2] loss {n}\n" for n in (1, 2, 3))
    assert series(read(tested)) == [(n, 1 / n) for n in (1, 2, 3)]


def losses(steps, form="step {} | loss {}"):
    return "".join(form.format(step, 1 / step) + "\n" for step in steps)


def series(run, name="loss"):
    return [
        row if row == "restart" else (row[0], row[1][name])
        for row in run.rows
        if row == "restart" or name in row[1]
    ]


def test_evaluations_stay_apart_under_another_word_for_the_step(read):
    run = read(
        "step 0: train loss 4.0, val loss 4.5\niter 0: loss 3.0\niter 10: loss 2.0\nvalidation loss: 2.5\n"
    )
    assert run.rows == [
        (0, {"train loss": 4, "val loss": 4.5}),
        (0, {"loss": 3}),
        (10, {"loss": 2}),
        (10, {"validation loss": 2.5}),
    ]


def test_a_step_that_starts_anew_with_each_epoch_is_counted_on(read):
    text = "".join(
        "".join(f"Epoch [{epoch}/3], Step [{step}/800], Loss: 0.5\n" for step in range(100, 801, 100))
        + f"Epoch {epoch}: val accuracy 0.75\n"
        for epoch in (1, 2, 3)
    )
    run = read(text)
    assert [step for step, _ in series(run, "Loss")] == list(range(100, 2401, 100))
    assert [step for step, _ in series(run, "val accuracy")] == [800, 1600, 2400]
    assert run.total_steps is None


def test_a_resumed_job_is_a_restart_and_what_it_recalls_is_no_point(read):
    recalled = "Saving checkpoint at step 2, loss 9.5\nResumed from step 2 (loss 9.5)\n"
    run = read(losses([1, 2, 3, 4]) + recalled + "step 3 | loss 7\n")
    assert series(run) == [(1, 1), (2, 1 / 2), (3, 1 / 3), (4, 1 / 4), "restart", (3, 7)]


@pytest.mark.parametrize("in_blocks", [False, True])
def test_a_line_that_every_rank_prints_counts_once(read, in_blocks):
    lines = [(step, rank) for step in range(1, 61) for rank in range(4)]
    lines.sort(key=lambda line: (line[0] // 20, line[1]) if in_blocks else line)
    text = "".join(
        f"step: {step}  loss: {step if step < 50 else 'nan'}  tps: 9{rank}\n" for step, rank in lines
    )
    assert series(read(text)) == [(step, step if step < 50 else "nan") for step in range(1, 61)]


def test_of_ranks_with_losses_of_their_own_the_first_is_read_and_any_nan(read):
    text = "".join(
        f"[rank{r}]: step {s} loss {'nan' if (s, r) == (3, 2) else r}.\n" for s in (1, 2, 3) for r in range(3)
    )
    run = read(text)
    assert series(run) == [(1, 0), (2, 0), (3, 0), (3, "nan")]
    assert "rank 0 is read" in run.notes


SMI = """\
+-----------------------------+---------------+---------+
| GPU  Name                   | Memory        | Util    |
|=============================+===============+=========|
| 0                           | 1200          | 3       |
| 1                           | 1300          | 4       |
| 2                           | 1300          | 4       |
+-----------------------------+---------------+---------+
"""
SOURCE = 'step = 0\nval_loss = 0.0\nfor step in range(10):\n    print(f"step:{step} loss:{loss:.4f}")\n'
BANNERS = {
    "a table": "Running on node 3\n" + SMI + "Starting\n",
    "its own source": SOURCE * 80 + SMI,
    "a config": json.dumps({"max_steps": 100, "lr": 0.5, "loss": "ce"}, indent=2) + "\n",
    "words that line up": "Training starts at step\n",
    "settings": "warmup steps: 10, max step 90, loss_scale: 128\n{'lr': 0.5, 'epoch': 3, 'batch': 64}\n",
}


@pytest.mark.parametrize("banner", BANNERS)
def test_what_comes_before_the_steps_is_not_read(read, banner):
    run = read(BANNERS[banner] + losses([1, 2, 4], "step {} loss {}"))
    assert run.rows == [(step, {"loss": 1 / step}) for step in (1, 2, 4)]


JUNK = {
    **BANNERS,
    "a build": "".join(
        f"Step {n}/9 : RUN pip install thing==1.{n}\n ---> size {n}MB\n" for n in range(1, 10)
    ),
    "progress bars": "".join(f"\rEpoch 1: {n}%|#| {n}/99 [00:01<00:09, 9it/s]" for n in range(50)),
    "a data set": "".join(json.dumps({"id": n, "text": f"step {n} loss 0.5"}) + "\n" for n in range(9)),
    "a lock file": json.dumps({"packages": [{"name": f"p{n}", "size": n} for n in range(9)]}, indent=1),
}


@pytest.mark.parametrize("junk", JUNK)
def test_a_file_of_junk_is_refused(read, junk):
    with pytest.raises(LogError):
        read(JUNK[junk])


def test_a_traceback_holds_no_points(read):
    quoted = 'Traceback (most recent call last):\n  File "a.py", line 3\n    loss = 0.5\n'
    assert read(losses([1, 2]) + quoted + "RuntimeError: bad loss 7.5 in step 3\n").steps == [1, 2]


def test_a_known_dialect_is_not_mixed_with_other_lines(read):
    deepspeed = "[Rank 0] step={}, skipped=0, lr=[0.5]\n"
    text = "".join(
        "{'loss': 1.0}\n" + deepspeed.format(n) + f"step {n} reward 0.5\n" for n in range(10, 99, 10)
    )
    assert read(text).rows == [(n, {"loss": 1}) for n in range(1, 10)]


def test_a_printed_dictionary_does_not_end_the_reading(read):
    run = read(losses([1, 2]) + "{'step': 2, 'eval_loss': 0.5}\n" * 2 + losses([3]))
    assert [step for step, _ in series(run)] == [1, 2, 3]


def test_unknown_names_count_if_they_keep_coming_but_not_in_a_folder(tmp_path):
    path = write(tmp_path / "a.log", losses(range(2, 9), "it {} | residual {}"))
    assert read_one(path).steps == list(range(2, 9))
    assert [type(log) for log in read_logs([tmp_path])] == [LogError]


def test_a_job_that_died_after_one_line(read):
    assert read("step 1/500 loss nan\n").rows == [(1, {"loss": "nan"})]


def test_step_key_names_another_counter(read):
    assert read("s:10 trl:0.5\n" + losses(range(11, 16), "s:{} trl:{}"), step_key="s").steps == list(
        range(10, 16)
    )
