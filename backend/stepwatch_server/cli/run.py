"""`stepwatch run`."""

import math
import os
import signal
from pathlib import Path
from typing import Any

import click

from stepwatch.limits import MAX_GRACE_SECONDS, MAX_RECOVERIES

_GRACE_SECONDS = 30.0


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--id", help="The run's id. Each launch with the same one is a new attempt.")
@click.option("--name", help="The run's name.")
@click.option("--project", help="The run's project.")
@click.option("--group", help="Runs that belong together, such as the seeds of one setting.")
@click.option(
    "--watch",
    type=click.Path(path_type=Path),
    help="Read metrics from this log or folder, which need not exist yet, instead of from the output.",
)
@click.option(
    "--recover",
    metavar="N",
    type=click.IntRange(0, MAX_RECOVERIES),
    default=0,
    help="If the run breaks, crashes or hangs, launch it again from its last good checkpoint, up to N times.",
)
@click.option(
    "--recover-on",
    metavar="RULE",
    multiple=True,
    help="Also roll back for this rule's critical alerts. May be given several times.",
)
@click.option(
    "--grace",
    metavar="SECONDS",
    type=click.FloatRange(0, MAX_GRACE_SECONDS),
    help=f"How long a program has to stop for a roll-back before it is ended.  [default: {_GRACE_SECONDS:g}]",
)
@click.option("--url", envvar="STEPWATCH_URL", help="The server.")
@click.argument("program", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    program: tuple[str, ...], recover: int, recover_on: tuple[str, ...], grace: float | None, **options: Any
) -> None:
    """Run any program as a watched run.

    It gets a heartbeat, metrics from its output, and a page with its exit code and last lines if it fails.
    Input, output and signals pass unchanged, and it runs even if the server is down. Exits with its code.
    """
    if os.name != "posix":
        raise click.ClickException("stepwatch run needs Linux or macOS")
    if (recover_on or grace is not None) and not recover:
        raise click.UsageError("--recover-on and --grace need --recover")
    if grace is not None and math.isnan(grace):
        raise click.BadParameter("nan is not a number of seconds", param_hint="--grace")
    from stepwatch.wrapper.program import Program
    from stepwatch.wrapper.supervisor import Supervisor, WrapperOptions

    if recover:
        from stepwatch.wrapper import recovery

        policy = recovery.Policy(recover, _GRACE_SECONDS if grace is None else grace, recover_on)
        code = recovery.supervise(Program(program), WrapperOptions(**options), policy)
    else:
        code = Supervisor(Program(program), WrapperOptions(**options)).supervise()
    if code == -signal.SIGINT:  # a shell leaves its loop only if its child died of Ctrl-C
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    raise SystemExit(code if code >= 0 else 128 - code)
