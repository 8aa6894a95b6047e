import math

import pytest
import torch
from torch import nn

from stepwatch import probes


def model_with_gradients(dtype=torch.float32):
    torch.manual_seed(0)
    model = nn.ModuleDict({"trunk": nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), "head": nn.Linear(8, 2)})
    for parameter in model.to(dtype).parameters():
        parameter.grad = (torch.randn(parameter.shape) * 10_000).to(dtype)  # the norm is past fp16's range
    return model


def exact_norm(module):
    return math.sqrt(sum(parameter.grad.double().square().sum() for parameter in module.parameters()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_norms_match_float64(dtype):
    model = model_with_gradients(dtype)
    assert {name: value.item() for name, value in probes.gradients(model).items()} == pytest.approx(
        {
            "grad_norm": exact_norm(model),
            "grad/trunk/norm": exact_norm(model.trunk),
            "grad/head/norm": exact_norm(model.head),
            "grad/missing_params": 0,
            "grad/zero_params": 0,
            "grad/nonfinite_params": 0,
        },
        rel=1e-5,
    )


@pytest.mark.parametrize(("depth", "modules"), [(0, []), (2, ["trunk.0", "trunk.1", "head"])])
def test_depth_chooses_the_modules(depth, modules):
    names = [name for name in probes.gradients(model_with_gradients(), depth=depth) if name.endswith("/norm")]
    assert names == [f"grad/{module}/norm" for module in modules]


def test_faulty_parameters_are_counted_and_named_and_frozen_ones_are_not():
    model = model_with_gradients()
    model.head.weight.grad = None
    model.head.bias.requires_grad_(False).grad = None
    model.trunk[0].weight.grad.zero_()
    model.trunk[0].bias.grad.fill_(1e-30)  # its square is 0 in float32
    model.trunk[1].weight.grad[3, 3] = math.nan
    model.trunk[1].bias.grad[0] = -math.inf

    faults = probes.gradient_faults(model)
    assert faults == (["head.weight"], ["trunk.0.weight"], ["trunk.1.weight", "trunk.1.bias"])
    metrics = probes.gradients(model)
    assert [metrics[f"grad/{kind}_params"].item() for kind in faults._fields] == [1, 1, 2]
    assert metrics["grad_norm"].isnan()


def test_before_any_backward_pass_every_gradient_is_missing():
    model = nn.Linear(2, 2)
    assert probes.gradients(model)["grad/missing_params"] == 2
    assert probes.gradient_faults(model).missing == ["weight", "bias"]


def test_sparse_gradients_count_like_dense_ones():
    model = nn.Embedding(10, 4, sparse=True)
    model(torch.tensor([1, 1, 2])).sum().backward()
    assert probes.gradients(model)["grad_norm"].item() == pytest.approx(math.sqrt(4 * 2**2 + 4))


def test_a_compiled_model_keeps_its_modules_names():
    model = model_with_gradients()
    assert probes.gradients(torch.compile(model, backend="eager")).keys() == probes.gradients(model).keys()


def test_gradients_of_mixed_dtypes_keep_their_places():
    dtypes = [torch.float16, torch.float32, torch.complex64, torch.float16]
    model = nn.ParameterList(torch.zeros(1, dtype=dtype) for dtype in dtypes)
    for index, parameter in enumerate(model):
        parameter.grad = torch.full_like(parameter, index)
    metrics = probes.gradients(model)
    assert [metrics[f"grad/{index}/norm"].item() for index in range(4)] == [0, 1, 2, 3]
