"""No probe may wait for the GPU.

Without one, meta tensors show most of that: they have no values, so reading one on the host, or making a
shape depend on one, raises.
"""

import math
from contextlib import contextmanager

import pytest
import torch
from torch import nn

from stepwatch import probes

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

PROBES = {
    "k3": lambda x, model: {"k3": probes.k3(x, x / 2, x > 0).mean().detach()},
    "kl": lambda x, model: probes.kl(x, x / 2, x > 0),
    "clamp": lambda x, model: probes.log_prob_clamp(x, -1, 1, x != 0, step_dim=1),
    "q": lambda x, model: probes.q_values({"a": x, "b": x * 2}),
    "c51": lambda x, model: probes.c51(x.softmax(-1), x[0].sort().values, x[:, 0]),
    "rewards": lambda x, model: probes.reward_shaping(x, x.round()),
    "gradients": lambda x, model: probes.gradients(model),
    "inputs": lambda x, model: probes.inputs(x, x[0], x[1].abs()),
}
every_probe = pytest.mark.parametrize("probe", PROBES.values(), ids=PROBES)


def operands(device):
    torch.manual_seed(0)
    x, model = torch.randn(16, 4).to(device).requires_grad_(), nn.Linear(4, 2).to(device)
    model(x).sum().backward()
    return x, model


@contextmanager
def synchronisation_forbidden():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@every_probe
def test_a_probe_reads_no_value_and_returns_detached_scalars_on_the_device(probe):
    metrics = probe(*operands("meta"))
    assert {(value.device.type, value.dim(), value.requires_grad) for value in metrics.values()} == {
        ("meta", 0, False)
    }


@needs_cuda
@every_probe
def test_on_cuda_a_probe_does_not_synchronise_and_agrees_with_the_cpu(probe):
    on_gpu = operands("cuda")
    with synchronisation_forbidden():
        metrics = probe(*on_gpu)
    torch.testing.assert_close(metrics, probe(*operands("cpu")), check_device=False, rtol=1e-4, atol=1e-5)


@needs_cuda
@pytest.mark.parametrize("scaled", [False, True], ids=["plain", "scaled"])
def test_on_cuda_the_guard_skips_a_fused_step_without_synchronising(scaled):
    x, model = operands("cuda")
    before = model.weight.detach().clone()
    scaler = torch.amp.GradScaler("cuda", enabled=scaled)
    guard = probes.Guard(torch.optim.AdamW(model.parameters(), fused=True), scaler=scaler, max_norm=1.0)
    scaler.scale(model(x).sum() * math.nan).backward()
    with synchronisation_forbidden():
        report = guard.step()
    assert report["guard/skipped"] == 1
    assert torch.equal(model.weight, before)
