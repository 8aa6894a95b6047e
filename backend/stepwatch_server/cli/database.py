"""What the commands that open the database themselves share."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from stepwatch.filesystems import network_filesystem
from stepwatch_server.cli.extras import require_extra
from stepwatch_server.errors import StepwatchError

if TYPE_CHECKING:
    from stepwatch_server.store.database import Database

_UNSAFE_PLACE = (
    "Warning: {path} is on a network filesystem ({kind}), where SQLite can crash or lose data. "
    "Point --db at a local disk or at PostgreSQL; `stepwatch db copy` moves what is there."
)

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
def working_on(*paths_or_urls: str) -> Iterator[None]:
    """Check that the packages for these databases are there, and word failures for a terminal."""
    require_extra("server")
    if any(re.match(r"postgres[^/]*://", database) for database in paths_or_urls):
        require_extra("postgres")
    try:
        yield
    except StepwatchError as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def opened(path_or_url: str, *, create: bool = False) -> Iterator["Database"]:
    """The database. A mistyped path makes no new file unasked."""
    with working_on(path_or_url):
        from stepwatch_server.store.database import Database
        from stepwatch_server.store.engines import sqlite_path

        path = sqlite_path(path_or_url)
        if path and not create and not path.exists():
            raise click.ClickException(f"there is no database at {path}; name the server's with --db")
        if path and (kind := network_filesystem(path)):
            click.echo(_UNSAFE_PLACE.format(path=path, kind=kind), err=True)
        with closing(Database(path_or_url)) as db:
            yield db
