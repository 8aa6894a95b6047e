"""`stepwatch import`."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stepwatch.limits import RUN_ID_PATTERN
from stepwatch_server.cli import log_options, tables, terminal

if TYPE_CHECKING:
    from stepwatch.client.transport import Unreachable
    from stepwatch.logs.discovery import FileGroup
    from stepwatch.logs.importing import Imported
    from stepwatch.logs.upload import Destination

_TRIES = 3
_TRIES_WHILE_BUSY = 60
_IGNORED_SHOWN = 5


def _valid_run_id(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(RUN_ID_PATTERN, value):
        raise click.BadParameter(
            "use up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit"
        )
    return value


@click.command("import")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--run-id", callback=_valid_run_id, help="By default, an id made from the log's path.")
@click.option("--name", help="By default, the file's or its folder's name.")
@log_options.common
def command(
    paths: tuple[str, ...],
    run_id: str | None,
    name: str | None,
    project: str | None,
    tags: tuple[str, ...],
    file_format: str | None,
    step_key: str | None,
    exclude: tuple[str, ...],
    url: str | None,
) -> None:
    """Send log files to the server.

    A PATH is a file, a folder to search, or - for standard input. Imported runs page nobody, and importing
    again adds only what is new. Exits with 2 if a file is unreadable (the others are still sent), and with 1
    if the server cannot be used.
    """
    from stepwatch.client.transport import Transport
    from stepwatch.logs.importing import import_group
    from stepwatch.logs.model import NotALog
    from stepwatch.logs.reading import groups_in, no_logs_in
    from stepwatch.logs.sink import Options
    from stepwatch.logs.upload import Destination

    destination = Destination(Transport(url), _wait_a_little, project, tags, run_id, name)
    failed = False
    for path, groups in groups_in(paths, exclude):
        ignored = []
        for group in groups:
            with tables.server_errors_as_messages(), _progress(group) as on_read:
                outcome = import_group(group, Options(file_format, step_key), destination, on_read)
            if group.discovered and any(isinstance(error, NotALog) for error in outcome.errors):
                ignored.append(group.source)
            else:
                _show(group, outcome, destination)
                failed |= bool(outcome.errors)
        if len(ignored) == len(groups):
            terminal.warn(f"Error: {path}: {no_logs_in(path)}")
            failed = True
        elif ignored:
            more = ", ..." if len(ignored) > _IGNORED_SHOWN else ""
            terminal.warn(f"Found no metrics in {len(ignored)}: {', '.join(ignored[:_IGNORED_SHOWN])}{more}")
    if failed:
        raise SystemExit(2)


def _wait_a_little(error: "Unreachable", failures: int) -> None:
    if failures >= (_TRIES if error.retry_after is None else _TRIES_WHILE_BUSY):
        raise error
    time.sleep(error.retry_after or 0.5 * failures)


def _show(group: "FileGroup", outcome: "Imported", destination: "Destination") -> None:
    for run in outcome.runs:
        known = run.points_read - run.points_stored
        counts = f"{run.points_stored:,} new points" + (f", {known:,} already there" if known > 0 else "")
        counts += f", {run.media_stored:,} samples and histograms" if run.media_stored else ""
        terminal.say(f"{run.name}: {counts}  {destination.transport.run_url(run.id)}")
    for note in outcome.notes:
        terminal.warn(f"{group.source}: {note}")
    for error in outcome.errors:
        terminal.warn(f"Error: {error.source or group.source}: {error}")


@contextmanager
def _progress(group: "FileGroup") -> Iterator[Callable[[int], None]]:
    """A bar of bytes read, on a terminal only."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(terminal.printable(group.name), total=sum(map(_size_of, group.paths)) or None)
        yield lambda size: bar.advance(task, size)


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
