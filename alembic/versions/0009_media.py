"""Samples, histograms and console lines."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _create(name: str, columns: dict[str, Any], unique: tuple[str, ...] = ()) -> None:
    op.create_table(
        name,
        *(
            sa.Column(column, kind, nullable=False)
            for column, kind in {"pk": KEY, "run_pk": KEY, **columns}.items()
        ),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], f"fk_{name}_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pk", name=f"pk_{name}"),
        *([sa.UniqueConstraint(*unique, name=f"uq_{name}_{'_'.join(unique)}")] if unique else []),
    )


def upgrade() -> None:
    _create(
        "media_series",
        {
            "kind": sa.Text,
            "name": sa.Text,
            "attempt_pk": KEY,
            "rank": sa.Integer,
            "first_step": sa.BigInteger,
        },
        unique=("run_pk", "kind", "name", "attempt_pk", "rank"),
    )
    at_step = {"series_pk": KEY, "step": sa.BigInteger, "time": sa.Double, "identity": sa.LargeBinary}
    once = ("run_pk", "series_pk", "step", "identity")
    sizes = {"size": sa.Integer, "table_size": sa.Integer, "table_digest": sa.LargeBinary}
    _create("samples", {**at_step, **sizes, "payload": sa.LargeBinary}, unique=once)
    _create("histograms", {**at_step, "spread": sa.Double, "payload": sa.LargeBinary}, unique=once)
    lines = {"first_line": sa.BigInteger, "end_line": sa.BigInteger}
    _create("console", {"series_pk": KEY, **lines, "time": sa.Double, "payload": sa.LargeBinary})
    op.create_index("ix_console_run_pk_series_pk_end_line", "console", ["run_pk", "series_pk", "end_line"])
    op.create_index("ix_console_run_pk_pk", "console", ["run_pk", "pk"])
