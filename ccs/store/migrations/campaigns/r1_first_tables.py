"""The first tables."""

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Integer,
    LargeBinary,
    Text,
    UniqueConstraint,
    text,
)

revision = "1"
down_revision = None

Id = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    counters = op.create_table(
        "counters",
        Column("name", Text, primary_key=True),
        Column("value", BigInteger, nullable=False),
    )
    op.bulk_insert(counters, [{"name": "id", "value": 0}])
    op.create_table(
        "campaigns",
        Column("id", Id, primary_key=True, autoincrement=False),
        Column("user", Text, nullable=False),
        Column("key", Text),
        Column("active", Boolean, nullable=False, index=True),
        Column("status", LargeBinary, nullable=False),
        UniqueConstraint("user", "key", name="one_campaign_a_key"),
    )
    op.create_table(
        "definitions",
        Column("campaign", Id, primary_key=True, autoincrement=False),
        Column("definition", LargeBinary, nullable=False),
    )
    op.create_table(
        "pilots",
        Column("campaign", BigInteger, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("pilot", LargeBinary, nullable=False),
    )
    op.create_table(
        "tasks",
        Column("id", Id, primary_key=True, autoincrement=False),
        Column("lane", BigInteger, nullable=False),
        Column("state", Integer, nullable=False),
        Column("rank", BigInteger, nullable=False),
        Column("blockers", Integer, nullable=False),
        Column("near", Text),
        Column("avoid", Text),
        Column("pilot", BigInteger),
        Column("batch", BigInteger),
        Column("serial", BigInteger, nullable=False, server_default="0"),
        Column("since", Double),
        Column("failures", Integer, nullable=False, server_default="0"),
        Column("losses", Integer, nullable=False, server_default="0"),
        Column("fingerprint", LargeBinary),
        Column("spec", LargeBinary, nullable=False),
        Column("history", LargeBinary),
    )
    for name, columns, where in (
        ("free", ["lane", "rank", "id"], text("state = 2")),
        ("near", ["lane", "near", "rank", "id"], text("state = 2 AND near IS NOT NULL")),
        ("leased", ["pilot"], text("pilot IS NOT NULL")),
        ("earlier", ["fingerprint"], text("fingerprint IS NOT NULL")),
    ):
        op.create_index(name, "tasks", columns, sqlite_where=where, postgresql_where=where)
    op.create_table(
        "edges",
        Column("parent", BigInteger, primary_key=True),
        Column("child", BigInteger, primary_key=True),
    )
    op.create_table(
        "gates",
        Column("lane", BigInteger, primary_key=True),
        Column("key", LargeBinary, primary_key=True),
        Column("holds", BigInteger, nullable=False),
    )
    op.create_index("unheld", "gates", ["lane", "holds"])
    op.create_table(
        "parts",
        Column("lane", BigInteger, nullable=False),
        Column("key", LargeBinary, nullable=False),
        Column("source", Integer, nullable=False),
        Column("name", LargeBinary, nullable=False),
        Column("node", Text, nullable=False),
        Column("spec", LargeBinary, nullable=False),
    )
    op.create_index("at_gate", "parts", ["lane", "key"])
