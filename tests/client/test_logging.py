import argparse
import copy
import dataclasses
import decimal
import enum
import math
import pickle
import socket
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import stepwatch
from stepwatch import limits
from tests.support.client import attempts, events, points, run_script
from tests.support.programs import require_program
from tests.support.server import new_id
from tests.support.waiting import wait_for


def last_row(run):
    row = stepwatch.Reader().history(run.id)[-1]
    return {name: value for name, value in row.items() if name not in ("step", "time")}


def test_a_run_arrives_whole_and_leaves_no_spool(live, init, spool_root, capsys, warnings):
    with init(project="p", name="λ 0.7", config={"beta": 0.04}, tags=["a", "a", "b"], total_steps=50) as run:
        for step in range(50):
            run.log({"kl": step / 7}, step=step)

    stored = live.get(f"/runs/{run.id}")
    assert (stored["name"], stored["project"], stored["config"]) == ("λ 0.7", "p", {"beta": 0.04})
    assert (stored["tags"], stored["total_steps"], stored["status"]) == (["a", "b"], 50, "finished")
    assert (stored["source"], stored["host"]) == ("client", socket.gethostname())
    assert points(live, run.id, "kl") == [(step, step / 7) for step in range(50)]
    assert f"{live.url}/runs/{run.id}" in capsys.readouterr().err
    assert list(spool_root.iterdir()) == []
    assert warnings() == []


def test_points_arrive_while_the_run_goes_on(live, init):
    run = init()
    run.log({"loss": 1.0})
    assert wait_for(lambda: points(live, run.id, "loss")) == [(0, 1.0)]
    assert live.get(f"/runs/{run.id}")["status"] == "running"


def test_a_missing_step_is_the_last_plus_one_and_odd_steps_lose_nothing(live, init, warnings):
    with init() as run:
        for step in (None, None, 10, None, np.int64(20), 30.0, torch.tensor(40), "soon", 2**63, math.nan):
            run.log({"x": 1}, step=step)
    assert [step for step, _ in points(live, run.id, "x")] == [0, 1, 10, 11, 20, 30, 40, 41, 42, 43]
    assert len(warnings("step must be an integer")) == 1


def test_a_fractional_step_is_rounded_down_with_one_warning(live, init, warnings):
    with init() as run:
        for step in (6000, 7000.5, np.float32(8000.25), torch.tensor(9000.75), torch.tensor(9500.0)):
            run.log({"x": 1}, step=step)
    assert [step for step, _ in points(live, run.id, "x")] == [6000, 7000, 8000, 9000, 9500]
    assert len(warnings()) == len(warnings("7000.5")) == 1


def test_a_step_among_the_metrics_is_pointed_out_once(live, init, warnings):
    with init() as run:
        run.log({"loss": 1, "step": 10}, step=10)
        assert not warnings()
        run.log({"loss": 1, "step": 20})
        run.log({"loss": 1, "step": 30})
    assert len(warnings()) == len(warnings("log(metrics, step=")) == 1


def test_every_kind_of_number_is_taken(live, init, warnings):
    logged = {
        "int": 3,
        "bool": True,
        "huge": -(10**400),
        "decimal": decimal.Decimal("0.25"),
        "numpy": {"f32": np.float32(0.5), "i8": np.int8(-2), "bool": np.True_, "array": np.array([[1.5]])},
        "torch": {"grad": torch.ones((), requires_grad=True) * 2, "bf16": torch.tensor([4.0]).bfloat16()},
        7: 7,
        "absent": None,
    }
    with init() as run:
        run.log(logged)
    assert last_row(run) == {
        "int": 3,
        "bool": 1,
        "huge": -math.inf,
        "decimal": 0.25,
        "7": 7,
        "torch/grad": 2,
        "torch/bf16": 4,
        "numpy/f32": 0.5,
        "numpy/i8": -2,
        "numpy/bool": 1,
        "numpy/array": 1.5,
    }
    assert warnings() == []


def test_non_finite_values_stay_distinct(live, init):
    with init() as run:
        for value in (math.inf, -math.inf, math.nan, 1e308, 5e-324, 10**400):
            run.log({"x": value})
    expected = ["Infinity", "-Infinity", "NaN", 1e308, 5e-324, "Infinity"]
    assert [value for _, value in points(live, run.id, "x")] == expected


def test_log_takes_a_snapshot(live, init):
    metrics = {"plain": 1.0, "array": np.zeros(()), "tensor": torch.zeros(())}
    with init() as run:
        run.log(metrics)
        metrics["plain"] = 2.0
        metrics["array"] += 5
        metrics["tensor"] += 5
    assert last_row(run) == {"plain": 1, "array": 0, "tensor": 0}


class Explosive:
    def __float__(self):
        raise RuntimeError("boom")


@pytest.mark.parametrize(
    "odd",
    ["0.5", [1.0], 1j, np.complex64(1j), np.zeros(3), torch.zeros(2, 2), np.str_("1"), Explosive()],
    ids=lambda odd: type(odd).__name__,
)
def test_an_odd_value_warns_once_and_costs_only_itself(live, init, warnings, odd):
    with init() as run:
        for step in range(3):
            run.log({"odd": odd, "loss": step})
    assert len(points(live, run.id, "loss")) == 3
    assert points(live, run.id, "odd") == []
    assert len(warnings()) == len(warnings("'odd' is not logged")) == 1


def test_misuse_never_raises(live, init, warnings):
    circular = {"x": 1.0}
    circular["self"] = circular
    with init(config=42, total_steps="many", tags=7, roles={"x": "no such role"}, name="kept") as run:
        run.log(None)
        run.log([("x", 1.0)])
        run.log(circular)
        run.log({f"text{index}": "a" for index in range(500)})
        run.checkpoint(None)
    run.log({"x": 2.0})
    run.finish("done")

    assert live.get(f"/runs/{run.id}")["name"] == "kept"
    assert points(live, run.id, "x") == [(0, 1.0)]
    assert warnings("takes a dict of metrics")
    assert warnings("has finished")
    assert len(warnings()) < 20


def test_names_are_stored_as_sent_and_a_bad_one_costs_no_batch(live, init, warnings):
    fine = ["mean@1", "timing(s)/gen", "lm loss", "a//b", "x(%)", "<b>", "損失"]
    with init() as run:
        run.log(dict.fromkeys([*fine, "", "nul\0", "half\ud800", "y" * 600 + "1", "y" * 600 + "2"], 1.0))
    names = set(last_row(run))
    assert names >= {*fine, "nul\ufffd", "half\ufffd"}
    assert [len(name) for name in names if name.startswith("yyy")] == [limits.MAX_NAME_LENGTH] * 2
    assert not warnings("refused")


def test_metrics_past_the_limit_are_left_out_and_known_ones_go_on(live, init, warnings, monkeypatch):
    monkeypatch.setattr(limits, "MAX_METRICS_PER_RUN", 2)
    with init() as run:
        run.log({"a": 1, "b": 1})
        run.log({"c": 2, "a": 2, "d": 2})
    assert last_row(run) == {"a": 2}
    assert len(warnings("at most 2 metrics")) == 1


def test_threads_may_log_at_once(live, init):
    with init() as run:

        def work(name):
            for step in range(2000):
                run.log({name: step}, step)

        threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for name in "abcd":
        assert points(live, run.id, name) == [(step, step) for step in range(2000)]


def test_an_invalid_id_becomes_the_same_valid_one_each_time(live, init, warnings):
    first, second = init(id="exp 42/ü"), init(id="exp 42/ü")
    assert first.id == second.id != init(id="exp 42/ö").id
    assert first.id.startswith("exp-42-")
    assert warnings("a run id must match")


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass
class Optimiser:
    lr: float = np.float32(0.5)
    kind: type = torch.optim.Adam


def test_config_objects_become_plain_json(live, init):
    config = argparse.Namespace(
        optimiser=Optimiser(), mode=Mode.FAST, out=Path("/x"), bounds=(-math.inf, 2), dtype=torch.bfloat16
    )
    config.weights, config.seed, config.layers = np.arange(2), 2**70, {3, 1}
    with init(config=config) as run:
        run.update_config({"mode": "slow", "v_max": torch.tensor(3.0)})
    assert live.get(f"/runs/{run.id}")["config"] == {
        "optimiser": {"lr": 0.5, "kind": "torch.optim.adam.Adam"},
        "mode": "slow",
        "out": "/x",
        "bounds": ["-Infinity", 2],
        "dtype": "torch.bfloat16",
        "weights": [0, 1],
        "seed": str(2**70),
        "layers": [1, 3],
        "v_max": 3.0,
    }


def test_a_missing_omegaconf_value_costs_only_itself(live, init):
    from omegaconf import OmegaConf

    given = {"seed": "???", "actor": {"lr": 0.1, "path": "???", "sizes": [1, "???", "${actor.lr}"]}}
    with init(config=OmegaConf.create(given)) as run:
        pass
    missing = "[unreadable: MissingMandatoryValue]"
    assert live.get(f"/runs/{run.id}")["config"] == {
        "seed": missing,
        "actor": {"lr": 0.1, "path": missing, "sizes": [1, missing, 0.1]},
    }


def test_an_oversized_or_bottomless_config_keeps_what_fits(live, init, warnings):
    deep = {}
    for _ in range(200):
        deep = {"inner": deep}
    circular = []
    circular += [circular, circular]
    with init(config={"lr": 0.1, "deep": deep, "circular": circular, "texts": ["é" * 1000] * 1500}) as run:
        pass
    assert set(live.get(f"/runs/{run.id}")["config"]) == {"lr", "deep", "circular"}
    assert warnings() == warnings("'texts' is left out") != []


def test_annotations_checkpoints_and_roles(live, init):
    with init(roles={"mine": "reference_kl"}) as run:
        run.log({"mine": 0.1}, step=7)
        run.annotate("warm-up over")
        run.annotate("x" * 50_000, step=3)
        run.checkpoint(Path("/ckpt/7"))
    notes = events(live, run.id, "annotation")
    assert [(note["step"], note["text"][:12]) for note in notes] == [(7, "warm-up over"), (3, "x" * 12)]
    assert [(saved["step"], saved["text"]) for saved in events(live, run.id, "checkpoint")] == [
        (7, "/ckpt/7")
    ]
    assert live.get(f"/runs/{run.id}")["role_overrides"] == {"mine": "reference_kl"}


def test_opening_an_id_again_is_a_new_attempt(live, init):
    run_id = new_id()
    with pytest.raises(MemoryError), init(id=run_id, name="first") as run:  # noqa: PT012
        for step in range(10):
            run.log({"loss": 1.0}, step)
        raise MemoryError
    with init(id=run_id) as run:
        wait_for(lambda: live.get(f"/runs/{run_id}")["status"] == "running")
        run.log({"loss": 2.0}, step=5)

    assert points(live, run_id, "loss") == [*((step, 1.0) for step in range(5)), (5, 2.0)]
    assert len(points(live, run_id, "loss", attempt=1)) == 10
    stored = live.get(f"/runs/{run_id}")
    assert (stored["name"], stored["status"]) == ("first", "finished")


def test_attaching_adds_points_without_an_attempt_or_a_change_of_status(live, init):
    run = init()
    run.log({"loss": 1.0, "eval": 0.9}, step=4000)
    run.finish("stopped", "enough")
    with init(id=run.id, attach=True) as again:
        again.log({"eval": 0.5}, step=1000)

    assert points(live, run.id, "eval") == [(1000, 0.5), (4000, 0.9)]
    assert len(attempts(live, run.id)) == 1
    stored = live.get(f"/runs/{run.id}")
    assert (stored["status"], stored["status_reason"]) == ("stopped", "enough")
    with pytest.raises(ValueError, match="needs the id"):
        init(attach=True)


def test_a_copy_adds_points_and_holds_no_token(live, init):
    run = init(token="very-secret-token")
    assert b"very-secret-token" not in pickle.dumps(run)
    with copy.deepcopy(run) as twin:
        twin.log({"x": 1.0}, step=3)
    assert points(live, run.id, "x") == [(3, 1.0)]
    assert live.get(f"/runs/{run.id}")["status"] == "running"


def test_the_commit_and_the_command_are_recorded(live, tmp_path):
    git = [require_program("git"), "-C", tmp_path, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "--no-gpg-sign", "-m", "x"], check=True)
    run_id, _ = run_script(tmp_path, "import stepwatch; print(stepwatch.init().id, end='')", "--lr", "3e-4")
    environment = live.get(f"/runs/{run_id}")["environment"]
    assert (
        environment["git_commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    )
    assert environment["command"].endswith("trainer.py --lr 3e-4")
    assert environment["rank"] == 0


def test_importing_loads_nothing_and_logging_loads_nothing_heavy(live, tmp_path):
    source = """
        import sys, stepwatch
        print([name for name in sys.modules if name.startswith(("stepwatch.", "msgspec", "http"))])
        with stepwatch.init() as run:
            run.log({"x": 1.0})
        print([name for name in ("torch", "numpy", "rich", "stepwatch_server") if name in sys.modules])
    """
    assert run_script(tmp_path, source)[0].split() == ["[]", "[]"]
