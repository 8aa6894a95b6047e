"""Output for the commands that read from a server. Users' text stays text: no markup, no control codes."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from stepwatch_server.cli.terminal import printable

SEVERITY_STYLES = {"critical": "bold red", "warning": "yellow", "ok": "green", "info": "dim"}

url_option = click.option("--url", help="The server. By default STEPWATCH_URL.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each.")


@contextmanager
def server_errors_as_messages() -> Iterator[None]:
    from stepwatch.client.transport import ServerError

    try:
        yield
    except ServerError as error:
        raise click.ClickException(printable(str(error))) from error


def print_json_lines(items: Iterable[object]) -> None:
    for item in items:
        click.echo(json.dumps(item, allow_nan=False))


def print_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column is a severity, and the last is prose that may wrap."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for severity, *cells in rows:
        table.add_row(
            Text(severity, SEVERITY_STYLES.get(severity, "")), *(Text(printable(cell)) for cell in cells)
        )
    console = Console()
    if console.is_terminal:
        console.print(table)
        return
    # In a pipe, one line for each row, so that grep and awk work.
    console.width = 100_000
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def ago(moment: float) -> str:
    seconds = max(0.0, time.time() - moment)
    for unit, length in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"
