"""The tables as they are now. A change here needs a migration, and a test compares the two."""

from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()

Id = BigInteger().with_variant(Integer, "sqlite")  # Only an INTEGER key is SQLite's row id.

# Not the highest id in use, so that ids never return, whatever is deleted.
counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

# One row a submit, so an array has its script and environment once. `id` is the array's, if any.
submissions = Table(
    "submissions",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("user", Text, nullable=False),
    Column("key", Text),
    Column("command", LargeBinary, nullable=False),  # A ccs.v1.Command.
    UniqueConstraint("user", "key", name="one_submission_a_key"),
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
    Column("real_state", Text, nullable=False),  # What is shown as waiting may hold its nodes.
    Column("reason", Text),
    Column("progress", Text, nullable=False),
    Column("stopping", Text),
    Column("promise", BigInteger),
    Column("slot", Text),  # Only if it is firm.
    Column("placement", Text),
    Column("attempt", Integer, nullable=False),
    Column("started", BigInteger),
    Column("ended", BigInteger),  # It may still hold its nodes, while they are restored.
    # As users see them. For an ordinary request, as of the row's last change: moves are not stored.
    Column("start", BigInteger),
    Column("end", BigInteger),
    Column("exit_code", Integer),
    Index("requests_by_state", "state", "id"),
    Index("requests_by_real_state", "real_state"),
    Index("requests_by_array", "array_id", "array_index"),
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
    Column("cause", Text),  # For programs, where `what` leaves it open.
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
)

# One that has been delivered stays, without its body, so that an array sends no second one.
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
