"""Accounts form a tree, and have shares and limits."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Text, false

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for column in (
        Column("parent", Text),
        Column("shares", BigInteger),
        Column("member_shares", Text, nullable=False, server_default="{}"),
        Column("limits", Text, nullable=False, server_default="{}"),
        Column("is_deleted", Boolean, nullable=False, server_default=false()),
    ):
        op.add_column("accounts", column)
    op.execute("UPDATE accounts SET shares = 1")
