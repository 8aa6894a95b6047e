"""What all tables share."""

from sqlalchemy import BigInteger, Column, ForeignKey, Integer, MetaData

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# SQLite numbers rows by itself only for a column declared INTEGER, which is 64 bits wide there.
Key = BigInteger().with_variant(Integer(), "sqlite")


def run_column(*, primary_key: bool = False) -> Column[int]:
    """Every table that grows is keyed by run, and goes with it."""
    owner = ForeignKey("runs.pk", ondelete="CASCADE")
    return Column("run_pk", Key, owner, nullable=False, primary_key=primary_key)
