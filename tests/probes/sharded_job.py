"""A job for torchrun whose ranks hold different gradients, as shards and pipeline stages do."""

import json
import math
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard

from stepwatch import probes


def guarded_steps(model, spoil):
    """Three steps under a loss scaler. In the second, `spoil` gets at rank 1's gradients."""
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler("cpu", init_scale=8)
    guard = probes.Guard(optimizer, scaler=scaler, max_norm=1.0)
    reports = []
    for step in range(3):
        optimizer.zero_grad()
        scaler.scale(model(torch.ones(1, 3)).sum()).backward()
        if step == 1 and dist.get_rank() == 1:
            spoil(model.weight.grad)
        scaler.unscale_(optimizer)
        reports.append(
            {name: value.item() for name, value in (probes.gradients(model) | guard.step()).items()}
        )
    return {name: [report[name] for report in reports] for name in reports[0]}


def clipped_under_fsdp1(strategy, use_orig_params):
    """The norm that the guard reports, how far the whole model moves, and whether it needs to be given it."""
    layers = nn.ModuleList([nn.Linear(3, 4), nn.Linear(3, 3, bias=False)])
    layers.forward = lambda x: sum(layer(x).sum() for layer in layers)  # 16 + 9 gradients, all ones
    nn.utils.vector_to_parameters(torch.zeros(25), layers.parameters())
    options = {"sharding_strategy": strategy, "use_orig_params": use_orig_params}
    model = FullyShardedDataParallel(
        layers, device_id=torch.device("cpu"), ignored_modules=[layers[1]], **options
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    try:
        guard, is_refused = probes.Guard(optimizer, max_norm=1.0), False
    except ValueError:
        guard, is_refused = probes.Guard(optimizer, max_norm=1.0, model=model), True
    model(torch.ones(3)).backward()
    norm = guard.step()["grad_norm"].item()
    with FullyShardedDataParallel.summon_full_params(model):
        moved = nn.utils.parameters_to_vector(model.parameters()).norm().item()
    return [norm, moved, is_refused]


if __name__ == "__main__":
    dist.init_process_group("gloo")
    sharded = fully_shard(nn.Linear(3, 4), mesh=init_device_mesh("cpu", (2,)))
    results = {
        "stage": guarded_steps(nn.Linear(3, 4), lambda grad: grad.fill_(math.nan)),
        "fsdp": guarded_steps(sharded, lambda grad: grad.to_local().fill_(math.nan)),
        "fsdp1": [
            clipped_under_fsdp1(strategy, use_orig_params)
            for strategy in (ShardingStrategy.FULL_SHARD, ShardingStrategy.NO_SHARD)
            for use_orig_params in (False, True)
        ],
    }
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.destroy_process_group()
