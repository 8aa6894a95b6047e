"""Jobs under `stepwatch run --recover`, and their roll-backs. Times are the server's Unix seconds."""

from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Index, Integer, Table, Text

from stepwatch_server.store.schema.base import Key, metadata, run_column

# One for each node. A wrapper lasts through its job's launches.
wrappers = Table(
    "wrappers",
    metadata,
    run_column(primary_key=True),
    Column("id", Text, primary_key=True),
    # The attempt that the job began with, which is what its wrappers have in common.
    Column("job", Key, nullable=False),
    Column("attempt_pk", Key, nullable=False),
    # The recovery that started its program; 0 for the first launch.
    Column("number", Integer, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("grace", Double, nullable=False),
    # Those that it rolls back for, besides the usual.
    Column("rules", JSON, nullable=False),
    # How its program has ended, and then which of the proposed checkpoints it can see.
    Column("ending", Text),
    Column("found", JSON),
)

recoveries = Table(
    "recoveries",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("incident_pk", Key, ForeignKey("incidents.pk", ondelete="CASCADE"), nullable=False),
    Column("job", Key, nullable=False),
    Column("number", Integer, nullable=False),
    Column("attempt_pk", Key, nullable=False),  # the one that failed
    Column("request_id", Text, nullable=False),
    Column("person", Text),  # who asked for it, unless a rule did
    Column("title", Text, nullable=False),
    Column("asked_at", Double, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("onset_step", BigInteger),
    # The failed attempt's last step, and when it got there.
    Column("reached_step", BigInteger),
    Column("reached_at", Double),
    Column("decided_at", Double),
    Column("checkpoint_step", BigInteger),
    Column("checkpoint_path", Text),
    Column("resumed_pk", Key),
    Column("resumed_at", Double),
    # When the run was back at the step that it had reached.
    Column("caught_up_at", Double),
    Index(None, "run_pk"),
    Index(None, "incident_pk"),
    Index(None, "state"),
)
