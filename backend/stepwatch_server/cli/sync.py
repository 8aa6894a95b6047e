"""`stepwatch sync`."""

from pathlib import Path

import click


@click.command("sync")
@click.argument("directory", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--url", envvar="STEPWATCH_URL", help="The server. By default, the one each run was meant for.")
def command(directory: Path | None, url: str | None) -> None:
    """Send what is left in spools.

    DIRECTORY is STEPWATCH_DIR by default. It is safe to repeat, and beside a running trainer.
    Exits with 1 if anything could not be sent.
    """
    from stepwatch.client.courier import REFUSED_FOLDER
    from stepwatch.client.spool import default_root
    from stepwatch.client.sync import find_spools, sync

    root = directory or default_root()
    found = failed = False
    for outcome in sync(root, url):
        if outcome.run is None and not outcome.problems:
            continue
        found = True
        failed |= bool(outcome.problems)
        label = outcome.run or outcome.folder.name
        if outcome.points or not outcome.problems:
            note = "; its trainer may still be running, so its spool stays" if outcome.is_live else ""
            click.echo(f"{label}: {outcome.points:,} new points sent{note}")
        for problem in outcome.problems:
            click.echo(f"{label}: {problem}", err=True)
    if not found:
        click.echo(f"Nothing to send in {root}")
    if not failed and find_spools(root / REFUSED_FOLDER):
        click.echo(f"To try again what the server once refused, run: stepwatch sync {root / REFUSED_FOLDER}")
    if failed:
        raise SystemExit(1)
