"""The outbox of notices. What has happened so far is no news."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text, UniqueConstraint

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "notices",
        Column("place", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("channel", "occasion", "body")),
        *(Column(name, BigInteger, nullable=False) for name in ("about", "number", "made")),
        Column("due", BigInteger),
        UniqueConstraint("about", "channel", "occasion", "number", name="one_notice_an_occasion"),
    )
    op.create_index("notices_by_due", "notices", ["channel", "due", "place"])
    op.execute(
        "INSERT INTO counters SELECT 'noticed', value - 1 FROM counters WHERE name = 'sequence'"
    )
