"""`stepwatch token`: make, list and revoke access tokens."""

import json
import re
import time
from typing import TYPE_CHECKING

import click

from stepwatch_server.cli.database import db_option, opened

if TYPE_CHECKING:
    from stepwatch_server.store.tokens import Scope

_NAME = re.compile(r"\w[\w .@+-]{0,63}")


@click.group("token")
def command() -> None:
    """Make, list and revoke access tokens.

    These work on the database itself. Running servers follow within a second.
    """


@command.command()
@click.argument("name")
@click.option(
    "--scope",
    type=click.Choice(["ingest", "read", "operator", "admin"]),
    required=True,
    help="ingest sends data, read views it, operator also answers incidents, admin does everything.",
)
@db_option
def create(name: str, scope: "Scope", db: str) -> None:
    """Make a token and print it, this once.

    From then on the server asks every caller for a token.
    """
    if not _NAME.fullmatch(name):
        raise click.BadParameter("use up to 64 letters, digits, spaces and . @ + - _", param_hint="NAME")
    with opened(db, create=True) as database:
        from stepwatch_server.store import tokens

        secret = database.write(lambda tx: tokens.create(tx, name, scope, time.time()))
    click.echo(f"Made the {scope} token '{name}' in {database.label}. It cannot be shown again:", err=True)
    click.echo(secret)


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON per token.")
@db_option
def list_tokens(as_json: bool, db: str) -> None:
    """List the tokens, without their secrets."""
    with opened(db) as database, database.read() as reader:
        from stepwatch_server.store import tokens

        listed = tokens.listed(reader)
    if as_json:
        for token in listed:
            click.echo(
                json.dumps({key: getattr(token, key) for key in ("name", "scope", "created", "revoked")})
            )
        return
    from rich.console import Console
    from rich.table import Table

    table = Table("Name", "Scope", "Created", "Revoked", box=None, pad_edge=False)
    for token in listed:
        table.add_row(token.name, token.scope, _date(token.created), _date(token.revoked))
    Console(markup=False, highlight=False).print(table if listed else "No tokens.")


@command.command()
@click.argument("name")
@db_option
def revoke(name: str, db: str) -> None:
    """Revoke a token, with its browser sessions and open event streams."""
    with opened(db) as database:
        from stepwatch_server.store import tokens

        database.write(lambda tx: tokens.revoke(tx, name, time.time()))
    click.echo(f"Revoked '{name}'.")


def _date(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)) if seconds else ""
