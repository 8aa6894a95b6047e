"""Points: first in the journal, a row per batch, then sealed into chunks, a row per stretch of a series."""

from sqlalchemy import (
    BigInteger,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
)

from stepwatch_server.store.schema.base import Key, metadata, run_column

series = Table(
    "series",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("name", Text, nullable=False),
    Column("attempt_pk", Key, nullable=False),
    Column("rank", Integer, nullable=False),
    Column("first_step", BigInteger, nullable=False),
    UniqueConstraint("run_pk", "name", "attempt_pk", "rank"),
)

journal = Table(
    "journal",
    metadata,
    run_column(primary_key=True),
    Column("batch", BigInteger, primary_key=True),
    Column("attempt_pk", Key, nullable=False),
    Column("rank", Integer, nullable=False),
    Column("first_step", BigInteger, nullable=False),
    Column("last_step", BigInteger, nullable=False),
    Column("encoding", Integer, nullable=False),
    Column("frames", LargeBinary, nullable=False),
)

chunks = Table(
    "chunks",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    Column("series_pk", Key, nullable=False),
    Column("first_step", BigInteger, nullable=False),
    Column("last_step", BigInteger, nullable=False),
    Column("size", Integer, nullable=False),
    Column("encoding", Integer, nullable=False),
    # The points that a chart needs when its buckets are `outline_width` steps or wider.
    Column("outline_width", BigInteger),
    Column("outline", LargeBinary),
    # Last, so that SQLite reads the columns above without touching its overflow pages.
    Column("payload", LargeBinary, nullable=False),
    Index(None, "run_pk", "series_pk", "last_step"),
)

# For each chunk with an outline, the means of the same buckets. A column added to `chunks` would lie behind
# the payload.
chunk_means = Table(
    "chunk_means",
    metadata,
    Column("chunk_pk", Key, ForeignKey("chunks.pk", ondelete="CASCADE"), primary_key=True),
    Column("means", LargeBinary, nullable=False),
)
