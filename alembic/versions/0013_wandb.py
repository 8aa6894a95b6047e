"""W&B's clients, and their inbox."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "wandb_clients",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("mode", sa.Text, nullable=False),
        sa.Column("launch", sa.Text),
        sa.Column("rank", sa.Integer, nullable=False),
        sa.Column("first_logged", sa.Double),
        sa.Column("last_heard", sa.Double),
        sa.Column("axes", sa.JSON, nullable=False),
        sa.Column("progress", sa.LargeBinary, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], "fk_wandb_clients_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name="pk_wandb_clients"),
        sa.UniqueConstraint("run_pk", "key", name="uq_wandb_clients_run_pk_key"),
    )
    op.create_table(
        "wandb_inbox",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("client", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("due", sa.Double, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], "fk_wandb_inbox_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name="pk_wandb_inbox"),
        sa.UniqueConstraint(
            "run_pk", "client", "kind", "name", name="uq_wandb_inbox_run_pk_client_kind_name"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_wandb_inbox_due", "wandb_inbox", ["due"])
