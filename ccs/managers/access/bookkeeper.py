"""Copies ended requests into the ledger, and adds running work to what the ledger says.

Its methods block, and may take long: call them in a thread. It has connections of its own.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from ccs.config.home import Home
from ccs.model.errors import CcsError
from ccs.model.time import Instant
from ccs.store import charges
from ccs.store.access import ledger
from ccs.store.access.ledger import Charge, Selection, Sum
from ccs.store.database import Database
from ccs.store.reader import Reader
from ccs.store.rows import Row

log = logging.getLogger(__name__)

_EVENTS_AT_ONCE = 5_000
_FEW_EVENTS = 100
"""At a time in the background, since every call waits for the interpreter meanwhile."""
_PAUSE_SECONDS, _SHORT_PAUSE_SECONDS = 5, 0.005


class Standing(NamedTuple):
    """Of one account, at one instant."""

    used: Sum
    waiting_cpu_seconds: int
    waiting_gpu_seconds: int
    other_unfinished: Sequence[Row]


class Bookkeeper:
    def __init__(self, home: Home, writer: Database) -> None:
        self._writer = writer
        self._ledger = Database.for_reading(home, "access")
        self._planning = Database.for_reading(home, "planning")
        self._lock = threading.Lock()
        with writer.reading() as connection:
            self._booked = ledger.booked_through(connection)
        self._kept: dict[Selection, Sum] = {}
        """Budgets ask the same at each submit, so their sums are kept up, not made anew."""

    async def run(self) -> NoReturn:
        while True:
            try:
                while not await asyncio.to_thread(self._catch_up_a_little):
                    await asyncio.sleep(_SHORT_PAUSE_SECONDS)
            except CcsError as error:
                log.warning("The ledger lags behind: %s", error)
            await asyncio.sleep(_PAUSE_SECONDS)

    def sums(self, selection: Selection, by: Sequence[str]) -> dict[tuple[str, ...], Sum]:
        with self._up_to_date():
            sums = ledger.sums(self._ledger, selection, by)
            for charge, share in self._running(selection):
                key = tuple(getattr(charge, name) for name in by)
                sums.setdefault(key, Sum()).add(charge, share)
            return sums

    def charges(self, selection: Selection, after_id: int, limit: int) -> list[Charge]:
        with self._up_to_date():
            found = ledger.charges(self._ledger, selection, after_id, limit)
            found += (charge for charge, _ in self._running(selection) if charge.id > after_id)
        return sorted(found, key=lambda charge: charge.id)[:limit]

    def standing(self, account: str, since: Instant) -> Standing:
        selection = Selection(since, account=account)
        with self._up_to_date():
            if selection not in self._kept:
                sums = ledger.sums(self._ledger, selection, ["account"])
                self._kept[selection] = sums.get((account,), Sum())
            kept = self._kept[selection]
            used = Sum(cpu_seconds=kept.cpu_seconds, gpu_seconds=kept.gpu_seconds)
            for charge, share in self._running(selection):
                used.add(charge, share)
            return Standing(used, *charges.outstanding(self._planning, account))

    def _catch_up_a_little(self) -> bool:
        """Returns whether nothing is left."""
        with self._lock, self._planning.reading():
            return self._book(_FEW_EVENTS)

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        """The block sees each request once: in the ledger, or else as unfinished."""
        with self._lock, self._planning.reading():
            while not self._book(_EVENTS_AT_ONCE):
                pass
            yield

    def _book(self, events: int) -> bool:
        store = Reader(self._planning)
        if (last := store.last_sequence()) != self._booked:  # It goes down after a restore.
            until = store.sequence_after(self._booked, events)
            ended = charges.ended(self._planning, self._booked, until)
            ledger.book(self._writer, ended, until)
            self._booked = until
            for selection, kept in self._kept.items():
                for charge, share in _selected(selection, ended):
                    kept.add(charge, share)
        return self._booked == last

    def _running(self, selection: Selection) -> Iterator[tuple[Charge, float]]:
        return _selected(selection, charges.begun(self._planning, int(time.time())))


def _selected(selection: Selection, some: Sequence[Charge]) -> Iterator[tuple[Charge, float]]:
    return ((it, share) for it in some if (share := selection.share(it)) is not None)
