"""No table changes, but the stored messages have fields that format 1 would ignore.

They are `Campaign.moves`, `Campaign.returns_to` and `Step.literals`.
"""

revision = "2"
down_revision = "1"


def upgrade() -> None:
    pass
