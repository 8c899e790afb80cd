"""The ledger of what each request has used, with sums computed by the database."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    case,
    cast,
    delete,
    func,
    insert,
    or_,
    select,
    update,
)

from ccs.model.time import FOREVER, Instant
from ccs.store.access.tables import counters, ledger
from ccs.store.database import Database

_BOOKED = counters.c.name == "booked"


class Charge(NamedTuple):
    id: int
    user: str
    account: str
    name: str
    jobs: int
    reservations: int
    """`jobs` and `reservations` are each 1 or 0. Both are 0 if the request never started."""
    start: Instant
    end: Instant
    cpu_seconds: int
    gpu_seconds: int
    cpu_time_ms: int | None = None
    peak_memory_mib: int | None = None
    deadline: Instant | None = None
    met: bool | None = None
    breach: str | None = None


@dataclass(slots=True)
class Sum:
    jobs: int = 0
    reservations: int = 0
    cpu_seconds: float = 0
    gpu_seconds: float = 0
    cpu_time_ms: float | None = None
    peak_memory_mib: int | None = None
    met: int = 0
    violated: int = 0

    def add(self, charge: Charge, share: float) -> "Sum":
        self.jobs += charge.jobs
        self.reservations += charge.reservations
        self.cpu_seconds += share * charge.cpu_seconds
        self.gpu_seconds += share * charge.gpu_seconds
        if charge.cpu_time_ms is not None:
            self.cpu_time_ms = (self.cpu_time_ms or 0) + share * charge.cpu_time_ms
        if charge.peak_memory_mib is not None:
            self.peak_memory_mib = max(self.peak_memory_mib or 0, charge.peak_memory_mib)
        self.met += charge.met is True
        self.violated += charge.met is False
        return self

    def merge(self, other: "Sum") -> None:
        for name in ("jobs", "reservations", "cpu_seconds", "gpu_seconds", "met", "violated"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        if other.cpu_time_ms is not None:
            self.cpu_time_ms = (self.cpu_time_ms or 0) + other.cpu_time_ms
        if other.peak_memory_mib is not None:
            self.peak_memory_mib = max(self.peak_memory_mib or 0, other.peak_memory_mib)


@dataclass(frozen=True, slots=True)
class Selection:
    """A filter on charges. `share` applies it in Python, and `where` and `shares` in SQL."""

    since: Instant = 0
    until: Instant = FOREVER
    user: str = ""
    accounts: frozenset[str] | None = None
    only_agreements: bool = False

    def share(self, charge: Charge) -> float | None:
        """Return the fraction of the charge that lies in the period, or None if not selected."""
        start, end = charge.start, charge.end
        if (
            self.user not in ("", charge.user)
            or (self.accounts is not None and charge.account not in self.accounts)
            or (self.only_agreements and charge.met is None)
            or not (start < self.until and (end > self.since or start >= self.since))
        ):
            return None
        return (min(end, self.until) - max(start, self.since)) / (end - start) if end > start else 1

    def where(self) -> list[ColumnElement[bool]]:
        column = ledger.c
        return [
            column.end >= self.since,
            column.start < self.until,
            or_(column.end > self.since, column.start >= self.since),
            *([column.user == self.user] if self.user else []),
            *([] if self.accounts is None else [column.account.in_(sorted(self.accounts))]),
            *([column.met.is_not(None)] if self.only_agreements else []),
        ]

    def shares(self) -> ColumnElement[Any]:
        start, end = ledger.c.start, ledger.c.end
        first = case((start < self.since, self.since), else_=start)
        last = case((end > self.until, self.until), else_=end)
        return case((end > start, cast(last - first, Double) / (end - start)), else_=1.0)


def booked_through(connection: Connection) -> int:
    """Return the number of the last planning event that the ledger has booked."""
    return int(connection.execute(select(counters.c.value).where(_BOOKED)).scalar_one())


def book(database: Database, charges: Sequence[Charge], sequence: int) -> None:
    with database.writing() as connection:
        if charges:
            # After a restore of an older planning store, a request can end once more.
            connection.execute(delete(ledger).where(ledger.c.id.in_([it.id for it in charges])))
            connection.execute(insert(ledger), [charge._asdict() for charge in charges])
        connection.execute(update(counters).where(_BOOKED).values(value=sequence))


def sums(database: Database, selection: Selection, by: Sequence[str]) -> dict[tuple[str, ...], Sum]:
    """Sum the selected charges, grouped `by` "user", "account" or both."""
    column, share, keys = ledger.c, selection.shares(), [ledger.c[name] for name in by]
    query = select(
        func.sum(column.jobs),
        func.sum(column.reservations),
        func.sum(share * column.cpu_seconds),
        func.sum(share * column.gpu_seconds),
        func.sum(share * column.cpu_time_ms),
        func.max(column.peak_memory_mib),
        func.count(case((column.met.is_(True), 1))),  # SQLite has FILTER only since 3.30.
        func.count(case((column.met.is_(False), 1))),
        *keys,
    )
    rows = database.rows(query.where(*selection.where()).group_by(*keys))
    return {tuple(row[8:]): Sum(int(row[0]), int(row[1]), *row[2:8]) for row in rows}


def charges(database: Database, selection: Selection, after_id: int, limit: int) -> list[Charge]:
    query = select(ledger).where(ledger.c.id > after_id, *selection.where())
    return [Charge(**row._asdict()) for row in database.rows(query.order_by("id").limit(limit))]
