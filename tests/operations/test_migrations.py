"""The migrations build the schema that the models describe, on both databases."""

from contextlib import closing
from importlib import import_module
from pkgutil import iter_modules

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect, text

from stepwatch_server.errors import Conflict
from stepwatch_server.store import schema
from stepwatch_server.store.database import Database


def test_the_migrations_match_the_models(database_url):
    for module in iter_modules(schema.__path__):
        import_module(f"{schema.__name__}.{module.name}")
    with closing(Database(database_url)) as db, db.read() as reader:
        context = MigrationContext.configure(reader.connection, opts={"compare_server_default": True})
        assert compare_metadata(context, schema.metadata) == []
        # Alembic's comparison leaves primary keys out.
        stored = inspect(reader.connection)
        for name, table in schema.metadata.tables.items():
            assert stored.get_pk_constraint(name)["constrained_columns"] == table.primary_key.columns.keys()


def test_a_database_from_a_newer_version_is_left_alone(database_url):
    with closing(Database(database_url)) as db:
        db.write(lambda tx: tx.execute(text("UPDATE alembic_version SET version_num = '9999'")))
        with pytest.raises(Conflict, match="schema 9999, from a newer Stepwatch"):
            Database(database_url)
        with db.read() as reader:
            assert reader.execute(text("SELECT version_num FROM alembic_version")).scalar() == "9999"
