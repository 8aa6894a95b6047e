import json
import math

import msgspec
import pandas as pd
import pytest

NAN = math.nan


def strict(records):
    """By a real library that writes NaN as null."""
    return msgspec.json.Encoder().encode_lines(records)


def exported(records, **options):
    return pd.DataFrame(records).to_json(orient="records", **options)


def nan_steps(run):
    found = {}
    for step, metrics in run.rows:
        for name in (name for name, value in metrics.items() if value == "nan"):
            found.setdefault(name, []).append(step)
    return found


def training(step, broken_from=math.inf):
    value = NAN if step >= broken_from else 1 / step
    return {"step": step, "loss": value, "grad_norm": value, "kl": value, "lr": 0.1}


def with_evaluations(rows):
    for row in rows:
        yield row
        if row["step"] % 7 == 0:
            yield {"step": row["step"], "eval_loss": 0.5}


@pytest.mark.parametrize("dump", [strict, exported, lambda records: exported(records, lines=True)])
def test_a_loss_that_turns_null_is_nan(read, dump):
    run = read(dump(list(with_evaluations(training(step, 48) for step in range(1, 51)))))
    assert nan_steps(run) == {name: [48, 49, 50] for name in ("loss", "grad_norm", "kl")}
    assert "read null under 'loss' as NaN" in run.notes


def test_a_log_of_the_loss_alone(read):
    run = read(strict([{"step": step, "loss": 1.0 if step < 8 else NAN} for step in range(10)]))
    assert nan_steps(run) == {"loss": [8, 9]}


def test_verl_needs_no_steady_start(read):
    rows = [
        {"actor/pg_loss": NAN, "actor/ppo_kl": 0.1, "never": None, "val-core/acc": 0.5},
        {"actor/pg_loss": NAN, "actor/ppo_kl": NAN, "never": None, "val-core/acc": None},
    ]
    run = read(strict([{"step": step, "data": data} for step, data in enumerate(rows, 1)]))
    assert nan_steps(run) == {"actor/pg_loss": [1, 2], "actor/ppo_kl": [2]}


STEPS = range(1, 61)
MISSING = {
    "evaluation rows": list(with_evaluations(map(training, STEPS))),
    "a closing summary": [*map(training, STEPS), {"step": 60, "train_runtime": 9.0, "train_loss": 0.1}],
    "a column logged less often": [{"step": s, "lr": 0.1, "loss": 1 if s % 9 == 1 else None} for s in STEPS],
    "evaluations that thin out": [{"step": s, "loss": 1, "val_loss": 1 if s < 9 else None} for s in STEPS],
    "no updates yet": [{"step": s, "reward": 1, "loss": None if s < 30 else 1} for s in STEPS],
    "TRL's rewards": [{"step": s, "loss": 1, "rewards/f/mean": 1 if s < 30 else None} for s in STEPS],
    "another phase": [{"step": s, "bc_loss": 1} if s < 30 else {"step": s, "q": 1} for s in STEPS],
    "a test phase": [
        {"step": s, "mode": "train" if s < 50 else "test", "reward": 1, "loss": 1 if s < 50 else None}
        for s in STEPS
    ],
}


@pytest.mark.parametrize("case", MISSING)
def test_null_that_means_missing_stays_missing(read, case):
    run = read(exported(MISSING[case], lines=True))
    assert (nan_steps(run), run.notes) == ({}, "")


def test_the_trainer_spells_nan_itself(read):
    history = [{"step": s, "loss": 1.0, "grad_norm": 1.0 if s < 9 else None} for s in STEPS]
    assert nan_steps(read(json.dumps({"log_history": history}, indent=2))) == {}
