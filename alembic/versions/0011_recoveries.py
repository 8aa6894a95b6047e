"""Roll-backs, the wrappers that carry them out, and how far each request has got."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _goes_with(table: str, column: str, parent: str) -> sa.ForeignKeyConstraint:
    name = op.f(f"fk_{table}_{column}")
    return sa.ForeignKeyConstraint([column], [f"{parent}.pk"], name=name, ondelete="CASCADE")


def upgrade() -> None:
    op.add_column("events", sa.Column("state", sa.Text()))
    op.create_table(
        "wrappers",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("job", KEY, nullable=False),
        sa.Column("attempt_pk", KEY, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("grace", sa.Double(), nullable=False),
        sa.Column("rules", sa.JSON(), nullable=False),
        sa.Column("ending", sa.Text()),
        sa.Column("found", sa.JSON()),
        _goes_with("wrappers", "run_pk", "runs"),
        sa.PrimaryKeyConstraint("run_pk", "id", name=op.f("pk_wrappers")),
    )
    op.create_table(
        "recoveries",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("incident_pk", KEY, nullable=False),
        sa.Column("job", KEY, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("attempt_pk", KEY, nullable=False),
        sa.Column("request_id", sa.Text(), nullable=False),
        sa.Column("person", sa.Text()),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("asked_at", sa.Double(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("onset_step", sa.BigInteger()),
        sa.Column("reached_step", sa.BigInteger()),
        sa.Column("reached_at", sa.Double()),
        sa.Column("decided_at", sa.Double()),
        sa.Column("checkpoint_step", sa.BigInteger()),
        sa.Column("checkpoint_path", sa.Text()),
        sa.Column("resumed_pk", KEY),
        sa.Column("resumed_at", sa.Double()),
        sa.Column("caught_up_at", sa.Double()),
        _goes_with("recoveries", "run_pk", "runs"),
        _goes_with("recoveries", "incident_pk", "incidents"),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_recoveries")),
    )
    for column in ("run_pk", "incident_pk", "state"):
        op.create_index(f"ix_recoveries_{column}", "recoveries", [column])
