"""Lets coroutines run transactions on the store's thread, and wait for a campaign to change."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ccs.campaigns.service.open_campaign import OpenCampaign
from ccs.campaigns.service.transactions import Transactions
from ccs.store.database import Database
from ccs.store.deferred_cancels import DeferredCancels

T = TypeVar("T")

_LONGEST_WAIT_SECONDS = 10.0
_LOOK_SECONDS = 1.0
"""Waiters also poll at this interval, since some things become due by time alone."""


class AsyncStore:
    def __init__(self, database: Database, cancels: DeferredCancels) -> None:
        loop = asyncio.get_running_loop()
        self._transactions = Transactions(
            database, lambda id: loop.call_soon_threadsafe(self._announce, id), cancels=cancels
        )
        self._thread = ThreadPoolExecutor(1, "store")
        self._changes: weakref.WeakValueDictionary[int, asyncio.Event]
        self._changes = weakref.WeakValueDictionary()

    async def ask(self, work: Callable[[Transactions], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(
            self._thread, work, self._transactions
        )

    async def do(self, id: int, user: str | None, work: Callable[[OpenCampaign], T]) -> T:
        def in_transaction(transactions: Transactions) -> T:
            with transactions.open(id, user) as open_campaign:
                return work(open_campaign)

        return await self.ask(in_transaction)

    async def until(
        self,
        id: int,
        user: str | None,
        work: Callable[[OpenCampaign], T],
        is_enough: Callable[[T], object],
        seconds: float,
        pause: float = 0.0,
    ) -> T:
        """Repeat `work` after each change, at least `pause` apart, until `is_enough` or timeout."""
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
