"""The options and the output that `import` and `watch` share."""

from collections.abc import Callable

import click

from stepwatch.logs import FORMATS
from stepwatch_server.cli import tables

_OPTIONS = (
    click.option("--project", help="The project to put the runs in."),
    click.option("--tag", "tags", multiple=True, help="A tag for the runs. May be repeated."),
    click.option(
        "--format", "file_format", type=click.Choice(FORMATS), help="By default, told from the content."
    ),
    click.option("--step-key", metavar="KEY", help="The column or key that holds the step."),
    click.option(
        "--exclude", multiple=True, metavar="GLOB", help="Files or folders to pass over. May be repeated."
    ),
    tables.url_option,
)


def common(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
