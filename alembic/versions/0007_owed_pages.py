"""Pages that stay owed, verdicts, and routing by owner."""

import time

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

_UNANSWERED = "resolved_at IS NULL AND acknowledged_at IS NULL"
# Until now a refusal dropped the page, left it on record as told, and marked the channel like this.
_DROPPED = f"""
    channel_pk IN (SELECT pk FROM channels WHERE NOT last_ok AND failed_tries = 0)
    AND incident_pk IN (SELECT pk FROM incidents WHERE {_UNANSWERED})
    AND NOT EXISTS (
        SELECT 1 FROM outbox
        WHERE outbox.channel_pk = pages.channel_pk AND outbox.incident_pk = pages.incident_pk
    )
"""
_RAISED_IN_A_SILENCE = f"""
    {_UNANSWERED} AND EXISTS (
        SELECT 1 FROM silences, runs, alerts
        WHERE runs.pk = incidents.run_pk AND alerts.incident_pk = incidents.pk
            AND silences.expires > :now AND alerts.fired_at >= silences.created
            AND coalesce(silences.run_pk, runs.pk) = runs.pk
            AND coalesce(silences.project, runs.project) = runs.project
            AND coalesce(silences.rule, alerts.rule) = alerts.rule
    ) AND run_pk IN (SELECT pk FROM runs WHERE source NOT IN ('import', 'demo'))
    AND EXISTS (SELECT 1 FROM channels)
"""


def upgrade() -> None:
    _add_columns()
    op.create_index("ix_incidents_withheld", "incidents", ["withheld"])
    op.create_index("ix_outbox_incident_pk", "outbox", ["incident_pk"])
    op.create_index("ix_pages_state", "pages", ["state"])
    op.create_table(
        "owners",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("slack_member", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_owners"),
    )
    connection = op.get_bind()
    _copy_out_of_blobs(connection)
    withhold = "UPDATE incidents SET withheld_since = opened_at, withheld = "
    connection.execute(sa.text(f"{withhold} 'silenced' WHERE {_RAISED_IN_A_SILENCE}"), {"now": time.time()})
    op.execute(f"{withhold} 'no_channel' WHERE pk IN (SELECT incident_pk FROM pages WHERE {_DROPPED})")
    op.execute(f"DELETE FROM pages WHERE {_DROPPED}")


def _add_columns() -> None:
    for table, name, kind in (
        ("incidents", "withheld", sa.Text()),
        ("incidents", "withheld_since", sa.Double()),
        ("incidents", "verdict", sa.Text()),
        ("incidents", "verdict_reason", sa.Text()),
        ("incidents", "verdict_by", sa.Text()),
        ("alerts", "words", sa.Text()),
        ("channels", "owners", sa.JSON()),
        ("channels", "tags", sa.JSON()),
        ("channels", "escalate_after", sa.Double()),
        ("pages", "state", sa.Text()),
        ("pages", "dismissed_by", sa.Text()),
        ("outbox", "incident_pk", KEY),
        ("outbox", "event", sa.Text()),
        ("outbox", "refusal", sa.Text()),
        ("outbox", "retry_at", sa.Double()),
    ):
        op.add_column(table, sa.Column(name, kind, nullable=True))
    op.execute("UPDATE channels SET owners = '[]', tags = '[]'")
    op.execute("UPDATE pages SET state = 'open'")


def _copy_out_of_blobs(connection: sa.Connection) -> None:
    for pk, blob in connection.execute(sa.text("SELECT pk, notice FROM outbox")).all():
        notice = msgspec.msgpack.decode(blob)
        connection.execute(
            sa.text("UPDATE outbox SET incident_pk = :incident, event = :event WHERE pk = :pk"),
            {"pk": pk, "incident": notice.get("incident"), "event": notice.get("event")},
        )
    for pk, blob in connection.execute(sa.text("SELECT pk, finding FROM alerts")).all():
        finding = msgspec.msgpack.decode(blob)
        words = " ".join(finding[part] for part in ("rule", "title", "message")).lower().replace("\0", "")
        connection.execute(
            sa.text("UPDATE alerts SET words = :words WHERE pk = :pk"), {"pk": pk, "words": words}
        )
