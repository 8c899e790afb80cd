"""Accounts: their tree, who may charge work to each, and how much."""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

from sqlalchemy import delete, insert, select

from ccs.model.account_tree import AccountNode, lineage
from ccs.model.machine import Island, Limit
from ccs.model.time import Instant
from ccs.store.access.tables import accounts
from ccs.store.database import Database
from ccs.store.rows import Row


class Period(StrEnum):
    MONTH = "month"
    QUARTER = "quarter"
    YEAR = "year"
    EVER = "ever"

    def start(self, now: Instant) -> Instant:
        if self is Period.EVER:
            return 0
        months = {Period.MONTH: 1, Period.QUARTER: 3, Period.YEAR: 12}[self]
        today = datetime.fromtimestamp(now, UTC)
        first = today.month - (today.month - 1) % months
        return int(datetime(today.year, first, 1, tzinfo=UTC).timestamp())


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    members: frozenset[str] = frozenset()
    """Each member is a `user` or a `@group`."""
    default_for: frozenset[str] = frozenset()
    period: Period = Period.EVER
    cpu_seconds: int | None = None
    gpu_seconds: int | None = None
    parent: str | None = None
    shares: int | None = 1
    member_shares: dict[str, int | None] = field(default_factory=dict)
    limits: dict[str, dict[str, int]] = field(default_factory=dict)
    """The fields of each `Limit`, by its user: "" for all together, "*" for each, or a name."""
    is_deleted: bool = False
    """It is kept only so that its work and its past use still count for its parent."""

    @property
    def has_budget(self) -> bool:
        return self.cpu_seconds is not None or self.gpu_seconds is not None


class Accounts:
    """All accounts, cached in memory so that a submit costs no query."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._load()

    def save(self, *changed: Account) -> None:
        with self._database.writing() as connection:
            for account in changed:
                row = asdict(account) | {
                    "members": " ".join(sorted(account.members)),
                    "default_for": " ".join(sorted(account.default_for)),
                    "period": account.period.value,
                    "member_shares": json.dumps(account.member_shares, sort_keys=True),
                    "limits": json.dumps(account.limits, sort_keys=True),
                }
                connection.execute(delete(accounts).where(accounts.c.name == account.name))
                if account.parent or not account.is_deleted:
                    connection.execute(insert(accounts), row)
        self._load()

    def lineage(self, name: str | None) -> list[Account]:
        """Return the account and then its ancestors, without those that are deleted."""
        return [self.by_name[it] for it in lineage(self.tree, name) if it in self.by_name]

    def subtree(self, name: str) -> frozenset[str]:
        """Return the names of the account and of all below it, deleted or not."""
        return frozenset(self._subtrees.get(name, (name,)))

    def add_to(self, island: Island) -> Island:
        return island.with_accounts(self.tree, self.limits)

    def _load(self) -> None:
        rows = sorted(self._database.rows(select(accounts)), key=lambda row: row.name)
        self.with_deleted = {row.name: _account(row) for row in rows}
        self.by_name = {name: it for name, it in self.with_deleted.items() if not it.is_deleted}
        self.tree = {
            name: AccountNode(it.parent, it.shares, it.member_shares)
            for name, it in self.with_deleted.items()
        }
        self.limits = [
            Limit(user or None, name, None, qos=None, **values)
            for name, account in self.by_name.items()
            for user, values in account.limits.items()
        ]
        self._subtrees: dict[str, list[str]] = {}
        for name in self.tree:
            for ancestor in lineage(self.tree, name):
                self._subtrees.setdefault(ancestor, []).append(name)


def _account(row: Row) -> Account:
    return Account(
        name=row.name,
        members=frozenset(row.members.split()),
        default_for=frozenset(row.default_for.split()),
        period=Period(row.period),
        cpu_seconds=row.cpu_seconds,
        gpu_seconds=row.gpu_seconds,
        parent=row.parent,
        shares=row.shares,
        member_shares=json.loads(row.member_shares),
        limits=json.loads(row.limits),
        is_deleted=row.is_deleted,
    )
