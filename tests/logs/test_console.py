import math

import pytest

from stepwatch.logs import LogError

BAR = "\r 10%|█         | 1/10 [00:01<00:09,  1.00it/s]"
RAY = "\x1b[36m(TaskRunner pid=41, ip=192.0.2.1)\x1b[0m "


def test_transformers_among_progress_bars(read):
    run = read(
        "Updated tokens: {'eos_token_id': 2, 'pad_token_id': 0}.\n"
        "{'model': 'tiny', 'loss': 'dpo', 'optimizer': 'adam', 'epoch': 3}\n"
        f"{BAR}\r   \r{{'loss': 1.5, 'grad_norm': tensor(2., device='cuda:0'), 'epoch': 0.5}}\n"
        f"{BAR}\x1b[A{{'eval_loss': 1.25, 'epoch': 0.5}}{BAR}\n"
        "[rank0]: {'loss': '0', 'grad_norm': 'nan', 'kl': inf, 'reward': None, 'epoch': '1'}\n"
        "{'loss': 0.1, 'grad_no\n"
        "{'train_runtime': 9.0, 'train_loss': 0.75, 'epoch': 1.0}"
    )
    assert run.rows == [
        (1, {"loss": 1.5, "grad_norm": 2, "epoch": 0.5}),
        (1, {"eval_loss": 1.25, "epoch": 0.5}),
        (2, {"loss": 0, "grad_norm": "nan", "kl": math.inf, "epoch": 1}),
        (2, {"train_runtime": 9, "train_loss": 0.75, "epoch": 1}),
    ]
    assert run.skipped == 1


def test_printed_dicts_with_their_own_steps(read):
    run = read("Train: {'loss': 1.0, 'global_step/max_steps': '5/50'}\n{'eval_loss': 2.0, 'epoch': 1}\n")
    assert (run.steps, run.total_steps) == ([5, 5], 50)
    assert read("[INFO] Global step 7: {'policy_loss': 0.5}\n").rows == [(7, {"policy_loss": 0.5})]


def test_another_dict_with_a_step_does_not_stop_the_count(read):
    assert read("{'loss': 1}\n{'step': 90, 'reward': 1}\n{'loss': 1}\n").steps == [1, 90, 2]


def test_a_megatron_fork_without_closing_bars(read):
    assert read("iteration 3 / 4 | lm loss: 1.5 | grad norm: 2\n").rows == [
        (3, {"lm loss": 1.5, "grad norm": 2})
    ]


def test_early_megatron(read):
    run = read(
        " iteration 100/ 900 | learning rate 1.5E-04 | lm loss 7.1E+00 |\n"
        " validation loss at iteration 100 | LM loss: 5.0E+00 | LM PPL: 1.5E+02 |\n"
    )
    assert run.rows == [
        (100, {"learning rate": 1.5e-4, "lm loss": 7.1}),
        (100, {"LM loss validation": 5, "LM validation ppl": 150}),
    ]


def test_trl_ppo_has_no_plain_loss(read):
    assert read("{'objective/kl': 1.0, 'loss/policy_avg': 0.1, 'epoch': 0.1}\n" * 2).steps == [1, 2]


def test_the_first_metric_may_come_late(read):
    assert read("loading shard 1, 2, 3 of many\n" * 5000 + "{'loss': 1.0}\n").steps == [1]


def test_verl_under_ray(read):
    run = read(
        f"{RAY}{{'actor_rollout_ref': {{'actor': {{'clip_ratio': 0.2}}}},\n"
        "\x1b[36m(Worker pid=7)\x1b[0m loading\n"
        f"{RAY} 'trainer': {{'total_epochs': 15}}}}\n"
        f"{RAY}\"Initial validation metrics: {{'val/acc': 0.5}}\"\n"
        f"{RAY}step:0 - val-core/gsm8k/reward/mean@1:np.float64(0.5)\n"
        f"{BAR}{RAY}step:1 - actor/lr(1e-4):0.010 - actor/grad_norm:nan - kl:-1e-05 [repeated 2x]\n"
    )
    assert run.rows == [
        (0, {"val-core/gsm8k/reward/mean@1": 0.5}),
        (1, {"actor/lr(1e-4)": 0.01, "actor/grad_norm": "nan", "kl": -1e-5}),
    ]
    assert run.config == {
        "actor_rollout_ref": {"actor": {"clip_ratio": 0.2}},
        "trainer": {"total_epochs": 15},
    }


def test_megatron(read):
    run = read(
        "------------------------ arguments ------------------------\n"
        "  clip_grad ....................................... 1.0\n"
        "  fp16 ............................................ True\n"
        "-------------------- end of arguments ---------------------\n"
        "[Rank 0] (after 1 iterations) memory (MB) | allocated: 8006.25 |\n"
        "3:  [2024-05-01 10:00:00] iteration        1/     200 | lm loss: 1.08E+01 | loss scale: 4.0 |\n"
        " iteration        2/     200 | loss scale: 2.0 | grad norm: nan | lm loss: 1.0\n"
        " validation loss at iteration 2 | lm loss value: 9.5E+00 | lm loss PPL: 1.3E+04 | \n"
        " validation loss at the end of training for test data | lm loss value: 9.0E+00 | \n"
    )
    assert run.rows == [
        (1, {"lm loss": 10.8, "loss scale": 4}),
        (2, {"loss scale": 2, "grad norm": "nan"}),
        (2, {"lm loss validation": 9.5, "lm loss validation ppl": 13000}),
        (2, {"lm loss test": 9}),
    ]
    assert (run.config, run.total_steps) == ({"clip_grad": 1.0, "fp16": True}, 200)
    assert run.items[0].time is not None
    assert "may be cut off" in run.notes


def box(*rows):
    return "\n".join(["-" * 30, *(f"| {name:18} | {value:6} |" for name, value in rows), "-" * 30, ""])


def test_boxed_tables_with_and_without_sections(read):
    sections = box(
        ("time/", ""), ("   total_timesteps", "64"), ("train/", ""), ("   loss", "1e+03"), ("z", "2")
    )
    assert read("Using cpu device\n" + sections).rows == [(64, {"train/loss": 1000, "z": 2})]
    assert read(box(("approxkl", "0.5"), ("total_timesteps", "128"))).rows == [(128, {"approxkl": 0.5})]


def test_other_boxes_are_not_metrics(read):
    with pytest.raises(LogError, match="found no metrics"):
        read("Summary follows\n" + box(("layers", "12"), ("heads", "8")))
