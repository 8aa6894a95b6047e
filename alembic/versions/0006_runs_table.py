"""The runs table's index, and saved views. The server fills the index in the background, once it is up."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "names",
        sa.Column("pk", KEY, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("leaf", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("pk", name="pk_names"),
        sa.UniqueConstraint("name", name="uq_names_name"),
    )
    op.create_index("ix_names_leaf", "names", ["leaf"])
    op.create_table(
        "summaries",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("name_pk", KEY, nullable=False),
        sa.Column("number", sa.Double(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.Column("least", sa.Double(), nullable=True),
        sa.Column("greatest", sa.Double(), nullable=True),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("last_step", sa.BigInteger(), nullable=False),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_pk", "name_pk", name="pk_summaries"),
        _of_run("summaries"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_summaries_name_pk_number_run_pk", "summaries", ["name_pk", "number", "run_pk"])
    op.create_table(
        "summary_marks",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("run_pk", name="pk_summary_marks"),
        _of_run("summary_marks"),
    )
    op.create_table(
        "descriptions",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("sort_name", sa.Text(), nullable=False),
        sa.Column("words", sa.Text(), nullable=False),
        sa.Column("family", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("run_pk", name="pk_descriptions"),
        _of_run("descriptions"),
    )
    op.create_index("ix_descriptions_family", "descriptions", ["family"])
    op.create_table(
        "config_values",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("name_pk", KEY, nullable=False),
        sa.Column("number", sa.Double(), nullable=True),
        sa.Column("text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_pk", "name_pk", name="pk_config_values"),
        _of_run("config_values"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "run_tags",
        sa.Column("run_pk", KEY, nullable=False),
        sa.Column("tag", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_pk", "tag", name="pk_run_tags"),
        _of_run("run_tags"),
    )
    op.create_table(
        "views",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run_pk", KEY, nullable=True),
        sa.Column("page", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("query", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=True),
        sa.Column("updated", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_views"),
        sa.UniqueConstraint("page", "name", name="uq_views_page_name"),
        _of_run("views"),
    )


def _of_run(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["run_pk"], ["runs.pk"], name=f"fk_{table}_run_pk", ondelete="CASCADE")
