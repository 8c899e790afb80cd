"""The first tables."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text, UniqueConstraint

revision = "1"
down_revision = None

Id = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    counters = op.create_table(
        "counters",
        Column("name", Text, primary_key=True),
        Column("value", BigInteger, nullable=False),
    )
    first = {"id": 1, "sequence": 1, "noticed": 0}
    op.bulk_insert(counters, [{"name": name, "value": value} for name, value in first.items()])
    op.create_table(
        "submissions",
        Column("id", Id, primary_key=True, autoincrement=False),
        Column("user", Text, nullable=False),
        Column("key", Text),
        Column("command", LargeBinary, nullable=False),
        UniqueConstraint("user", "key", name="one_submission_a_key"),
    )
    op.create_table(
        "requests",
        Column("id", Id, primary_key=True, autoincrement=False),
        *(
            Column(name, Text, nullable=False)
            for name in ("user", "terms", "state", "real_state", "progress")
        ),
        *(Column(name, Text) for name in ("reason", "stopping", "slot", "placement")),
        *(
            Column(name, BigInteger, nullable=False)
            for name in ("submitted", "duration", "nodes", "cpus", "memory_mib", "gpus")
        ),
        *(Column(name, BigInteger) for name in ("array_id", "array_index", "array_at_once")),
        *(Column(name, BigInteger) for name in ("promise", "started", "ended", "start", "end")),
        Column("attempt", Integer, nullable=False),
        Column("exit_code", Integer),
    )
    op.create_index("requests_by_state", "requests", ["state", "id"])
    op.create_index("requests_by_real_state", "requests", ["real_state"])
    op.create_index("requests_by_array", "requests", ["array_id", "array_index"])
    op.create_table(
        "attempts",
        Column("request_id", BigInteger, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("started", BigInteger, nullable=False),
        Column("released", BigInteger),
        Column("placement", Text, nullable=False),
    )
    op.create_table(
        "events",
        Column("sequence", Id, primary_key=True, autoincrement=False),
        *(Column(name, BigInteger, nullable=False) for name in ("request_id", "at")),
        Column("array_id", BigInteger),
        *(Column(name, Text, nullable=False) for name in ("what", "state", "text")),
        Column("cause", Text),
    )
    op.create_index("events_by_request", "events", ["request_id"])
    op.create_table(
        "nodes",
        Column("name", Text, primary_key=True),
        *(Column(name, Text) for name in ("down", "deployed", "drained", "unwell")),
    )
    op.create_table(
        "notices",
        Column("place", Id, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("channel", "occasion", "body")),
        *(Column(name, BigInteger, nullable=False) for name in ("about", "number", "made")),
        Column("due", BigInteger),
        UniqueConstraint("about", "channel", "occasion", "number", name="one_notice_an_occasion"),
    )
    op.create_index("notices_by_due", "notices", ["channel", "due", "place"])
