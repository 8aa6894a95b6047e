"""Runs migrations on the server's connection or, for `make migration`, on the database in `-x db=`."""

from alembic import context
from sqlalchemy import Connection

from stepwatch_server.store.engines import database_url, writing_engine
from stepwatch_server.store.schema import metadata


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True)
    context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    with writing_engine(database_url(context.get_x_argument(as_dictionary=True)["db"])).begin() as opened:
        run(opened)
