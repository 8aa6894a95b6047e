import json
import math

import pytest

from stepwatch.logs import LogError, read_logs
from tests.logs.support import json_lines, read_all, read_one, write


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def state(history, **fields):
    return json.dumps({"global_step": history[-1]["step"], "log_history": history, **fields}, indent=2)


def history(steps, scale=1.0):
    return [{"loss": scale / step, "step": step} for step in steps]


def test_missing_nan_and_the_infinities_stay_apart(read):
    text = '{"step": 1, "a": NaN, "b": Infinity, "c": "-Infinity", "d": null, "e": "0.5", "f": 1e999}\n'
    assert read(text).rows == [(1, {"a": "nan", "b": math.inf, "c": -math.inf, "e": 0.5, "f": math.inf})]


def test_nested_objects_become_paths(read):
    run = read(
        lines({"iteration": 3, "train": {"loss": 0.5, "opt": {"lr": 0.1}}, "hist": [1, 2], "note": "x"})
    )
    assert run.rows == [(3, {"train/loss": 0.5, "train/opt/lr": 0.1})]


def test_verl_keeps_its_names(read):
    run = read(lines({"step": 1, "data": {"actor/pg_loss": 0.1, "training/global_step": 1, "kl": None}}))
    assert run.rows == [(1, {"actor/pg_loss": 0.1, "training/global_step": 1.0})]


def test_an_export_keeps_metrics_with_reserved_names(read):
    metrics = {"step": 7.0, "time": 1.7e9, "config/x": 1.0, "epoch": 2.0}
    run = read(lines({"step": 2**62 + 1, "time": 12.5, "metrics": metrics}))
    assert run.items == [(2**62 + 1, metrics, 12.5)]


def test_rllib_gives_its_config_and_times(read):
    result = {
        "training_iteration": 1,
        "timesteps_total": 4000,
        "timestamp": 1600000000,
        "pid": 7,
        "done": False,
    }
    run = read(lines({**result, "info": {"learner": {"kl": 0.1}}, "config": {"v_max": 10}}))
    assert run.items == [(4000, {"training_iteration": 1.0, "info/learner/kl": 0.1}, 1.6e9)]
    assert run.config == {"v_max": 10}


def test_llama_factory(read):
    run = read(lines({"current_steps": 5, "total_steps": 90, "loss": 0.5, "elapsed_time": "0:00:38"}))
    assert (run.rows, run.total_steps, run.notes) == ([(5, {"loss": 0.5})], 90, "")


def test_swift_does_not_repeat_its_history(read):
    rows = [{"loss": 2.0, "global_step/max_steps": "1/2"}, {"loss": 1.0, "global_step/max_steps": "2/2"}]
    run = read(lines(*rows, {"global_step": 2, "best_metric": 0.3, "log_history": history([1, 2])}))
    assert run.rows == [(1, {"loss": 2.0}), (2, {"loss": 1.0}), (2, {"best_metric": 0.3})]
    assert run.total_steps == 2


def test_a_first_line_of_settings_is_config(read):
    run = read(lines({"lr": 0.1, "model": "tiny", "steps": 100}) + json_lines([1, 2]))
    assert run.steps == [1, 2]
    assert run.config == {"lr": 0.1, "model": "tiny", "steps": 100}


def test_validation_is_kept_out_of_the_training_series(read):
    run = read(
        lines({"step": 1, "split": "train", "loss": 1}, {"step": 1, "split": "val", "loss": 2, "f1": 3})
    )
    assert run.rows == [(1, {"loss": 1.0}), (1, {"val/loss": 2.0, "f1": 3.0})]


def test_bad_lines_are_counted_and_named(read):
    run = read(
        json_lines([1, 2]) + "Killed\n" + '{"step": 3, "lo' + json_lines([4, 5]) + '{"step": 6, "loss": 0.'
    )
    assert run.steps == [1, 2, 4, 5]
    assert run.skipped == 3
    assert "line 3: 'Killed' is not valid JSON" in run.notes


def test_a_name_that_cannot_be_stored_costs_only_itself(read):
    run = read(lines({"step": 1, "loss": 1, "": 2, "x" * 600: 3, "\ud800": 4}))
    assert run.rows == [(1, {"loss": 1.0})]
    assert "cannot be a metric's name" in run.notes


def test_fractional_epochs_are_not_steps(read):
    run = read(lines(*({"epoch": epoch, "loss": 1} for epoch in (0.0, 0.5, 1.0))))
    assert run.steps == [0, 1, 2]
    assert "--step-key" in run.notes


def test_step_key_chooses_and_explains(read):
    text = lines({"step": 1, "tokens": 512, "loss": 0.5}, {"step": 2, "tokens": 1024, "loss": 0.25})
    assert read(text, step_key="tokens").rows[0] == (512, {"step": 1.0, "loss": 0.5})
    with pytest.raises(LogError, match="names no column of numbers; there are: 'step', 'tokens', 'loss'"):
        read(text, step_key="samples")
    with pytest.raises(LogError, match="holds fractions"):
        read(text, step_key="loss")


@pytest.mark.parametrize(
    "text",
    [
        state(history([1, 2])),
        json.dumps({"log_history": history([1, 2])}),
        json.dumps(history([1, 2])),
        json.dumps(history([1, 2]), indent=1),
        "[\n" + ",\n".join(map(json.dumps, history([1, 2]))) + "\n]",
        "\n".join(json.dumps(record, indent=2) for record in history([1, 2])),
        json.dumps({"step": [1, 2], "loss": [1, 0.5]}),
        json.dumps({"step": [1, 2], "loss": [1, 0.5]}, indent=2),
        "```json\n// saved by hand\n" + state(history([1, 2]))[:-2] + ",\n}\n```\n",
    ],
)
def test_whole_documents(read, text):
    assert read(text).rows == [(1, {"loss": 1.0}), (2, {"loss": 0.5})]


def test_a_cut_off_trainer_state_is_an_error(read):
    with pytest.raises(LogError, match=r"cut off \(line \d+"):
        read(state(history(range(1, 9)))[:-60])


def test_checkpoints_of_one_run_are_merged(tmp_path):
    for last, age in ((10, 10), (2, 30), (4, 5)):
        text = state(history(range(1, last + 1)), max_steps=20)
        write(tmp_path / "sft" / f"checkpoint-{last}" / "trainer_state.json", text, age)
    for run in read_one(tmp_path), read_one(*tmp_path.glob("*/*/*.json")):
        assert (run.name, run.steps, run.total_steps) == ("sft", list(range(1, 11)), 20)


def test_a_checkpoint_with_another_history_is_a_restart(tmp_path):
    write(tmp_path / "checkpoint-4/trainer_state.json", state(history([1, 2, 3, 4])), age=20)
    write(
        tmp_path / "checkpoint-3/trainer_state.json", state(history([1, 2]) + history([3], scale=9)), age=10
    )
    assert read_one(tmp_path).steps == [1, 2, 3, 4, "restart", 3]


def test_an_export_of_attempts_and_ranks(tmp_path):
    origins = [(1, 0), (1, 3), (2, 0), (2, 3)]
    text = lines(*({"step": 5, "attempt": a, "rank": r, "metrics": {"loss": r}} for a, r in origins))
    first, other = read_all(write(tmp_path / "job.jsonl", text))
    assert (first.name, first.rows) == ("job", [(5, {"loss": 0}), "restart", (5, {"loss": 0})])
    assert (other.name, other.rows) == ("job (rank 3)", [(5, {"loss": 3}), "restart", (5, {"loss": 3})])


def test_runs_can_be_listed_before_they_are_read(tmp_path):
    records = [{"run": name, "step": step, "loss": step} for step in (1, 2) for name in "ab"]
    logs = list(read_logs([write(tmp_path / "all.jsonl", lines(*records))]))
    assert [(log.name, [row.step for row in log.rows]) for log in logs] == [("a", [1, 2]), ("b", [1, 2])]
