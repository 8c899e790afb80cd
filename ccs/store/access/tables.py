"""The tables as they are now. A change here needs a migration, and a test compares the two."""

from sqlalchemy import BigInteger, Boolean, Column, Index, MetaData, Table, Text, UniqueConstraint

from ccs.store.tables import Id

metadata = MetaData()

# "booked": the last of the planning store's events that the ledger has taken in.
counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

# Revoked and expired tokens stay, so that an id in the audit trail means one token.
tokens = Table(
    "tokens",
    metadata,
    Column("id", Id, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("scopes", Text, nullable=False),
    Column("campaign", BigInteger),
    Column("acts_for", Text, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("expires", BigInteger, nullable=False),
    Column("revoked", BigInteger),
    Column("parent", BigInteger),
    Column("host", Text),
    Column("host_key", Text),
    UniqueConstraint("digest", name="one_token_a_digest"),
)

accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("members", Text, nullable=False),
    Column("default_for", Text, nullable=False),
    Column("period", Text, nullable=False),
    Column("cpu_seconds", BigInteger),
    Column("gpu_seconds", BigInteger),
    Column("parent", Text),
    Column("shares", BigInteger),
    Column("member_shares", Text, nullable=False),
    Column("limits", Text, nullable=False),
    Column("is_deleted", Boolean, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Id, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("user", Text, nullable=False),
    Column("via", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("details", Text, nullable=False),
    Column("outcome", Text, nullable=False),
)

# One row for each request that has ended. It outlasts the request's history.
ledger = Table(
    "ledger",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("user", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("jobs", BigInteger, nullable=False),
    Column("reservations", BigInteger, nullable=False),
    Column("start", BigInteger, nullable=False),
    Column("end", BigInteger, nullable=False),
    Column("cpu_seconds", BigInteger, nullable=False),
    Column("gpu_seconds", BigInteger, nullable=False),
    Column("cpu_time_ms", BigInteger),
    Column("peak_memory_mib", BigInteger),
    Column("deadline", BigInteger),
    Column("met", Boolean),
    Column("breach", Text),
    Index("ledger_by_end", "end"),
    Index("ledger_by_account", "account", "end"),
)
