"""`stepwatch db`: back up, restore, move and prune the server's database."""

import time

import click

from stepwatch_server.cli.database import db_option, opened, working_on


@click.group("db")
def command() -> None:
    """Back up, restore, move and prune the server's database."""


@command.command()
@click.argument("file", type=click.Path(dir_okay=False))
@db_option
def backup(file: str, db: str) -> None:
    """Write a snapshot of the database to a new file.

    It works on SQLite and on PostgreSQL, while the server runs.
    """
    _copy(db, file)


@command.command()
@click.argument("file", type=click.Path(dir_okay=False))
@db_option
def restore(file: str, db: str) -> None:
    """Restore a backup into a new file or an empty database."""
    _copy(file, db)


@command.command()
@click.argument("source")
@click.argument("target")
def copy(source: str, target: str) -> None:
    """Copy one database into another that is empty.

    Each is a SQLite file or a postgresql:// URL.
    """
    _copy(source, target)


def _copy(source: str, target: str) -> None:
    with working_on(source, target):
        from stepwatch_server.store.copying import copy_database

        rows = copy_database(source, target)
    click.echo(f"Copied the database, with {_runs(rows['runs'])}.")


@command.command()
@click.option(
    "--older-than",
    "days",
    type=click.FloatRange(min=0),
    required=True,
    metavar="DAYS",
    help="Days since a run was last heard from.",
)
@click.option("--dry-run", is_flag=True, help="List the runs, and delete nothing.")
@db_option
def prune(days: float, dry_run: bool, db: str) -> None:
    """Delete old runs, but for those that are running or tagged 'keep'."""
    with opened(db) as database:
        from stepwatch_server.store import retention

        before = time.time() - days * retention.DAY
        if dry_run:
            with database.read() as reader:
                old = retention.expired(reader, before)
        else:
            old = retention.prune(database, before)
    for run in old:
        click.echo(run.id)
    click.echo(f"{'Would delete' if dry_run else 'Deleted'} {_runs(len(old))}.", err=True)


def _runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count:,} runs"
