"""A job for torchrun whose ranks hold different gradients, as shards and pipeline stages do."""

import json
import math
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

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


if __name__ == "__main__":
    dist.init_process_group("gloo")
    sharded = fully_shard(nn.Linear(3, 4), mesh=init_device_mesh("cpu", (2,)))
    results = {
        "stage": guarded_steps(nn.Linear(3, 4), lambda grad: grad.fill_(math.nan)),
        "fsdp": guarded_steps(sharded, lambda grad: grad.to_local().fill_(math.nan)),
    }
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.destroy_process_group()
