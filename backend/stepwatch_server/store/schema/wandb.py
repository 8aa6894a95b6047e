"""What the server must remember between the requests of W&B's client."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
)

from stepwatch_server.store.schema.base import Key, metadata, run_column

# One for each `wandb.init` and each `wandb sync`.
wandb_clients = Table(
    "wandb_clients",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("key", Text, nullable=False),
    Column("mode", Text, nullable=False),
    # The key of its attempt, which the processes of a run in shared mode have in common.
    # A sync has none until its first row has shown whether the launch is known.
    Column("launch", Text),
    Column("rank", Integer, nullable=False),
    Column("first_logged", Double),
    # Null once it has said how it ended.
    Column("last_heard", Double),
    # From `define_metric`: names and globs, each with the metric that is its step.
    Column("axes", JSON, nullable=False),
    Column("progress", LargeBinary, nullable=False),
    # Counts the changes to `progress`.
    Column("revision", BigInteger, nullable=False),
    UniqueConstraint("run_pk", "key"),
)

# What has been acknowledged, and may have to wait for something that the client sends apart from it.
wandb_inbox = Table(
    "wandb_inbox",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("client", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    # When it waits no longer.
    Column("due", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
    UniqueConstraint("run_pk", "client", "kind", "name"),
    Index(None, "due"),
    # A key is never used again, so a request cannot remove what another has put in the same place.
    sqlite_autoincrement=True,
)
