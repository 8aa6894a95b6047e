"""Bucket means of chunks. The server fills them in for existing chunks while it runs."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "chunk_means",
        sa.Column("chunk_pk", KEY, nullable=False),
        sa.Column("means", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["chunk_pk"], ["chunks.pk"], "fk_chunk_means_chunk_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("chunk_pk", name="pk_chunk_means"),
    )
