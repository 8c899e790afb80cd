"""Accounts: who may charge work to each, and how much."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from enum import StrEnum

from sqlalchemy import delete, insert, select

from ccs.model.time import Instant
from ccs.store.access.tables import accounts
from ccs.store.database import Database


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

    @property
    def has_budget(self) -> bool:
        return self.cpu_seconds is not None or self.gpu_seconds is not None


class Accounts:
    """All accounts, cached in memory so that a submit costs no query."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.by_name = self._load()

    def save(self, *changed: Account) -> None:
        with self._database.writing() as connection:
            for account in changed:
                row = asdict(account) | {
                    "members": " ".join(sorted(account.members)),
                    "default_for": " ".join(sorted(account.default_for)),
                    "period": account.period.value,
                }
                connection.execute(delete(accounts).where(accounts.c.name == account.name))
                connection.execute(insert(accounts), row)
        self.by_name = self._load()

    def delete(self, name: str) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(accounts).where(accounts.c.name == name))
        self.by_name = self._load()

    def _load(self) -> dict[str, Account]:
        return {
            row.name: Account(
                row.name,
                frozenset(row.members.split()),
                frozenset(row.default_for.split()),
                Period(row.period),
                row.cpu_seconds,
                row.gpu_seconds,
            )
            for row in sorted(self._database.rows(select(accounts)), key=lambda row: row.name)
        }
