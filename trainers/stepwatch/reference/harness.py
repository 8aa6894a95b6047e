"""What the trainers share: common settings, where their metrics go, and the step loop."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn

import stepwatch

_CHECKPOINTS_PER_RUN = 10


@dataclass(frozen=True, kw_only=True)
class Settings:
    steps: int  # each logs one row
    seed: int = 0
    device: str = "cpu"
    checkpoint_dir: str | None = None  # without one, weights are saved only on request, to a temporary folder


class Tracker(Protocol):
    """The part of `stepwatch.Run` that the trainers use."""

    @property
    def should_stop(self) -> bool: ...

    @property
    def should_checkpoint(self) -> bool: ...

    def log(self, metrics: Mapping[str, Any], /, step: int) -> None: ...

    def annotate(self, text: str, /, step: int) -> None: ...

    def checkpoint(self, path: str, /, step: int) -> None: ...


@contextmanager
def tracking(config: Settings, run: Tracker | None, project: str) -> Iterator[Tracker]:
    """Seed torch, and give the caller's run, or else a new one that is finished afterwards."""
    torch.manual_seed(config.seed)
    if run is not None:
        yield run
        return
    with stepwatch.init(project=project, config=asdict(config), total_steps=config.steps) as own:
        yield own


def training_steps(config: Settings, run: Tracker, model: nn.Module) -> Iterator[int]:
    """Count from 1. After each step, save the model if that is due or asked for, and stop if asked to."""
    interval = max(1, config.steps // _CHECKPOINTS_PER_RUN)
    for step in range(1, config.steps + 1):
        yield step
        due = config.checkpoint_dir is not None and step % interval == 0
        if run.should_checkpoint or due:
            _save(config, run, model, step)
        if run.should_stop:
            return


def _save(config: Settings, run: Tracker, model: nn.Module, step: int) -> None:
    folder = Path(config.checkpoint_dir or tempfile.mkdtemp(prefix="stepwatch-checkpoint-"))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"step-{step}.pt"
    torch.save(model.state_dict(), path)
    run.checkpoint(str(path), step=step)


def mlp(inputs: int, hidden: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        activation(),
        nn.Linear(hidden, hidden),
        activation(),
        nn.Linear(hidden, outputs),
    )


def backward(loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
    """Leave the loss's gradients, and no others, on the optimiser's parameters."""
    optimizer.zero_grad()
    torch.autograd.backward(loss)


@torch.no_grad()
def follow(target: nn.Module, model: nn.Module, rate: float) -> None:
    """Move a target network's weights part of the way to the model's."""
    for slow, fast in zip(target.parameters(), model.parameters(), strict=True):
        slow.lerp_(fast, rate)
