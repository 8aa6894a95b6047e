"""Alerts, incidents, silences, channels, the outbox and saved rules."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "channels",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=True),
        sa.Column("projects", sa.JSON(), nullable=False),
        sa.Column("min_severity", sa.Text(), nullable=False),
        sa.Column("managed_by", sa.Text(), nullable=True),
        sa.Column("free_at", sa.Double(), nullable=False),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("failed_tries", sa.Integer(), nullable=False),
        sa.Column("last_time", sa.Double(), nullable=True),
        sa.Column("last_ok", sa.Boolean(), nullable=True),
        sa.Column("last_detail", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_channels")),
        sa.UniqueConstraint("managed_by", name=op.f("uq_channels_managed_by")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "rule_definitions",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=True),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("updated", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_rule_definitions")),
    )
    op.create_table(
        "incidents",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("severity", sa.Text(), nullable=False),
        sa.Column("opened_at", sa.Double(), nullable=False),
        sa.Column("resolved_at", sa.Double(), nullable=True),
        sa.Column("acknowledged_at", sa.Double(), nullable=True),
        sa.Column("acknowledged_by", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["run_pk"], ["runs.pk"], name=op.f("fk_incidents_run_pk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_incidents")),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_incidents_resolved_at_run_pk", "incidents", ["resolved_at", "run_pk"])
    op.create_index("ix_incidents_run_pk", "incidents", ["run_pk"])

    op.create_table(
        "outbox",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("channel_pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=True),
        sa.Column("encoding", sa.Integer(), nullable=False),
        sa.Column("notice", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["channel_pk"], ["channels.pk"], name=op.f("fk_outbox_channel_pk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_outbox_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_outbox")),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_outbox_channel_pk_pk", "outbox", ["channel_pk", "pk"])

    op.create_table(
        "silences",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=True),
        sa.Column("project", sa.Text(), nullable=True),
        sa.Column("rule", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=True),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_silences_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_silences")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "alerts",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("incident_pk", KEY, nullable=False),
        sa.Column("attempt_pk", KEY, nullable=True),
        sa.Column("fired_at", sa.Double(), nullable=False),
        sa.Column("resolved_at", sa.Double(), nullable=True),
        sa.Column("ending", sa.Text(), nullable=True),
        sa.Column("tracked", sa.Boolean(), nullable=False),
        sa.Column("acted", sa.Boolean(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("severity", sa.Text(), nullable=False),
        sa.Column("encoding", sa.Integer(), nullable=False),
        sa.Column("finding", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["incident_pk"], ["incidents.pk"], name=op.f("fk_alerts_incident_pk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=op.f("fk_alerts_run_pk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name=op.f("pk_alerts")),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_alerts_incident_pk", "alerts", ["incident_pk"])
    op.create_index("ix_alerts_resolved_at_run_pk", "alerts", ["resolved_at", "run_pk"])
    op.create_index("ix_alerts_run_pk_rule", "alerts", ["run_pk", "rule"])

    op.create_table(
        "pages",
        sa.Column("incident_pk", KEY, nullable=False),
        sa.Column("channel_pk", KEY, nullable=False),
        sa.Column("severity", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["channel_pk"], ["channels.pk"], name=op.f("fk_pages_channel_pk"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["incident_pk"], ["incidents.pk"], name=op.f("fk_pages_incident_pk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("incident_pk", "channel_pk", name=op.f("pk_pages")),
    )
