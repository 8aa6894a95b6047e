"""Runs and what is known about them. Times are Unix seconds."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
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

runs = Table(
    "runs",
    metadata,
    Column("pk", Key, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("project", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("status_reason", Text),
    Column("archived", Boolean, nullable=False),
    Column("created", Double, nullable=False),
    Column("ended", Double),
    Column("last_seen", Double, nullable=False),
    Column("sends_heartbeats", Boolean, nullable=False),
    Column("step", BigInteger),
    Column("total_steps", BigInteger),
    Column("pace", LargeBinary),
    Column("point_count", BigInteger, nullable=False),
    # Batches are numbered from 1. Those after `sealed_batch` are in the journal.
    Column("last_batch", BigInteger, nullable=False),
    Column("sealed_batch", BigInteger, nullable=False),
    Column("journal_points", BigInteger, nullable=False),
    # Rises on every change, other than a plain append, that a replica's cache of the run must notice.
    Column("generation", BigInteger, nullable=False),
    Column("replay_due", Boolean, nullable=False),
    Index(None, "status"),
    # A deleted run's key is never used again, so a cache cannot mistake a new run for it.
    sqlite_autoincrement=True,
)

# Apart from `runs`, whose rows are rewritten with every batch.
run_details = Table(
    "run_details",
    metadata,
    run_column(primary_key=True),
    Column("host", Text),
    Column("tags", JSON, nullable=False),
    Column("config", JSON, nullable=False),
    Column("roles", JSON, nullable=False),
    Column("environment", JSON, nullable=False),
    Column("notes", Text, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("launch", Text, nullable=False),
    Column("started", Double, nullable=False),
    UniqueConstraint("run_pk", "launch"),
)

ranks = Table(
    "ranks",
    metadata,
    run_column(primary_key=True),
    Column("attempt_pk", Key, primary_key=True),
    Column("rank", Integer, primary_key=True),
    Column("ending", Text),
)

writers = Table(
    "writers",
    metadata,
    run_column(primary_key=True),
    Column("writer", Text, primary_key=True),
    # Sequence numbers received, as sorted inclusive [first, last] ranges.
    Column("received", JSON, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("id", Text, nullable=False),
    Column("attempt_pk", Key),
    Column("kind", Text, nullable=False),
    Column("step", BigInteger),
    Column("time", Double, nullable=False),
    Column("text", Text, nullable=False),
    Column("author", Text),
    UniqueConstraint("run_pk", "id"),
)

# A cache, not a stored format: whatever the engine cannot read is rebuilt by replay.
rule_states = Table(
    "rule_states",
    metadata,
    run_column(primary_key=True),
    Column("batch", BigInteger, nullable=False),
    Column("snapshot", LargeBinary, nullable=False),
)
