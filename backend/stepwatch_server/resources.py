"""Folders that ship inside this package in a wheel, and lie at the top of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent


def _folder(in_wheel: str, in_checkout: str) -> Path:
    packaged = _PACKAGE / in_wheel
    return packaged if packaged.is_dir() else _PACKAGE.parents[1] / in_checkout


MIGRATIONS = _folder("migrations", "alembic")
FRONTEND = _folder("frontend", "frontend")
