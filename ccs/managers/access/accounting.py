"""Copies ended requests into the ledger, and reports usage that includes running work.

The methods block and may take long, so call them in a thread. They use their own connections.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, NoReturn

from ccs.config.home import Home
from ccs.model.errors import CcsError
from ccs.model.time import Instant
from ccs.store import charges
from ccs.store.access import ledger
from ccs.store.access.accounts import Period
from ccs.store.access.ledger import Charge, Selection, Sum
from ccs.store.database import Database
from ccs.store.reader import Reader
from ccs.store.rows import Row

log = logging.getLogger(__name__)

_EVENTS_AT_ONCE = 5_000
_FEW_EVENTS = 100
"""The background batch is small, since every call waits for the interpreter meanwhile."""
_PAUSE_SECONDS, _SHORT_PAUSE_SECONDS = 5, 0.005


class Balance(NamedTuple):
    """What an account and those below it have used and have outstanding at one instant."""

    now: Instant
    used: Sum
    waiting_cpu_seconds: int
    waiting_gpu_seconds: int
    other_unfinished: Sequence[Row]


class Accounting:
    def __init__(self, home: Home, writer: Database) -> None:
        self._writer = writer
        self._ledger = Database.for_reading(home, "access")
        self._planning = Database.for_reading(home, "planning")
        self._lock = threading.Lock()
        with writer.reading() as connection:
            self._booked = ledger.booked_through(connection)
        self._kept: dict[str, tuple[Selection, Sum]] = {}
        """Running totals by account. Budgets need the same sums at each submit."""

    async def run(self) -> NoReturn:
        while True:
            try:
                while not await asyncio.to_thread(self._catch_up_a_little):
                    await asyncio.sleep(_SHORT_PAUSE_SECONDS)
            except CcsError as error:
                log.warning("The ledger lags behind: %s", error)
            await asyncio.sleep(_PAUSE_SECONDS)

    def sums(self, selection: Selection, by: Sequence[str]) -> dict[tuple[str, ...], Sum]:
        with self._up_to_date() as now:
            sums = ledger.sums(self._ledger, selection, by)
            for charge, share in self._running(selection, now):
                key = tuple(getattr(charge, name) for name in by)
                sums.setdefault(key, Sum()).add(charge, share)
            return sums

    def charges(self, selection: Selection, after_id: int, limit: int) -> list[Charge]:
        with self._up_to_date() as now:
            found = ledger.charges(self._ledger, selection, after_id, limit)
            found += (it for it, _ in self._running(selection, now) if it.id > after_id)
        return sorted(found, key=lambda charge: charge.id)[:limit]

    def balances(self, subtrees: Mapping[str, tuple[frozenset[str], Period]]) -> list[Balance]:
        """For each account, give the names of all in its subtree, and its budget's period."""
        with self._up_to_date() as now:
            running, balances = _by_account(charges.begun(self._planning, now)), []
            for account, (names, period) in subtrees.items():
                selection = Selection(period.start(now), accounts=names)
                if account not in self._kept or self._kept[account][0] != selection:
                    self._kept[account] = selection, (total := Sum())
                    for each in ledger.sums(self._ledger, selection, ["account"]).values():
                        total.merge(each)
                used = replace(self._kept[account][1])
                _add(used, selection, running)
                balances.append(Balance(now, used, *charges.outstanding(self._planning, names)))
            return balances

    def _catch_up_a_little(self) -> bool:
        """Book a few events, and return whether the ledger is now up to date."""
        with self._lock, self._planning.reading():
            return self._book(_FEW_EVENTS)

    @contextmanager
    def _up_to_date(self) -> Iterator[Instant]:
        """Catch up, so that the block sees each request once: in the ledger or as unfinished.

        The block gets the time to count with. The clock is read after the store's snapshot has
        begun, so nothing in the snapshot is metered beyond that time.
        """
        with self._lock, self._planning.reading():
            while not self._book(_EVENTS_AT_ONCE):
                pass
            yield int(time.time())

    def _book(self, events: int) -> bool:
        store = Reader(self._planning)
        if (last := store.last_sequence()) != self._booked:  # A restore can lower it.
            until = store.sequence_after(self._booked, events)
            ended = charges.ended(self._planning, self._booked, until)
            ledger.book(self._writer, ended, until)
            self._booked = until
            by_account = _by_account(ended)
            for selection, kept in self._kept.values():
                _add(kept, selection, by_account)
        return self._booked == last

    def _running(self, selection: Selection, now: Instant) -> Iterator[tuple[Charge, float]]:
        return _selected(selection, charges.begun(self._planning, now))


def _by_account(some: Sequence[Charge]) -> dict[str, list[Charge]]:
    found: dict[str, list[Charge]] = {}
    for charge in some:
        found.setdefault(charge.account, []).append(charge)
    return found


def _add(total: Sum, selection: Selection, by_account: Mapping[str, Sequence[Charge]]) -> None:
    for name in sorted(by_account.keys() & (selection.accounts or ())):
        for charge, share in _selected(selection, by_account[name]):
            total.add(charge, share)


def _selected(selection: Selection, some: Sequence[Charge]) -> Iterator[tuple[Charge, float]]:
    return ((it, share) for it in some if (share := selection.share(it)) is not None)
