"""A summary can be ahead of the others of its run."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("summaries", sa.Column("batch", sa.BigInteger(), nullable=True))
