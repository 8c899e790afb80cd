"""The first tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, Text, UniqueConstraint

revision = "1"
down_revision = None

Id = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    counters = op.create_table(
        "counters", Column("name", Text, primary_key=True), *_columns(BigInteger, "value")
    )
    op.bulk_insert(counters, [{"name": "booked", "value": 0}])
    op.create_table(
        "tokens",
        Column("id", Id, primary_key=True),
        *_columns(Text, "digest name user scopes acts_for", optional="host host_key"),
        *_columns(BigInteger, "created expires", optional="campaign revoked parent"),
        UniqueConstraint("digest", name="one_token_a_digest"),
    )
    op.create_table(
        "accounts",
        Column("name", Text, primary_key=True),
        *_columns(Text, "members default_for period"),
        *_columns(BigInteger, optional="cpu_seconds gpu_seconds"),
    )
    op.create_table(
        "audit",
        Column("id", Id, primary_key=True),
        *_columns(BigInteger, "at"),
        *_columns(Text, "user via action details outcome"),
    )
    op.create_table(
        "ledger",
        Column("id", Id, primary_key=True, autoincrement=False),
        *_columns(Text, "user account name", optional="breach"),
        *_columns(BigInteger, "jobs reservations start end cpu_seconds gpu_seconds"),
        *_columns(BigInteger, optional="cpu_time_ms peak_memory_mib deadline"),
        Column("met", Boolean),
    )
    op.create_index("ledger_by_end", "ledger", ["end"])
    op.create_index("ledger_by_account", "ledger", ["account", "end"])


def _columns(kind: Any, needed: str = "", optional: str = "") -> list[Column[Any]]:
    return [
        Column(name, kind, nullable=name not in needed.split())
        for name in (*needed.split(), *optional.split())
    ]
