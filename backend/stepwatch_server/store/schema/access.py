"""Tokens and browser sessions. Only digests are stored, so a copy of the database opens nothing."""

from sqlalchemy import Column, Double, Table, Text

from stepwatch_server.store.schema.base import Key, metadata

tokens = Table(
    "tokens",
    metadata,
    Column("pk", Key, primary_key=True),
    Column("name", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("digest", Text, nullable=False, unique=True),
    Column("created", Double, nullable=False),
    # A revoked token's row stays: revoking the last one must not leave the server open.
    Column("revoked", Double),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    # No foreign key: 0 stands for the token in the server's environment.
    Column("token_pk", Key, nullable=False),
    Column("expires", Double, nullable=False),
)
