"""The tree of accounts, as far as planning needs it. Members and budgets are not part of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

MAX_ACCOUNTS: Final = 10_000
MAX_DEPTH: Final = 10
MAX_SHARES: Final = 2**32 - 1


@dataclass(frozen=True, slots=True)
class AccountNode:
    parent: str | None = None
    shares: int | None = 1
    """With None, its members and children compete as if they were its parent's."""
    member_shares: dict[str, int | None] = field(default_factory=dict)
    """A user who is not named has one share. All who have None count as one user."""


def lineage(tree: Mapping[str, AccountNode], account: str | None) -> tuple[str, ...]:
    """Return the account and then its ancestors. A name that is not in the tree has none."""
    names = []
    while account:
        names.append(account)
        account = tree[account].parent if account in tree else None
    return tuple(names)
