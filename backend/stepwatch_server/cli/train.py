"""`stepwatch train`: run a reference trainer."""

import os
import re
import tempfile
from dataclasses import asdict
from pathlib import Path

import click

import stepwatch
from stepwatch.client.relaunch import LIMIT_VARIABLE
from stepwatch.limits import RUN_ID_PATTERN
from stepwatch.reference.file_run import FileRun
from stepwatch.reference.scenarios import SCENARIOS
from stepwatch_server.cli.extras import require_extra


def _list_scenarios(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        width = max(map(len, SCENARIOS))
        for scenario in SCENARIOS.values():
            click.echo(f"{click.style(scenario.name.ljust(width), bold=True)}  {scenario.shows}")
        context.exit()


def _check_run_id(_: click.Context, __: click.Parameter, run_id: str | None) -> str | None:
    if run_id is not None and not re.fullmatch(RUN_ID_PATTERN, run_id):
        raise click.BadParameter(f"{run_id!r} does not match {RUN_ID_PATTERN}")
    return run_id


@click.command("train")
@click.argument("name", metavar="SCENARIO", type=click.Choice(list(SCENARIOS)))
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_scenarios,
    help="Show the scenarios and exit.",
)
@click.option("--run-id", callback=_check_run_id, help="The run's id.  [default: a new one]")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="Seeds everything."
)
@click.option("--device", default="cpu", show_default=True, help="A torch device, such as cuda or cuda:1.")
@click.option("--steps", type=click.IntRange(1), help="Steps to train for.  [default: the scenario's]")
@click.option(
    "--checkpoint-dir",
    type=click.Path(file_okay=False, writable=True),
    help="Save the weights here ten times in the run.",
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write the metrics to this JSON Lines file instead of a server.",
)
def command(
    name: str,
    run_id: str | None,
    seed: int,
    device: str,
    steps: int | None,
    checkpoint_dir: str | None,
    output: Path | None,
) -> None:
    """Run a small real trainer, healthy or with a known fault."""
    if output and run_id:
        raise click.UsageError("--run-id names a run on a server, so it cannot go with --output")
    require_extra("train")
    _prepare_torch(device)
    scenario = SCENARIOS[name]
    length = {"steps": steps} if steps else {}
    recovery = stepwatch.recovery()
    cure = scenario.cure if recovery.onset is not None else {}
    if checkpoint_dir is None and LIMIT_VARIABLE in os.environ:
        checkpoint_dir = _folder_for_recovery(recovery.checkpoint)
    config = scenario.config(seed=seed, device=device, checkpoint_dir=checkpoint_dir, **length, **cure)

    try:
        if output:
            with output.open("w", encoding="utf-8") as file:
                scenario.train(config, FileRun(file))
            click.echo(f"Wrote {click.format_filename(output)}")
            return
        with stepwatch.init(
            project=scenario.trainer,
            name=f"{name} seed {seed}",
            id=run_id,
            config=asdict(config),
            tags=["reference"],
            total_steps=config.steps,
        ) as run:
            if cure:
                changes = ", ".join(f"{setting} is now {value}" for setting, value in cure.items())
                run.annotate(f"Recovery {recovery.number}: {changes}", step=recovery.onset)
            scenario.train(config, run)
    except OSError as error:
        raise click.FileError(str(error.filename or output), error.strerror) from error


def _folder_for_recovery(resumed_from: str | None) -> str:
    return (
        str(Path(resumed_from).parent) if resumed_from else tempfile.mkdtemp(prefix="stepwatch-checkpoints-")
    )


def _prepare_torch(device: str) -> None:
    import torch

    torch.set_num_threads(1)  # these networks are so small that more threads only slow them down
    try:
        torch.zeros(1, device=device).item()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise click.BadParameter(f"torch cannot use {device!r}: {reason}", param_hint="--device") from error
