"""A channel may ask for samples in its pages."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column(
        "channels", sa.Column("include_samples", sa.Boolean(), nullable=False, server_default=sa.false())
    )
