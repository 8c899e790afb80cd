"""A booked slot, the last move of a slot, and an index of the earliest starts."""

from ccs.model.request import Request
from ccs.model.slot import Share, Slot
from ccs.model.time import FOREVER, Instant
from ccs.planner.pool import Claim

_new = tuple.__new__  # Three times as fast as the constructor of a named tuple.


class BookedSlot:
    """A slot, and the amounts that it takes from each profile."""

    __slots__ = ("claims", "end", "shares", "start")

    def __init__(
        self, start: Instant, end: Instant, shares: tuple[Share, ...], claims: list[Claim]
    ) -> None:
        self.start = start
        self.end = end
        self.shares = shares
        self.claims = claims

    @property
    def slot(self) -> Slot:
        return _new(Slot, (self.start, self.end, self.shares))

    def is_as(self, slot: Slot | None) -> bool:
        if slot is None or self.start != slot.start:
            return False
        return self.end == slot.end and self.shares == slot.shares

    def take(self) -> None:
        for profile, amount in self.claims:
            profile.add(self.start, self.end, -amount)

    def give_back(self) -> None:
        for profile, amount in self.claims:
            profile.add(self.start, self.end, amount)

    def clear_profiles(self) -> None:
        """Empty the profiles that this slot uses, which drops other bookings from them too."""
        for profile, _ in self.claims:
            profile.clear()


class Move:
    """The most recent change to the start of an ordinary slot."""

    __slots__ = ("at", "new", "old", "overtaken_by")

    def record(
        self, at: Instant, old: Instant, new: Instant, overtaken_by: tuple[int, ...]
    ) -> None:
        self.at = at
        self.old = old
        self.new = new
        self.overtaken_by = overtaken_by


class Starts:
    """Some waiting requests, with an index of their earliest start, which each cycle needs."""

    __slots__ = ("_booked", "_first", "_firsts", "_requests")

    def __init__(self, requests: dict[int, Request], booked: dict[int, BookedSlot]) -> None:
        self._requests = requests
        self._booked = booked
        self._first = FOREVER
        self._firsts: set[int] = set()
        """The ids that start at `_first`. If this is empty, `_first` is only a lower bound."""

    def add(self, id: int, request: Request, start: Instant) -> None:
        self._requests[id] = request
        self._count(id, start)

    def discard(self, id: int) -> None:
        self._requests.pop(id, None)
        self._firsts.discard(id)

    def clear(self) -> None:
        self._requests.clear()
        self._firsts.clear()
        self._first = FOREVER

    def first(self) -> Instant:
        if not self._firsts:
            self._first = FOREVER
            for id in self._requests:
                booked = self._booked[id]
                self._count(id, booked.start)
        return self._first

    def at(self, now: Instant) -> list[int]:
        if self._first > now or self.first() > now:
            return []
        if self._first == now:
            return list(self._firsts)
        return [id for id in self._requests if self._booked[id].start == now]

    def _count(self, id: int, start: Instant) -> None:
        if start < self._first:
            self._first = start
            self._firsts.clear()
        if start == self._first:
            self._firsts.add(id)
