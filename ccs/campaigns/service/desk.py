"""Lets coroutines use the books, and wait for a campaign to change."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ccs.campaigns.service.books import Books
from ccs.campaigns.service.ledger import Ledger
from ccs.store.database import Database

T = TypeVar("T")

_LONGEST_WAIT_SECONDS = 10.0
_LOOK_SECONDS = 1.0
"""Some things become due by time alone."""


class Desk:
    def __init__(self, database: Database) -> None:
        loop = asyncio.get_running_loop()
        self._books = Books(database, lambda id: loop.call_soon_threadsafe(self._announce, id))
        self._thread = ThreadPoolExecutor(1, "store")
        self._changes: weakref.WeakValueDictionary[int, asyncio.Event]
        self._changes = weakref.WeakValueDictionary()

    async def ask(self, work: Callable[[Books], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, self._books)

    async def do(self, id: int, user: str | None, work: Callable[[Ledger], T]) -> T:
        def in_transaction(books: Books) -> T:
            with books.open(id, user) as ledger:
                return work(ledger)

        return await self.ask(in_transaction)

    async def until(
        self,
        id: int,
        user: str | None,
        work: Callable[[Ledger], T],
        is_enough: Callable[[T], object],
        seconds: float,
        pause: float = 0.0,
    ) -> T:
        """Do `work` again after each change, but no sooner than after `pause`."""
        give_up = time.monotonic() + (min(seconds, _LONGEST_WAIT_SECONDS) if seconds > 0 else 0)
        while True:
            change = self._changes.setdefault(id, asyncio.Event())
            outcome = await self.do(id, user, work)
            if is_enough(outcome) or (left := give_up - time.monotonic()) <= 0:
                return outcome
            await asyncio.sleep(pause)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(left, _LOOK_SECONDS)):
                    await change.wait()

    def _announce(self, id: int) -> None:
        if change := self._changes.pop(id, None):
            change.set()
