"""A clear answer when a command needs an extra that is not installed."""

from importlib.util import find_spec

import click

_MODULES_OF_EXTRA = {
    "server": ("fastapi", "sqlalchemy", "alembic", "pcodec", "numpy", "uvicorn", "yaml", "plotly"),
    "postgres": ("psycopg",),
    "train": ("torch", "gymnasium"),
}


class MissingExtra(click.ClickException):
    # Not 1, which `stepwatch check` keeps for a critical alert.
    exit_code = 2


def require_extra(extra: str) -> None:
    """Stop with the install line unless the extra's packages are present."""
    missing = [module for module in _MODULES_OF_EXTRA[extra] if find_spec(module) is None]
    if missing:
        raise MissingExtra(
            f"this command needs the '{extra}' extra ({missing[0]} is not installed).\n"
            f'From a Stepwatch checkout:  pip install ".[{extra}]"\n'
            f'From its git URL:           pip install "stepwatch[{extra}] @ git+URL"'
        )
