import copy
import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from stepwatch import probes

OPTIMIZERS = {
    "adam": partial(torch.optim.Adam, lr=0.1),
    "fused adamw": partial(torch.optim.AdamW, lr=0.1, fused=True),
    "sgd": partial(torch.optim.SGD, lr=0.1, momentum=0.9),
    "fused sgd": partial(torch.optim.SGD, lr=0.1, momentum=0.9, fused=True),
}


def loss_of(model):
    return (model(torch.ones(3)) - 5).square().sum()


@pytest.mark.parametrize("scaled", [False, True], ids=["plain", "scaled"])
@pytest.mark.parametrize("make_optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_training_goes_as_if_the_bad_batches_had_never_come(make_optimizer, scaled):
    torch.manual_seed(0)
    guarded = nn.Linear(3, 2)
    clean = copy.deepcopy(guarded)
    optimizer, clean_optimizer = make_optimizer(guarded.parameters()), make_optimizer(clean.parameters())
    scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled=scaled)
    guard = probes.Guard(optimizer, scaler=scaler, max_norm=1.0)

    reports = []
    for factor in math.nan, 1, math.inf, 1, 1:
        optimizer.zero_grad()
        scaler.scale(loss_of(guarded) * factor).backward()
        reports.append(guard.step())
        if factor == 1:
            clean_optimizer.zero_grad()
            loss_of(clean).backward()
            norm = nn.utils.clip_grad_norm_(clean.parameters(), 1.0)
            clean_optimizer.step()
            torch.testing.assert_close(reports[-1]["grad_norm"], norm)
        torch.testing.assert_close(guarded.state_dict(), clean.state_dict())

    assert [report["guard/skipped"].item() for report in reports] == [1, 0, 1, 0, 0]
    assert [report["guard/skipped_total"].item() for report in reports] == [1, 1, 2, 2, 2]
    if scaled:
        assert [report["loss_scale"].item() for report in reports] == [1024, 512, 512, 256, 256]
    else:
        assert "loss_scale" not in reports[0]


def test_gradients_may_be_unscaled_and_probed_first():
    model = nn.Linear(3, 2)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu")
    scaler.scale(loss_of(model)).backward()
    scaler.unscale_(optimizer)
    probed = probes.gradients(model)["grad_norm"]
    assert probes.Guard(optimizer, scaler=scaler).step()["grad_norm"] == probed


def test_optimisers_that_share_a_scaler_are_skipped_separately():
    models = nn.Linear(3, 2), nn.Linear(3, 2)
    before = [model.weight.detach().clone() for model in models]
    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    first, last = (probes.Guard(torch.optim.SGD(model.parameters(), 0.1), scaler=scaler) for model in models)

    scaler.scale(loss_of(models[0]) * math.inf + loss_of(models[1])).backward()
    first.step(update_scaler=False)
    last.step()

    assert [torch.equal(model.weight, old) for model, old in zip(models, before, strict=True)] == [
        True,
        False,
    ]
    assert scaler.get_scale() == 4


def test_after_a_skipped_step_only_the_faulty_gradient_is_named():
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2))
    loss_of(model).backward()
    model[1].bias.grad[0] = math.nan
    assert probes.Guard(torch.optim.Adam(model.parameters()), max_norm=1.0).step()["guard/skipped"]
    assert probes.gradient_faults(model) == ([], [], ["1.bias"])


def test_the_number_of_operations_does_not_grow_with_the_parameters():
    class Counting(TorchDispatchMode):
        operations = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.operations += 1
            return function(*args, **kwargs or {})

    def operations(layers):
        model = nn.Sequential(*(nn.Linear(3, 3) for _ in range(layers)))
        guard = probes.Guard(torch.optim.AdamW(model.parameters(), fused=True), max_norm=1.0)
        loss_of(model).backward()
        guard.step()  # the optimiser makes its state
        with Counting() as counting:
            guard.step()
        return counting.operations

    assert operations(2) == operations(20)


def test_gradients_of_every_kind_are_clipped_together():
    table, dense, half = nn.Embedding(4, 2, sparse=True), nn.Linear(2, 1), nn.Linear(2, 1).bfloat16()
    model = nn.ModuleList([table, dense, half])
    (table(torch.tensor([1, 1])).sum() + dense(torch.ones(2)) + half(torch.ones(2).bfloat16())).backward()
    report = probes.Guard(torch.optim.SGD(model.parameters(), 0.1), max_norm=1.0).step()
    assert report["grad_norm"] == pytest.approx(math.sqrt(2 * 4 + 3 + 3))
    assert probes.gradients(model)["grad_norm"] == pytest.approx(1, abs=0.01)


def test_a_step_without_gradients_changes_nothing():
    model = nn.Linear(3, 2)
    report = probes.Guard(torch.optim.Adam(model.parameters()), max_norm=1.0).step()
    assert (report["grad_norm"], report["guard/skipped"]) == (0, 0)


@pytest.mark.parametrize("max_norm", [0, -1, math.inf, math.nan])
def test_a_useless_norm_limit_is_refused(max_norm):
    with pytest.raises(ValueError, match="max_norm"):
        probes.Guard(torch.optim.SGD(nn.Linear(1, 1).parameters()), max_norm=max_norm)
