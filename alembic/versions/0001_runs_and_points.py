"""Runs and points."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("status_reason", sa.Text(), nullable=True),
        sa.Column("archived", sa.Boolean(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("ended", sa.Double(), nullable=True),
        sa.Column("last_seen", sa.Double(), nullable=False),
        sa.Column("sends_heartbeats", sa.Boolean(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=True),
        sa.Column("total_steps", sa.BigInteger(), nullable=True),
        sa.Column("pace", sa.LargeBinary(), nullable=True),
        sa.Column("point_count", sa.BigInteger(), nullable=False),
        sa.Column("last_batch", sa.BigInteger(), nullable=False),
        sa.Column("sealed_batch", sa.BigInteger(), nullable=False),
        sa.Column("journal_points", sa.BigInteger(), nullable=False),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("replay_due", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("pk", name="pk_runs"),
        sa.UniqueConstraint("id", name="uq_runs_id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_runs_status", "runs", ["status"])

    op.create_table(
        "attempts",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("launch", sa.Text(), nullable=False),
        sa.Column("started", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name="fk_attempts_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name="pk_attempts"),
        sa.UniqueConstraint("run_pk", "launch", name="uq_attempts_run_pk_launch"),
    )
    op.create_table(
        "chunks",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("series_pk", KEY, nullable=False),
        sa.Column("first_step", sa.BigInteger(), nullable=False),
        sa.Column("last_step", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("encoding", sa.Integer(), nullable=False),
        sa.Column("outline_width", sa.BigInteger(), nullable=True),
        sa.Column("outline", sa.LargeBinary(), nullable=True),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name="fk_chunks_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name="pk_chunks"),
    )
    op.create_index("ix_chunks_run_pk_series_pk_last_step", "chunks", ["run_pk", "series_pk", "last_step"])

    op.create_table(
        "events",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("attempt_pk", KEY, nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=True),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name="fk_events_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name="pk_events"),
        sa.UniqueConstraint("run_pk", "id", name="uq_events_run_pk_id"),
    )
    op.create_table(
        "journal",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.Column("attempt_pk", KEY, nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("first_step", sa.BigInteger(), nullable=False),
        sa.Column("last_step", sa.BigInteger(), nullable=False),
        sa.Column("encoding", sa.Integer(), nullable=False),
        sa.Column("frames", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name="fk_journal_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", "batch", name="pk_journal"),
    )
    op.create_table(
        "ranks",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("attempt_pk", KEY, nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("ending", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name="fk_ranks_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", "attempt_pk", "rank", name="pk_ranks"),
    )
    op.create_table(
        "rule_states",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.Column("snapshot", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name="fk_rule_states_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", name="pk_rule_states"),
    )
    op.create_table(
        "run_details",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("host", sa.Text(), nullable=True),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.Column("config", sa.JSON(), nullable=False),
        sa.Column("roles", sa.JSON(), nullable=False),
        sa.Column("environment", sa.JSON(), nullable=False),
        sa.Column("notes", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name="fk_run_details_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", name="pk_run_details"),
    )
    op.create_table(
        "series",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("attempt_pk", KEY, nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("first_step", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name="fk_series_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name="pk_series"),
        sa.UniqueConstraint(
            "run_pk", "name", "attempt_pk", "rank", name="uq_series_run_pk_name_attempt_pk_rank"
        ),
    )
    op.create_table(
        "writers",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("writer", sa.Text(), nullable=False),
        sa.Column("received", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name="fk_writers_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", "writer", name="pk_writers"),
    )
