"""A node remembers which of its GPUs are out. Terms may name a part of a GPU, or a failure."""

from alembic import op
from sqlalchemy import Column, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("nodes", Column("gpus_out", Text))
