"""Alerts, the incidents that group them, and all that gets them to people. Times are Unix seconds."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    false,
)

from stepwatch_server.store.schema.base import Key, metadata, run_column


def _parent(name: str, table: str, *, nullable: bool = False, primary_key: bool = False) -> Column[int]:
    key = ForeignKey(f"{table}.pk", ondelete="CASCADE")
    return Column(name, Key, key, nullable=nullable, primary_key=primary_key)


# The keys of incidents, alerts, silences and channels are their ids in the API, so none is used twice.
incidents = Table(
    "incidents",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    # Of the worst alert that is firing or, once none is, of the worst there was.
    Column("severity", Text, nullable=False),
    Column("opened_at", Double, nullable=False),
    Column("resolved_at", Double),
    Column("acknowledged_at", Double),
    Column("acknowledged_by", Text),
    # Why a page that is due is in no channel's outbox yet.
    Column("withheld", Text),
    Column("withheld_since", Double),
    Column("verdict", Text),
    Column("verdict_reason", Text),
    Column("verdict_by", Text),
    Index(None, "withheld"),
    Index(None, "run_pk"),
    Index(None, "resolved_at", "run_pk"),
    sqlite_autoincrement=True,
)

alerts = Table(
    "alerts",
    metadata,
    Column("pk", Key, primary_key=True),
    run_column(),
    _parent("incident_pk", "incidents"),
    # The run's newest attempt when the alert reached its severity.
    Column("attempt_pk", Key),
    Column("fired_at", Double, nullable=False),
    Column("resolved_at", Double),
    Column("ending", Text),
    # False once it is only history: the same episode, found again, is then a new alert.
    Column("tracked", Boolean, nullable=False),
    Column("acted", Boolean, nullable=False),
    # Copied out of `finding`, to filter by.
    Column("rule", Text, nullable=False),
    Column("severity", Text, nullable=False),
    Column("encoding", Integer, nullable=False),
    Column("finding", LargeBinary, nullable=False),
    Column("words", Text),  # the finding's, in lower case, to search
    Index(None, "run_pk", "rule"),
    Index(None, "incident_pk"),
    Index(None, "resolved_at", "run_pk"),
    sqlite_autoincrement=True,
)

silences = Table(
    "silences",
    metadata,
    Column("pk", Key, primary_key=True),
    _parent("run_pk", "runs", nullable=True),
    Column("project", Text),
    Column("rule", Text),
    Column("reason", Text, nullable=False),
    Column("author", Text),
    Column("created", Double, nullable=False),
    Column("expires", Double, nullable=False),
    sqlite_autoincrement=True,
)

channels = Table(
    "channels",
    metadata,
    Column("pk", Key, primary_key=True),
    Column("name", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("url", Text, nullable=False),
    Column("secret", Text),
    Column("projects", JSON, nullable=False),
    Column("min_severity", Text, nullable=False),
    # The variable that a managed channel comes from. Unique, for replicas that start together.
    Column("managed_by", Text, unique=True),
    # Nobody sends before this time: it is the rate limit, the back-off and, with `lease`, a sender's claim.
    Column("free_at", Double, nullable=False),
    Column("lease", Text),
    Column("failed_tries", Integer, nullable=False),
    Column("last_time", Double),
    Column("last_ok", Boolean),
    Column("last_detail", Text),
    Column("owners", JSON),
    Column("tags", JSON),
    Column("escalate_after", Double),
    Column("notify_finished", Boolean, nullable=False, server_default=false()),
    Column("include_samples", Boolean, nullable=False, server_default=false()),
    sqlite_autoincrement=True,
)

# What a channel has been told about an incident, counting what waits for it in the outbox.
pages = Table(
    "pages",
    metadata,
    _parent("incident_pk", "incidents", primary_key=True),
    _parent("channel_pk", "channels", primary_key=True),
    Column("severity", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("state", Text),
    Column("dismissed_by", Text),
    Index(None, "state"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("pk", Key, primary_key=True),
    _parent("channel_pk", "channels"),
    _parent("run_pk", "runs", nullable=True),
    Column("encoding", Integer, nullable=False),
    Column("notice", LargeBinary, nullable=False),
    # Copied out of `notice`; a test message has neither, and a finish has no incident.
    Column("incident_pk", Key),
    Column("event", Text),
    # Set once the channel has refused this notice for its content.
    Column("refusal", Text),
    Column("retry_at", Double),
    Index(None, "channel_pk", "pk"),
    Index(None, "incident_pk"),
    sqlite_autoincrement=True,
)

owners = Table(
    "owners",
    metadata,
    Column("name", Text, primary_key=True),
    Column("slack_member", Text, nullable=False),
)

rule_definitions = Table(
    "rule_definitions",
    metadata,
    Column("name", Text, primary_key=True),
    # Random, and new on every edit: replicas compare these to learn that rules have changed.
    Column("revision", Text, nullable=False),
    # JSON: one, or a list of tunings. Kept as text because a threshold may be infinite.
    Column("definition", Text, nullable=False),
    Column("author", Text),
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
)
