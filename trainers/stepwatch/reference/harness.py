"""What the trainers share: common settings, where their metrics go, and the step loop."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from torch import nn

import stepwatch

_CHECKPOINTS_PER_RUN = 10

Stateful = nn.Module | torch.optim.Optimizer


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


@runtime_checkable
class TakesSamples(Protocol):
    """A run that also takes samples, and histograms among its metrics. A metrics file does not."""

    def log_samples(self, name: str, rows: list[dict[str, Any]], /, step: int) -> None: ...


@contextmanager
def tracking(config: Settings, run: Tracker | None, project: str) -> Iterator[Tracker]:
    """Seed torch, and give the caller's run, or else a new one that is finished afterwards."""
    torch.manual_seed(config.seed)
    if run is not None:
        yield run
        return
    with stepwatch.init(project=project, config=asdict(config), total_steps=config.steps) as own:
        yield own


def training_steps(config: Settings, run: Tracker, model: nn.Module, *rest: Stateful) -> Iterator[int]:
    """Count from 1, or from a recovery's checkpoint. After each step, save or stop if due or asked to.

    `rest` is what else a checkpoint holds, such as the optimiser.
    """
    interval = max(1, config.steps // _CHECKPOINTS_PER_RUN)
    checkpoint = stepwatch.recovery().checkpoint
    done = _load(Path(checkpoint), config, model, rest) if checkpoint else 0
    for step in range(done + 1, config.steps + 1):
        yield step
        due = config.checkpoint_dir is not None and step % interval == 0
        if run.should_checkpoint or due:
            run.checkpoint(str(_save(config, model, rest, step)), step=step)
        if run.should_stop:
            return


def _save(config: Settings, model: nn.Module, rest: Sequence[Stateful], step: int) -> Path:
    """The weights get a file of their own. A recovery saves beside what came before it, never over it."""
    folder = Path(config.checkpoint_dir or tempfile.mkdtemp(prefix="stepwatch-checkpoint-"))
    folder.mkdir(parents=True, exist_ok=True)
    number = stepwatch.recovery().number
    path = folder / (f"recovery-{number}-step-{step}.pt" if number else f"step-{step}.pt")
    torch.save({"step": step, "rest": [part.state_dict() for part in rest]}, path.with_suffix(".state"))
    torch.save(model.state_dict(), path)
    return path


def _load(path: Path, config: Settings, model: nn.Module, rest: Sequence[Stateful]) -> int:
    """Returns the step after which it was saved."""
    model.load_state_dict(torch.load(path, config.device, weights_only=True))
    state = torch.load(path.with_suffix(".state"), config.device, weights_only=True)
    for part, saved in zip(rest, state["rest"], strict=True):
        part.load_state_dict(saved)
    return int(state["step"])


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
