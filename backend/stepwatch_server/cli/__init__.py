"""The `stepwatch` command. Each subcommand is imported only when used, so the base install can run it."""

from importlib import import_module

import click

# Subcommand -> the module in this package that defines it as `command`.
_MODULES = {
    "serve": "serve",
    "run": "run",
    "check": "check",
    "import": "import_logs",
    "watch": "watch",
    "sync": "sync",
    "train": "train",
    "runs": "runs",
    "alerts": "alerts",
    "export": "export",
    "token": "token",
    "db": "db",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"{__name__}.{_MODULES[cmd_name]}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stepwatch")
def main() -> None:
    """Watch training runs, and say when one has gone wrong."""
