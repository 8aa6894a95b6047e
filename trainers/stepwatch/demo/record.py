"""`python -m stepwatch.demo.record`: run the demo's scenarios for real, and keep what they log."""

import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import torch

from stepwatch import Histogram
from stepwatch.demo.recording import FOLDER, SECONDS, Recording, Step
from stepwatch.reference.scenarios import SCENARIOS

_DIGITS = 5  # more than a chart shows; all 17 would double the size of the files


class _Tape:
    """Stands in for the run."""

    should_stop = False
    should_checkpoint = False

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def log(self, metrics: Mapping[str, Any], /, step: int) -> None:
        for name, value in metrics.items():
            if isinstance(value, Histogram):
                self._at(step).tallies[name] = list(map(_rounded, value._tally))
            else:
                self._at(step).metrics[name] = _rounded(value)

    def log_samples(self, name: str, rows: list[dict[str, Any]], /, step: int) -> None:
        self._at(step).samples[name] = [
            {column: _rounded(cell) if isinstance(cell, float) else cell for column, cell in row.items()}
            for row in rows
        ]

    def annotate(self, text: str, /, step: int) -> None:
        self._at(step).annotations.append(text)

    def checkpoint(self, path: str, /, step: int) -> None:
        self._at(step).checkpoints.append(f"checkpoints/{Path(path).name}")

    def _at(self, step: int) -> Step:
        if not self.steps or self.steps[-1].number != step:
            self.steps.append(Step(step))
        return self.steps[-1]


def _rounded(value: Any) -> float:
    return float(f"{float(value):.{_DIGITS}g}")


def record(name: str, **overrides: Any) -> Recording:
    """Train a scenario, with these settings changed."""
    scenario, tape = SCENARIOS[name], _Tape()
    with tempfile.TemporaryDirectory() as folder:
        config = scenario.config(checkpoint_dir=folder, **overrides)
        scenario.train(config, tape)
    return Recording(name, {**asdict(config), "checkpoint_dir": "checkpoints"}, tape.steps)


@click.command()
@click.argument("names", metavar="[SCENARIO]...", nargs=-1, type=click.Choice(list(SECONDS)))
def main(names: tuple[str, ...]) -> None:
    """Make the demo's recordings again: those named, or all."""
    torch.set_num_threads(1)
    for name in names or SECONDS:
        path = record(name).save(FOLDER)
        click.echo(f"{path} ({path.stat().st_size / 1000:.0f} kB)")


if __name__ == "__main__":
    main()
