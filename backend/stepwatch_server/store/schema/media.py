"""Samples, histograms and console lines. Payloads come last, so that SQLite reads the rest without them."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text, UniqueConstraint

from stepwatch_server.store.schema.base import Key, metadata, run_column

media_series = Table(
    "media_series",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),  # of the table, the histogram or the console's stream
    Column("attempt_pk", Key, nullable=False),
    Column("rank", Integer, nullable=False),
    Column("first_step", BigInteger, nullable=False),
    UniqueConstraint("run_pk", "kind", "name", "attempt_pk", "rank"),
)

samples = Table(
    "samples",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("series_pk", Key, nullable=False),
    Column("step", BigInteger, nullable=False),
    Column("time", Double, nullable=False),
    Column("identity", LargeBinary, nullable=False),  # the same if it is sent again
    Column("size", Integer, nullable=False),
    # Of the whole table as it was sent, old rows and all. The next one may begin with it.
    Column("table_size", Integer, nullable=False),
    Column("table_digest", LargeBinary, nullable=False),
    Column("payload", LargeBinary, nullable=False),
    UniqueConstraint("run_pk", "series_pk", "step", "identity"),
)

histograms = Table(
    "histograms",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("series_pk", Key, nullable=False),
    Column("step", BigInteger, nullable=False),
    Column("time", Double, nullable=False),
    Column("identity", LargeBinary, nullable=False),
    Column("spread", Double, nullable=False),  # from its first edge to its last; inf with non-finite values
    Column("payload", LargeBinary, nullable=False),
    UniqueConstraint("run_pk", "series_pk", "step", "identity"),
)

console = Table(
    "console",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("series_pk", Key, nullable=False),
    Column("first_line", BigInteger, nullable=False),
    Column("end_line", BigInteger, nullable=False),  # one past the last
    Column("time", Double, nullable=False),
    Column("payload", LargeBinary, nullable=False),
    Index(None, "run_pk", "series_pk", "end_line"),
    Index(None, "run_pk", "pk"),
)
