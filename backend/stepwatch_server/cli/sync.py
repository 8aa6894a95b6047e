"""`stepwatch sync`."""

import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from stepwatch.client.sync import Outcome


@click.command("sync")
@click.argument("directory", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--url", envvar="STEPWATCH_URL", help="The server. By default, the one each run was meant for.")
@click.option("--follow", is_flag=True, help="Keep relaying for trainers that have no route to the server.")
def command(directory: Path | None, url: str | None, follow: bool) -> None:
    """Send what is left in spools.

    DIRECTORY is STEPWATCH_DIR by default. It is safe to repeat, and beside a running trainer.
    Exits with 1 if anything could not be sent.

    With --follow, on a machine that sees both the spools and the server, it carries points and heartbeats
    one way and stop requests the other, until it is interrupted.
    """
    from stepwatch.client.spool import default_root

    if directory and not directory.exists() and not follow:
        raise click.BadParameter(f"Directory '{directory}' does not exist.", param_hint="'[DIRECTORY]'")
    (_follow if follow else _send_once)(directory or default_root(), url)


def _send_once(root: Path, url: str | None) -> None:
    from stepwatch.client.courier import REFUSED_FOLDER
    from stepwatch.client.sync import find_spools, sync

    found = failed = False
    for outcome in sync(root, url):
        if outcome.run is not None or outcome.problems:
            found = True
            failed |= bool(outcome.problems)
            _report(outcome)
    if not found:
        click.echo(f"Nothing to send in {root}")
    if not failed and find_spools(root / REFUSED_FOLDER):
        click.echo(f"To try again what the server once refused, run: stepwatch sync {root / REFUSED_FOLDER}")
    if failed:
        raise SystemExit(1)


def _follow(root: Path, url: str | None) -> None:
    from stepwatch.client.follow import POLL_SECONDS, SpoolRelay

    follower = SpoolRelay(root, url, _report)
    click.echo(f"Relaying the spools in {root}{'' if root.exists() else ', once it exists'}. Ctrl-C stops.")
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            follower.sweep()
            time.sleep(POLL_SECONDS)


def _report(outcome: "Outcome") -> None:
    label = outcome.run or outcome.folder.name
    if outcome.deletion:
        click.echo(f"{label}: dropped, since {outcome.deletion}")
    elif outcome.points or outcome.media or not outcome.problems:
        note = "; its trainer may still be running, so its spool stays" if outcome.is_live else ""
        what = "samples, histograms and lines" if outcome.media else "points"
        click.echo(f"{label}: {outcome.media or outcome.points:,} new {what} sent{note}")
    for problem in outcome.problems:
        click.echo(f"{label}: {problem}", err=True)
