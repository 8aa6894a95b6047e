"""What the commands that open the database themselves share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from stepwatch_server.cli.extras import require_extra
from stepwatch_server.errors import StepwatchError

if TYPE_CHECKING:
    from stepwatch_server.store.database import Database

db_option = click.option(
    "--db",
    envvar="STEPWATCH_DB",
    default="stepwatch.db",
    metavar="PATH_OR_URL",
    show_default=True,
    show_envvar=True,
    help="The server's SQLite file or postgresql:// URL.",
)


@contextmanager
def opened(path_or_url: str, *, create: bool = False) -> Iterator["Database"]:
    """The database, with failures worded for a terminal. A mistyped path makes no new file unasked."""
    require_extra("postgres" if path_or_url.startswith("postgres") and "://" in path_or_url else "server")
    from stepwatch_server.store.database import Database
    from stepwatch_server.store.engines import sqlite_path

    try:
        path = sqlite_path(path_or_url)
        if path and not create and not path.exists():
            raise click.ClickException(f"there is no database at {path}; name the server's with --db")
        with closing(Database(path_or_url)) as db:
            yield db
    except StepwatchError as error:
        raise click.ClickException(str(error)) from None
