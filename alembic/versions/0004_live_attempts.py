"""What is known of each attempt's life and ending; a run's group and owner; deleted runs."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for table, column in (
        ("runs", sa.Column("group_name", sa.Text())),
        ("runs", sa.Column("owner", sa.Text())),
        ("runs", sa.Column("judged", sa.Boolean(), nullable=False, server_default=sa.true())),
        ("runs", sa.Column("news_from", sa.BigInteger())),
        ("runs", sa.Column("stop_cause", sa.Text())),
        ("runs", sa.Column("exit_code", sa.BigInteger())),
        ("runs", sa.Column("rivals", sa.LargeBinary())),
        ("runs", sa.Column("awaited", sa.Boolean(), nullable=False, server_default=sa.false())),
        ("run_details", sa.Column("pinned", sa.JSON())),
        ("attempts", sa.Column("source", sa.Text())),
        ("attempts", sa.Column("clock_offset", sa.Double())),
        ("attempts", sa.Column("ending", sa.Text())),
        ("attempts", sa.Column("outlived_pk", KEY)),
        ("attempts", sa.Column("outlived_from", sa.BigInteger())),
        ("attempts", sa.Column("resumed_from", sa.BigInteger())),
        ("attempts", sa.Column("deferred", sa.LargeBinary())),
        ("attempts", sa.Column("output", sa.Text())),
        ("ranks", sa.Column("launch_time", sa.Double())),
    ):
        op.add_column(table, column)
    op.execute("UPDATE run_details SET pinned = '[]'")
    op.create_index("ix_runs_awaited", "runs", ["awaited"])
    op.execute(
        "UPDATE attempts SET source = (SELECT NULLIF(source, 'import') FROM runs WHERE runs.pk = run_pk), "
        "ending = (SELECT status FROM runs WHERE runs.pk = run_pk AND ended IS NOT NULL)"
    )
    op.create_table(
        "deletions",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("launch", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "launch", name="pk_deletions"),
    )
