"""Bringing a database up to this version's schema."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Engine, func, select

from stepwatch_server.errors import Conflict
from stepwatch_server.resources import MIGRATIONS

_MIGRATION_LOCK = int.from_bytes(b"stepwatc", "big")


def migrate(engine: Engine) -> None:
    """Apply pending migrations in one transaction. Replicas that start together take turns."""
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with engine.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        current = MigrationContext.configure(connection).get_current_revision()
        if current is not None and current not in known:
            raise Conflict(
                f"the database has schema {current}, from a newer Stepwatch or another program; "
                "it was left as it is"
            )
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
