"""A submission remembers what it is a retry of, and a node when its state has changed."""

from alembic import op
from sqlalchemy import BigInteger, Column

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("submissions", Column("retry_of", BigInteger))
    op.create_index("submissions_by_retry_of", "submissions", ["retry_of"])
    op.add_column("nodes", Column("changed", BigInteger))
