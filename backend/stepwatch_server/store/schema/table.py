"""What the runs table sorts and filters by. But for saved views, it can all be worked out again."""

from sqlalchemy import BigInteger, Column, Double, ForeignKey, Index, Table, Text, UniqueConstraint

from stepwatch_server.store.schema.base import Key, metadata, run_column

# Metric names and config keys, each once: thousands of runs share them.
names = Table(
    "names",
    metadata,
    Column("pk", Key, primary_key=True),
    Column("name", Text, nullable=False),
    # The name's last part in lower case, by which a search finds it.
    Column("leaf", Text, nullable=False),
    UniqueConstraint("name"),
    Index(None, "leaf"),
)

# A row per metric of a run, over the points that its chart shows.
summaries = Table(
    "summaries",
    metadata,
    run_column(primary_key=True),
    Column("name_pk", Key, primary_key=True),
    # The last value is in one of these two: `text` is NaN, Infinity or -Infinity.
    Column("number", Double),
    Column("text", Text),
    Column("least", Double),
    Column("greatest", Double),
    Column("size", BigInteger, nullable=False),
    Column("last_step", BigInteger, nullable=False),
    # Which stretches of which series were counted. A restart or a lower rank changes them.
    Column("basis", Text, nullable=False),
    # The last batch counted, if that is later than the run's mark says.
    Column("batch", BigInteger),
    Index(None, "name_pk", "number", "run_pk"),
    sqlite_with_rowid=False,
)

# The run's `last_batch` and `generation` when its summaries were made.
summary_marks = Table(
    "summary_marks",
    metadata,
    run_column(primary_key=True),
    Column("batch", BigInteger, nullable=False),
    Column("generation", BigInteger, nullable=False),
)

# An edit deletes a run's row. Its rows in `config_values` and `run_tags` are made again along with it.
descriptions = Table(
    "descriptions",
    metadata,
    run_column(primary_key=True),
    Column("sort_name", Text, nullable=False),
    Column("words", Text, nullable=False),
    # The same for the seeds of one setting.
    Column("family", Text),
    Index(None, "family"),
)

config_values = Table(
    "config_values",
    metadata,
    run_column(primary_key=True),
    Column("name_pk", Key, primary_key=True),
    Column("number", Double),
    Column("text", Text, nullable=False),
    sqlite_with_rowid=False,
)

run_tags = Table(
    "run_tags",
    metadata,
    run_column(primary_key=True),
    Column("tag", Text, primary_key=True),
)

views = Table(
    "views",
    metadata,
    Column("id", Text, primary_key=True),
    # Set for a view of one run's page.
    Column("run_pk", Key, ForeignKey("runs.pk", ondelete="CASCADE")),
    Column("page", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("query", Text, nullable=False),
    Column("author", Text),
    Column("updated", Double, nullable=False),
    UniqueConstraint("page", "name"),
)
