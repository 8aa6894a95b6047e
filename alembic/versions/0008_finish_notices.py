"""A channel may ask to hear of runs that finish."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column(
        "channels", sa.Column("notify_finished", sa.Boolean(), nullable=False, server_default=sa.false())
    )
