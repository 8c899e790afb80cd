"""Rate limits: a user who asks for more than a fair share of the managers' time has to wait.

A fixed number of calls a second would be too few for a workflow on an idle island, and too many
for listings of a thousand rows. So calls are charged the time that they take of the event loop.
What they take of the planner cannot be measured from here, and is bounded by lanes.
"""

import asyncio
import types
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Hashable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from time import monotonic
from typing import Any, Final, TypeVar

from ccs.model import limits
from ccs.model.errors import Busy

T = TypeVar("T")

_COMPANY_SECONDS = 60.0
"""For this long after another user's call, a user must share the manager's time."""
_ALONE = 0.8
"""A lone user's share of the time. The rest drains gRPC's queue, so that newcomers get in."""
_CREDIT_SECONDS = 0.25
_MOST_DEBT_SECONDS = 2.0
_LEAST_IN_GRPC, _MOST_IN_GRPC = 0.0001, 0.05
_IDLE_SHARES = 10_000


class Lane(Enum):
    """A class of calls that make another process or thread work."""

    CHANGES = auto()
    BATCHES = auto()
    SEARCHES = auto()
    REPORTS = auto()


WIDTHS: Final = {Lane.CHANGES: 128, Lane.BATCHES: 4, Lane.SEARCHES: 1, Lane.REPORTS: 1}
"""How many calls of one user may be in progress in each lane."""


class FairSemaphore:
    """A semaphore that serves clients in turn, so that a user's script cannot block a shell."""

    def __init__(self, places: int) -> None:
        self.free = places
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}

    async def enter(self, client: Hashable) -> None:
        if self.free:
            self.free -= 1
            return
        place = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(client, deque()).append(place)
        try:
            await place
        except asyncio.CancelledError:
            if not place.cancelled():
                self.leave()
            elif place in (places := self._waiting.get(client, deque())):
                places.remove(place)
                if not places:
                    del self._waiting[client]
            raise

    def leave(self) -> None:
        while self._waiting:
            client = next(iter(self._waiting))
            places = self._waiting.pop(client)
            place = places.popleft()
            if places:
                self._waiting[client] = places
            if not place.cancelled():
                place.set_result(None)
                return
        self.free += 1

    def leave_after(self, seconds: float) -> None:
        if seconds:
            asyncio.get_running_loop().call_later(seconds, self.leave)
        else:
            self.leave()


class RateLimiter:
    def __init__(self) -> None:
        self.in_debt: set[Share] = set()
        self._shares: dict[str, Share] = {}
        self._last: Share | None = None
        self._last_seen = self._company_until = float("-inf")

    def of(self, user: str) -> "Share":
        if (share := self._shares.get(user)) is None:
            if len(self._shares) > _IDLE_SHARES:
                self._shares = {name: it for name, it in self._shares.items() if it.calls}
            share = self._shares[user] = Share(self)
        return share

    def has_company(self, share: "Share", now: float) -> bool:
        """Record this user's activity, and tell whether another user was active recently."""
        if share is not self._last:
            self._last, self._company_until = share, self._last_seen + _COMPANY_SECONDS
        self._last_seen = now
        return now < self._company_until


class Share:
    """One user's share of the managers' time, over all connections and tokens."""

    def __init__(self, limiter: RateLimiter) -> None:
        self.calls = self._streams = self._bytes = 0
        self._limiter = limiter
        self._paid_until = float("-inf")
        self._queue = FairSemaphore(1)
        self._lanes = {lane: FairSemaphore(width) for lane, width in WIDTHS.items()}

    @contextmanager
    def opened(self, *, is_stream: bool = False) -> Iterator[None]:
        if is_stream and self._streams >= limits.MAX_OPEN_STREAMS:
            raise Busy(
                f"A user may have {limits.MAX_OPEN_STREAMS:,} streams open. Close some: "
                "one stream of events can follow any number of requests."
            )
        if self.calls >= limits.MAX_OPEN_CALLS:
            raise Busy(
                f"A user may have {limits.MAX_OPEN_CALLS:,} calls under way. Wait for some answers."
            )
        self.calls += 1
        self._streams += is_stream
        try:
            yield
        finally:
            self.calls -= 1
            self._streams -= is_stream

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Count bytes against the user's limit until the request or message is dealt with."""
        if self._bytes + size > limits.MAX_OPEN_BYTES:
            raise Busy(
                f"A user may have {limits.MAX_OPEN_BYTES >> 20} MiB under way. "
                "Wait for some answers, and read or close your streams."
            )
        self._bytes += size
        try:
            yield
        finally:
            self._bytes -= size

    async def turn(self, client: Hashable, in_grpc: float = 0) -> None:
        """Wait until the time that the user has taken is paid off.

        gRPC accepts calls one at a time, in order of arrival. Charging for its time too makes a
        flood of cheap calls queue here, and not in gRPC in front of other users' calls.
        """
        if not self._queue.free or self._paid_until > monotonic():
            await self._queue.enter(client)
            self._limiter.in_debt.add(self)
            try:
                await asyncio.sleep(self._paid_until - monotonic())
            finally:
                self._limiter.in_debt.remove(self)
                self._queue.leave()
        self.charge(0, unseen=_LEAST_IN_GRPC + min(in_grpc, _MOST_IN_GRPC))

    def charge(self, seconds: float, unseen: float = 0) -> None:
        """Charge for time. Busy users get equal parts, and one part is left for all others."""
        now = monotonic()
        if self._limiter.has_company(self, now):
            in_debt = self._limiter.in_debt
            price = (seconds + unseen) * (1 + len(in_debt) + (self not in in_debt))
        else:
            price = seconds / _ALONE
        since = max(self._paid_until, now - seconds - _CREDIT_SECONDS)
        self._paid_until = min(since + price, now + _MOST_DEBT_SECONDS)

    async def carry_out(
        self, lane: Lane | None, client: Hashable, work: Callable[[], Awaitable[T]]
    ) -> T:
        if lane is None:
            return await self.metered(work())
        queue = self._lanes[lane]
        await queue.enter(client)
        # The planner works on after a client hangs up, so hanging up must not free the lane.
        if lane is not Lane.CHANGES:
            return await asyncio.shield(self._run_then_pause(queue, work))
        rest = 0.0
        try:
            return await self.metered(work())
        except asyncio.CancelledError:
            rest = _MOST_DEBT_SECONDS  # Shielding would cost each submit a task.
            raise
        finally:
            queue.leave_after(rest)

    async def _run_then_pause(self, queue: FairSemaphore, work: Callable[[], Awaitable[T]]) -> T:
        began = monotonic()
        try:
            return await self.metered(work())
        finally:
            has_company = self._limiter.has_company(self, now := monotonic())
            queue.leave_after(min(now - began, _MOST_DEBT_SECONDS) if has_company else 0)

    @types.coroutine
    def metered(self, work: Awaitable[T], client: Hashable = None) -> Generator[Any, None, T]:
        """Await `work`, and charge for each stretch in which it runs.

        With a `client`, each stretch waits for its turn. That is for streams, which all wake at
        each commit, and may then find nothing to send.
        """
        steps, error = work.__await__(), None
        while True:
            began = monotonic()
            try:
                awaited = steps.send(None) if error is None else steps.throw(error)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            finally:
                error = None
                self.charge(monotonic() - began)
            try:
                yield awaited
                if client is not None:
                    yield from self.turn(client).__await__()
            except BaseException as thrown:
                error = thrown
