"""The ids by which MLflow clients know projects."""

from sqlalchemy import Column, Table, Text

from stepwatch_server.store.schema.base import metadata

experiments = Table(
    "experiments",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, nullable=False),
)
