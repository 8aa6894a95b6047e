"""A data-parallel job for torchrun, in which rank 1's data goes bad. It trains until it is asked to stop."""

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import stepwatch
from stepwatch import probes

FIRST_BAD_STEP = 30


def main(folder):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 1)))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    guard = probes.Guard(optimizer)

    with stepwatch.init(project="two-ranks") as run:
        for step in range(1, 10_000):
            batch = torch.randn(16, 4)
            if rank == 1 and step >= FIRST_BAD_STEP:
                batch = batch.log()
            loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            run.log({"loss": loss, **probes.gradients(model), **guard.step()}, step=step)
            if run.stop_together():
                break
            time.sleep(0.02)  # stands for a real model's work

    weights = nn.utils.parameters_to_vector(model.parameters()).tolist()
    Path(folder, f"{rank}.json").write_text(json.dumps({"run": run.id, "step": step, "weights": weights}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
