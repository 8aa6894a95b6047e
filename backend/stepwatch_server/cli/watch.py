"""`stepwatch watch`."""

import signal
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stepwatch_server.cli import log_options, tables, terminal

if TYPE_CHECKING:
    from stepwatch.client.transport import Unreachable

_MAX_BACKOFF_SECONDS = 10.0
_WARN_EVERY = 60  # failures: about ten minutes


@click.command("watch")
@click.argument("directory", metavar="DIR", type=click.Path(exists=True, path_type=Path))
@log_options.common
@click.option(
    "--poll",
    type=click.FloatRange(min=0.05),
    metavar="SECONDS",
    help="Poll instead of being notified. Network filesystems are polled without asking.",
)
def command(
    directory: Path,
    project: str | None,
    tags: tuple[str, ...],
    file_format: str | None,
    step_key: str | None,
    exclude: tuple[str, ...],
    url: str | None,
    poll: float | None,
) -> None:
    """Follow growing log files.

    Finds the runs below DIR, which may also be one file, and sends their metrics as they are written. It
    only reads, waits out a server that is down, and can be stopped and started at any time.
    """
    from stepwatch.client.transport import Transport
    from stepwatch.logs.sink import Options
    from stepwatch.logs.upload import Destination
    from stepwatch.logs.watcher import LogWatcher

    stop = threading.Event()

    def wait_for_server(error: "Unreachable", failures: int) -> None:
        if stop.is_set():
            raise click.ClickException(f"{terminal.printable(str(error))}. Run it again to send the rest.")
        if failures % _WARN_EVERY == 1:
            terminal.warn(f"{error}; trying again until it answers")
        deadline = time.monotonic() + (error.retry_after or min(0.25 * failures, _MAX_BACKOFF_SECONDS))
        # Not stop.wait(): a signal handler that sets the event could deadlock with it.
        while time.monotonic() < deadline and not stop.is_set():
            time.sleep(0.05)

    def finish_up(number: int, frame: object) -> None:
        """The first signal sends what has been written so far; a second one ends at once."""
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    transport = Transport(url)
    destination = Destination(transport, wait_for_server, project, tags)
    watcher = LogWatcher(directory, Options(file_format, step_key), destination, terminal.say, exclude)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, finish_up)
    terminal.say(f"Watching {directory} for {transport.url}")
    with tables.server_errors_as_messages():
        watcher.run(stop, poll)
