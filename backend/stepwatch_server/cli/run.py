"""`stepwatch run`."""

import os
import signal
from pathlib import Path
from typing import Any

import click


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
@click.option("--url", envvar="STEPWATCH_URL", help="The server.")
@click.argument("program", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(program: tuple[str, ...], **options: Any) -> None:
    """Run any program as a watched run.

    It gets a heartbeat, metrics from its output, and a page with its exit code and last lines if it fails.
    Input, output and signals pass unchanged, and it runs even if the server is down. Exits with its code.
    """
    if os.name != "posix":
        raise click.ClickException("stepwatch run needs Linux or macOS")
    from stepwatch.wrapper.supervisor import Options, Supervisor

    code = Supervisor(program, Options(**options)).supervise()
    if code == -signal.SIGINT:  # a shell leaves its loop only if its child died of Ctrl-C
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    raise SystemExit(code if code >= 0 else 128 - code)
