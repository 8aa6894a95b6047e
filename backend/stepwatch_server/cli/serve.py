"""`stepwatch serve`."""

import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stepwatch_server.cli.database import db_option, opened
from stepwatch_server.cli.extras import require_extra

if TYPE_CHECKING:
    from stepwatch_server.settings import ServerSettings


@click.command("serve")
@click.option("--host", help="Address to listen on. Any but loopback needs a token.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="[default: 8750]")
@db_option
@click.option("--rules", type=click.Path(dir_okay=False, path_type=Path), help="A YAML file of alert rules.")
@click.option(
    "--lost-after",
    type=float,
    metavar="SECONDS",
    help="Silence after which a trainer is lost.  [default: 60]",
)
@click.option(
    "--remind-after", type=float, metavar="SECONDS", help="Time between reminders.  [default: 3600]"
)
@click.option("--demo", is_flag=True, help="Replay recordings of healthy and failing runs.")
def command(demo: bool, **flags: Any) -> None:
    """Serve the API and the dashboard.

    Applies any pending database migrations first. Set STEPWATCH_SLACK_WEBHOOK to be paged.
    """
    require_extra("server")
    from stepwatch_server.api.server import serve

    settings = _settings(flags)
    replayer = _Demo(settings)
    with opened(settings.db, create=True) as db:

        def on_ready() -> None:
            click.echo(f"Stepwatch is at {settings.link_base}  (database: {db.label})")
            if demo:
                replayer.start()

        serve(settings, db, on_ready, on_stopping=replayer.stop)


def _settings(flags: dict[str, Any]) -> "ServerSettings":
    from pydantic import ValidationError

    from stepwatch_server.settings import ServerSettings

    try:
        return ServerSettings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        issue = error.errors()[0]
        name = str(issue["loc"][0])
        source = f"--{name.replace('_', '-')}" if flags.get(name) is not None else f"STEPWATCH_{name.upper()}"
        raise click.UsageError(f"{source}: {issue['msg']}") from None


class _Demo:
    """The demo is a process of its own, and reaches the server as any trainer would."""

    def __init__(self, settings: "ServerSettings") -> None:
        self._settings = settings
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        environment = {**os.environ, "STEPWATCH_URL": self._settings.local_url}
        self._process = subprocess.Popen([sys.executable, "-m", "stepwatch.demo"], env=environment)

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            try:
                self._process.wait(timeout=10)
            except subprocess.TimeoutExpired:
                self._process.kill()
