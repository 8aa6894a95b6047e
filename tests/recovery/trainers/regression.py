"""A data-parallel regression whose learning rate blows it up from step 25, until it has been rolled back."""

import itertools
from pathlib import Path

import torch
from torch import distributed

import stepwatch

distributed.init_process_group("gloo")
rank, launch = distributed.get_rank(), stepwatch.recovery()
torch.manual_seed(rank)
model = torch.nn.Linear(4, 1)
saved = torch.load(launch.checkpoint) if launch.checkpoint else {"step": 0, "weights": model.state_dict()}
model.load_state_dict(saved["weights"])
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 0.05)
Path(f"resumed-{launch.number}-{rank}").write_text(str(launch.checkpoint))

with stepwatch.init(gpu_metrics=False) as run:
    for step in range(saved["step"] + 1, 121) if launch.number else itertools.count(1):
        if step == 25 and not launch.number:
            optimizer.param_groups[0]["lr"] = 1e30
        inputs = torch.randn(32, 4)
        loss = (parallel(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log({"loss": loss.detach()}, step=step)
        if step % 10 == 0 and step <= 120 and rank == 0:
            torch.save({"step": step, "weights": model.state_dict()}, path := f"{launch.number}-{step}.pt")
            run.checkpoint(path)
            if step == 20:
                run.last_good_checkpoint()  # sends it now: at this pace, rank 1's NaN could arrive first
        if run.stop_together():
            break
distributed.destroy_process_group()
