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
    false,
    true,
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
    # Batches are numbered from 1. Those after `sealed_batch` are all in the journal.
    Column("last_batch", BigInteger, nullable=False),
    Column("sealed_batch", BigInteger, nullable=False),
    Column("journal_points", BigInteger, nullable=False),
    # Rises on every change, other than a plain append, that a replica's cache of the run must notice.
    Column("generation", BigInteger, nullable=False),
    Column("replay_due", Boolean, nullable=False),
    Column("group_name", Text),
    Column("owner", Text),
    # Whether it has logged anything that a rule can read more from than that it is finite.
    Column("judged", Boolean, nullable=False, server_default=true()),
    # The lowest step that has arrived since the replay fell due. What the replay finds from there on pages.
    Column("news_from", BigInteger),
    Column("stop_cause", Text),
    Column("exit_code", BigInteger),
    # The status, last_seen and pace above are the newest attempt's. These are those of other live attempts.
    Column("rivals", LargeBinary),
    # Though it may not be running, the clock waits on it: for a rival, or for a stopped job's return.
    Column("awaited", Boolean, nullable=False, server_default=false()),
    Index(None, "status"),
    Index(None, "awaited"),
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
    # What a person has set, which a trainer does not overwrite: field names, and "roles:" with a metric.
    Column("pinned", JSON),
)

attempts = Table(
    "attempts",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("launch", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("source", Text),
    # The server's clock minus the trainer's, as estimated for a trainer that does not state its own.
    Column("clock_offset", Double),
    # By its own account. Anyone may set the run's status, but only this shows that the attempt is over.
    Column("ending", Text),
    # It went on logging, from this step, after that later attempt had begun.
    Column("outlived_pk", Key),
    Column("outlived_from", BigInteger),
    # From this step on it supersedes every metric of earlier attempts, even those that it does not log.
    Column("resumed_from", BigInteger),
    # Its description of the run, kept while it is not known to be the newest attempt.
    Column("deferred", LargeBinary),
    Column("output", Text),
    UniqueConstraint("run_pk", "launch"),
)

ranks = Table(
    "ranks",
    metadata,
    run_column(primary_key=True),
    Column("attempt_pk", Key, primary_key=True),
    Column("rank", Integer, primary_key=True),
    Column("ending", Text),
    # As the rank stated it. A later one under the same key is another process.
    Column("launch_time", Double),
)

# The launches of runs that were deleted while they were live, whose messages are refused.
deletions = Table(
    "deletions",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("launch", Text, primary_key=True),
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
    Column("state", Text),  # a request's, once it is more than asked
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
