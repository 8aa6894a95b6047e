"""Bringing a database up to this version's schema."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine, func, select

from stepwatch_server.errors import Conflict
from stepwatch_server.resources import MIGRATIONS

_MIGRATION_LOCK = int.from_bytes(b"stepwatc", "big")


def migrate(engine: Engine) -> None:
    """Apply pending migrations in one transaction. Replicas that start together take turns."""
    with engine.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        known_revision(connection)
        upgrade(connection, "head")


def known_revision(connection: Connection) -> str | None:
    """The database's schema; None if it has none. Raises `Conflict` for one that this version lacks."""
    known = {script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()}
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise Conflict(
            f"the database has schema {current}, from a newer Stepwatch or another program; "
            "it was left as it is"
        )
    return current


def upgrade(connection: Connection, revision: str) -> None:
    config = _config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config
