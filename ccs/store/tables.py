"""The tables as they are now. A change here needs a migration, and a test compares the two."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData()

Id = BigInteger().with_variant(Integer, "sqlite")  # Only an INTEGER key is SQLite's row id.


def _index_where_given(name: str, first: str, second: str) -> Index:
    given = text(f"{first} IS NOT NULL")
    return Index(name, first, second, sqlite_where=given, postgresql_where=given)


# Ids come from a counter and not from the highest in use, so that deleted ids are never reused.
counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

# One row for each submit, so that an array stores its command once, under the array's id.
submissions = Table(
    "submissions",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("user", Text, nullable=False),
    Column("key", Text),
    Column("command", LargeBinary, nullable=False),  # A ccs.v1.Command.
    Column("retry_of", BigInteger),  # The original submission, even for a retry of a retry.
    UniqueConstraint("user", "key", name="one_submission_a_key"),
    Index("submissions_by_retry_of", "retry_of"),
)

requests = Table(
    "requests",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("user", Text, nullable=False),
    Column("submitted", BigInteger, nullable=False),
    Column("array_id", BigInteger),
    Column("array_index", BigInteger),
    Column("array_at_once", BigInteger),
    Column("terms", Text, nullable=False),
    Column("duration", BigInteger, nullable=False),
    Column("nodes", BigInteger, nullable=False),
    Column("cpus", BigInteger, nullable=False),
    Column("memory_mib", BigInteger, nullable=False),
    Column("gpus", BigInteger, nullable=False),
    Column("state", Text, nullable=False),  # As users see it.
    Column("real_state", Text, nullable=False),  # A request shown as waiting may hold nodes.
    Column("reason", Text),
    Column("progress", Text, nullable=False),
    Column("stopping", Text),
    Column("promise", BigInteger),
    Column("slot", Text),  # Only firm slots are stored.
    Column("placement", Text),
    Column("attempt", Integer, nullable=False),
    Column("started", BigInteger),
    Column("ended", BigInteger),  # It may still hold its nodes, while they are restored.
    # The times that users see. Moves of an ordinary slot are not stored, so they may be stale.
    Column("start", BigInteger),
    Column("end", BigInteger),
    Column("exit_code", Integer),
    # The next four repeat parts of the terms, for queries. `search_keys.py` derives them.
    Column("account", Text),
    Column("has_plain_cost", Boolean, nullable=False),  # It can cost its size times its duration.
    Column("folded_name", Text, nullable=False),  # No index helps to find a part of a name.
    Column("label_set", Text),
    _index_where_given("requests_by_account", "account", "state"),
    _index_where_given("requests_by_label_set", "label_set", "id"),
    Index("requests_by_state", "state", "id"),
    Index("requests_by_real_state", "real_state"),
    Index("requests_by_array", "array_id", "array_index"),
)

# The members of each set of labels, as digests. All elements of an array share one set.
labels = Table(
    "labels",
    metadata,
    Column("label_set", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Index("labels_by_label", "label", "label_set"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("request_id", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("started", BigInteger, nullable=False),
    Column("released", BigInteger),
    Column("placement", Text, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("sequence", Id, primary_key=True, autoincrement=False),
    Column("request_id", BigInteger, nullable=False),
    Column("array_id", BigInteger),
    Column("at", BigInteger, nullable=False),
    Column("what", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("cause", Text),  # A machine-readable cause, where `what` leaves it open.
    Index("events_by_request", "request_id"),
)

# The state of each node that has ever been up.
nodes = Table(
    "nodes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("down", Text),
    Column("deployed", Text),
    Column("drained", Text),
    Column("unwell", Text),
    Column("changed", BigInteger),  # When the rest of the row last changed.
    Column("gpus_out", Text),
)

# A delivered notice stays, without its body, so that an array does not send it again.
notices = Table(
    "notices",
    metadata,
    Column("place", Id, primary_key=True),
    Column("channel", Text, nullable=False),
    Column("about", BigInteger, nullable=False),  # A request, or the array that it is in.
    Column("occasion", Text, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
    Column("made", BigInteger, nullable=False),
    Column("due", BigInteger),
    UniqueConstraint("about", "channel", "occasion", "number", name="one_notice_an_occasion"),
    Index("notices_by_due", "channel", "due", "place"),
)
