"""The unfinished requests of an island, and the slots that are booked for them.

A request's own `slot` is the last one decided. What is booked here can differ while a cycle tries
things, and `undo` goes back to what was decided.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakValueDictionary

from sortedcontainers import SortedKeyList, SortedList

from ccs.model.limits import HORIZON
from ccs.model.machine import Island
from ccs.model.request import Request
from ccs.model.schedule import Conflict
from ccs.model.slot import Slot
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.need import Need
from ccs.planner.pool import Claim
from ccs.planner.profile import Profile
from ccs.planner.space import Space

_BY_ID = attrgetter("id")


class Booked(NamedTuple):
    slot: Slot
    claims: list[Claim]


class Move(NamedTuple):
    """The last time that the start of an ordinary slot changed."""

    at: Instant
    old: Instant
    new: Instant
    overtaken_by: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Want:
    """All that a search depends on but time. Like requests share one, so searches can too."""

    need: Need
    length: Seconds
    limit: Profile | None
    """Of how many elements of its array may run at once."""
    is_elastic: bool
    """It takes what is left of its reservation, however little."""

    def earliest(self, after: Instant, latest: Instant) -> Slot | None:
        while (slot := self.need.earliest(self.length, after, latest)) and self.limit:
            after = self.limit.earliest(1, self.length, slot.start, latest)
            if after == slot.start:
                break
        return slot


class Plan:
    def __init__(self, island: Island) -> None:
        self.island = island
        self.partitions = {partition.name: partition for partition in island.partitions}
        self.space = Space.of_island(island)
        self.down: dict[str, str] = {}

        self.requests: dict[int, Request] = {}
        self.arrays: dict[int, dict[int, Request]] = {}
        self.dependants: dict[int, dict[int, Request]] = {}
        """By the id of a request or array: what comes after it, or runs inside it."""
        self.waiting: SortedKeyList[Request, int] = SortedKeyList(key=_BY_ID)
        """Planned or blocked, oldest first."""
        self.waiting_by_user: dict[str, SortedKeyList[Request, int]] = {}
        self.asking: dict[int, Request] = {}
        """Those waiting that asked for a promise."""
        self.ends: SortedList[tuple[Instant, int]] = SortedList()
        """Of the slots of running work, with its id."""

        self.booked: dict[int, Booked] = {}
        self.firm: dict[int, Request] = {}
        """Waiting, and booked so that a replan leaves them in."""
        self.ordinary: dict[int, Request] = {}
        self.touched: dict[int, Request] = {}
        """Waiting, and perhaps not booked as last decided; in the order of booking."""
        self.bounds: dict[int, Conflict] = {}
        """Alternatives accepted from the mapper: lower bounds until capacity is next freed."""

        self.moves: dict[int, Move] = {}

        self.wants: dict[int, Want] = {}
        self._shared_wants: WeakValueDictionary[object, Want] = WeakValueDictionary()
        self._array_limits: dict[int, Profile] = {}
        self._insides: dict[int, Space] = {}

    # Requests

    def add(self, request: Request) -> None:
        self.requests[request.id] = request
        if request.array_id is not None:
            self.arrays.setdefault(request.array_id, {})[request.id] = request
            if request.array_at_once and request.array_id not in self._array_limits:
                self._array_limits[request.array_id] = Profile(request.array_at_once)
        for parent in request.terms.parents:
            self.dependants.setdefault(parent, {})[request.id] = request
        if request.state in (State.PLANNED, State.BLOCKED):
            self.waiting.add(request)
            if request.user not in self.waiting_by_user:
                self.waiting_by_user[request.user] = SortedKeyList(key=_BY_ID)
            self.waiting_by_user[request.user].add(request)
            if request.terms.asks_for_promise:
                self.asking[request.id] = request

    def remove(self, request: Request) -> None:
        """To change a request's terms or state, remove it, change it and add it again."""
        self.release(request)
        self._stop_waiting(request)
        del self.requests[request.id]
        self._insides.pop(request.id, None)
        for parent in request.terms.parents:
            del self.dependants[parent][request.id]
            if not self.dependants[parent]:
                del self.dependants[parent]
        if request.array_id is not None:
            del self.arrays[request.array_id][request.id]
            if not self.arrays[request.array_id]:
                del self.arrays[request.array_id]
                self._array_limits.pop(request.array_id, None)

    def start(self, request: Request) -> None:
        """The request is about to run, in the slot that it has booked and on its placement."""
        self._stop_waiting(request)
        self.ends.add((self.booked[request.id].slot.end, request.id))
        if request.id in self._insides:
            self._insides[request.id].confine(request.placement)
            self._forget_wants(request)

    def _stop_waiting(self, request: Request) -> None:
        for index in self.asking, self.firm, self.ordinary, self.touched:
            index.pop(request.id, None)
        for memory in self.bounds, self.moves, self.wants:
            memory.pop(request.id, None)
        if request.state in (State.PLANNED, State.BLOCKED):
            self.waiting.remove(request)
            self.waiting_by_user[request.user].remove(request)
            if not self.waiting_by_user[request.user]:
                del self.waiting_by_user[request.user]

    def named(self, id: int) -> list[Request]:
        """The unfinished request of that id, or the unfinished elements of that array."""
        if id in self.requests:
            return [self.requests[id]]
        return list(self.arrays.get(id, {}).values())

    def awaited(self, request: Request) -> Iterator[Request]:
        """The unfinished requests that must end before this one starts."""
        for id in request.terms.after | request.terms.after_any:
            yield from self.named(id)

    def contents(self, reservation: Request) -> list[Request]:
        dependants = self.dependants.get(reservation.id, {}).values()
        return [job for job in dependants if job.terms.inside == reservation.id]

    # Bookings

    def book(self, request: Request, slot: Slot, *, firm: bool) -> None:
        claims = self._claims(request, slot)
        for profile, amount in claims:
            profile.add(slot.start, slot.end, -amount)
        self.booked[request.id] = Booked(slot, claims)
        if request.state is State.RUNNING:
            self.ends.add((slot.end, request.id))
        else:
            (self.firm if firm else self.ordinary)[request.id] = request
            self.touched.pop(request.id, None)
            self.touched[request.id] = request

    def release(self, request: Request) -> Slot | None:
        """Free the request's slot, if it has booked one, and return it."""
        booked = self.booked.pop(request.id, None)
        if booked is None:
            return None
        slot, claims = booked
        for profile, amount in claims:
            profile.add(slot.start, slot.end, amount)
        if request.state is State.RUNNING:
            self.ends.remove((slot.end, request.id))
        elif self.ordinary.pop(request.id, None) is None:
            del self.firm[request.id]
            self.touched[request.id] = request
        if request.state is not State.RUNNING and request.id in self._insides:
            del self._insides[request.id]
            self._forget_wants(request)  # Its next slot may be on other nodes.
        return slot

    def release_ordinary(self) -> None:
        for request in list(self.ordinary.values()):
            self.release(request)

    def make_firm(self, request: Request) -> None:
        self.firm[request.id] = self.ordinary.pop(request.id)
        self.touched.setdefault(request.id, request)

    def undo(self) -> None:
        """Go back to the firm slots as last decided, and no ordinary ones."""
        self.release_ordinary()
        for request in list(self.touched.values()):
            self.release(request)
            if request.promise is not None and request.slot is not None:
                self.book(request, request.slot, firm=True)
        self.touched.clear()

    def is_free(self, request: Request, slot: Slot) -> bool:
        claims = self._claims(request, slot)
        return all(profile.least(slot.start, slot.end) >= amount for profile, amount in claims)

    def _claims(self, request: Request, slot: Slot) -> list[Claim]:
        claims = self.space_of(request).claims(slot.shares)
        if request.array_at_once and request.array_id is not None:
            claims.append((self._array_limits[request.array_id], 1))
        return claims

    # Spaces

    def space_of(self, request: Request) -> Space:
        """A job's reservation must have booked its slot."""
        inside = request.terms.inside
        if inside is None:
            return self.space
        if inside not in self._insides:
            reservation = self.requests[inside]
            placement = reservation.placement if reservation.state is State.RUNNING else ()
            self._insides[inside] = self.space.within(self.booked[inside].slot.shares, placement)
        return self._insides[inside]

    def _forget_wants(self, reservation: Request) -> None:
        for job in self.contents(reservation):
            self.wants.pop(job.id, None)

    def set_down(self, names: frozenset[str], reason: str | None) -> None:
        """Take nodes out of the island's pools, or with None bring them back."""
        if reason is None:
            self.down = {name: why for name, why in self.down.items() if name not in names}
        else:
            self.down |= dict.fromkeys(sorted(names), reason)
            # A reservation does not get back a node that it has lost.
            for id, inside in self._insides.items():
                if self.requests[id].state is State.RUNNING:
                    inside.set_down(names, True)
        self.space.set_down(names, reason is not None)
        self.wants.clear()

    # Searches

    def want(self, request: Request) -> Want:
        want = self.wants.get(request.id)
        if want is None:
            terms = request.terms
            overhead = 0 if request.is_reservation else self.island.planning.overhead
            key = (
                self.space_of(request).need(terms.demand),
                request.duration + overhead,
                self._array_limits.get(request.array_id or 0),
                terms.inside is not None and terms.duration is None,
            )
            want = self._shared_wants.get(key) or self._shared_wants.setdefault(key, Want(*key))
            self.wants[request.id] = want
        return want

    def parents_end(self, request: Request) -> Instant:
        """FOREVER if a parent has no slot."""
        booked = self.booked
        ends = (booked[p.id].slot.end if p.id in booked else FOREVER for p in self.awaited(request))
        return max(ends, default=-FOREVER)

    def not_before(self, request: Request) -> Instant:
        """The lower bound on its start from all but its parents and the resources."""
        terms = request.terms
        after = terms.at or terms.not_before or 0
        if request.id in self.bounds:
            after = max(after, self.bounds[request.id].alternative)
        if terms.inside is not None:
            booked = self.booked.get(terms.inside)
            after = max(after, booked.slot.start if booked else FOREVER)
        return after

    def search(self, request: Request, after: Instant, latest: Instant) -> Slot | None:
        """The request's first free slot that starts in [after, latest]. It books nothing."""
        if after > latest:
            return None
        want, terms = self.want(request), request.terms
        if terms.inside is not None:
            return self._search_inside(request, terms.inside, after, latest)
        if terms.at is not None and request.is_reservation:
            return _search_until(want.need, after, latest, terms.at + request.duration)
        return want.earliest(after, latest)

    def earliest_slot(
        self, request: Request, now: Instant, latest: Instant = FOREVER
    ) -> Slot | None:
        after = max(now, self.not_before(request), self.parents_end(request))
        return self.search(request, after, min(latest, now + HORIZON))

    def _search_inside(
        self, job: Request, inside: int, after: Instant, latest: Instant
    ) -> Slot | None:
        """The window is exact, so overheads that would pass its end are cut off."""
        want, reservation = self.want(job), self.requests[inside]
        if reservation.stopping:
            return None
        end = self.booked[inside].slot.end
        shortest = self.island.planning.launch + 1 if want.is_elastic else job.duration
        slot = want.earliest(after, min(latest, end - shortest))
        return slot and slot._replace(end=min(slot.end, end))


def _search_until(need: Need, after: Instant, latest: Instant, end: Instant) -> Slot | None:
    """A fixed reservation keeps its end. The later it starts the easier it fits, so bisect."""
    best, latest = None, min(latest, end - 1)
    start = after
    while after <= latest:
        if slot := need.earliest(end - start, start, start):
            best, latest = slot, start - 1
        else:
            after = start + 1
        start = (after + latest) // 2
    return best
