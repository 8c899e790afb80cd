"""The unfinished requests of an island, and the slots that are booked for them.

A request's own `slot` is the last one decided. What is booked here can differ while a cycle tries
things, and `undo` goes back to what was decided.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter

from ccs.model.machine import Island, NodeState
from ccs.model.request import Request
from ccs.model.schedule import Conflict
from ccs.model.slot import Share, Size, Slot, nodes_of
from ccs.model.states import BLOCKED, HELD, PLANNED, RUNNING
from ccs.model.terms import Terms
from ccs.model.time import Instant, Seconds
from ccs.planner.booked import Booked, Move, Starts
from ccs.planner.line import Line
from ccs.planner.pool import Claim
from ccs.planner.quotas import Quotas
from ccs.planner.space import Space
from ccs.planner.wants import Wants

_BY_ID = attrgetter("id")
_UP = NodeState()


class Plan:
    def __init__(self, island: Island) -> None:
        self.island = island
        self.partitions = {partition.name: partition for partition in island.partitions}
        self.deployments = {deployment.name: deployment for deployment in island.deployments}
        self.space = Space.of_island(island)
        self.nodes: dict[str, NodeState] = {}
        """Those that are not just up."""
        self.down: frozenset[str] = frozenset()
        """All that take no new work. They are no capacity, and work left on them claims none."""
        self.away: dict[str, str] = {}
        """Nodes that are silent during their maintenance, which is no fault until it ends."""

        self.requests: dict[int, Request] = {}
        self.count_by_user: dict[str, int] = {}
        self.quotas = Quotas(island, self.requests)
        self.arrays: dict[int, dict[int, Request]] = {}
        self.dependants: dict[int, dict[int, Request]] = {}
        """By the id of a request or array: what comes after it, or runs inside it."""
        self.waiting = Line()
        """Planned or blocked, oldest first."""
        self.waiting_by_user: dict[str, Line] = {}
        self.asking: dict[int, Request] = {}
        """Those waiting that asked for a promise."""
        self.has_priorities = any(partition.priority for partition in island.partitions)
        self.ends: list[tuple[Instant, int]] = []
        """Of the slots of running work, with its id, in order."""
        self.withheld: dict[int, Request] = {}
        self.lenders: dict[int, Request] = {}
        # Background jobs, waiting and running. They are in none of the above, and book nothing.
        self.background = Line()
        self.squatters: dict[int, Request] = {}

        self.booked: dict[int, Booked] = {}
        self.firm: dict[int, Request] = {}
        """Waiting, and booked so that a replan leaves them in."""
        self.ordinary: dict[int, Request] = {}
        self.firm_starts = Starts(self.firm, self.booked)
        self.ordinary_starts = Starts(self.ordinary, self.booked)
        self.started = 0
        """How many have, ever."""
        self.touched: dict[int, Request] = {}
        """Perhaps not booked as last decided; in the order of booking."""
        self.bounds: dict[int, Conflict] = {}
        """Alternatives accepted from the mapper: lower bounds until capacity is next freed."""
        self.moves: dict[int, Move] = {}

        self.patience: Callable[[Request], Seconds] | None = None
        """The policy's, if it has any: see `patience.py`."""
        self.wants = Wants()
        self.admitted: dict[tuple[str, Terms], tuple[Terms, Seconds, Size]] = {}
        """What `admit` has made of a user's terms before."""
        self._insides: dict[int, tuple[tuple[Share, ...], Space]] = {}

    # Requests

    def add(self, request: Request) -> None:
        id, terms = request.id, request.terms
        self.requests[id] = request
        self.count_by_user[request.user] = self.count_by_user.get(request.user, 0) + 1
        if self.island.limits:
            self.quotas.add(request)
        self.has_priorities |= bool(terms.priority)
        if request.array_id is not None:
            self.arrays.setdefault(request.array_id, {})[id] = request
        for parent in terms.parents:
            self.dependants.setdefault(parent, {})[id] = request
        if request.state is RUNNING:
            self._run(request)
        elif request.state is HELD:
            pass
        elif terms.background:
            self.background.add(request)
        else:
            self.waiting.add(request)
            self.wants.expect(id)
            if request.user not in self.waiting_by_user:
                self.waiting_by_user[request.user] = Line()
            self.waiting_by_user[request.user].add(request)
            if terms.asks_for_promise:
                self.asking[id] = request

    def remove(self, request: Request) -> None:
        """To change a request's terms or state, remove it, change it and add it again."""
        id = request.id
        self.release(request)
        self._stop_waiting(request)
        self.count_by_user[request.user] -= 1
        if self.island.limits:
            self.quotas.remove(request)
        for index in self.requests, self.withheld, self.lenders, self.squatters, self._insides:
            index.pop(id, None)
        for parent in request.terms.parents:
            del self.dependants[parent][id]
            if not self.dependants[parent]:
                del self.dependants[parent]
        if request.array_id is not None:
            del self.arrays[request.array_id][id]
            if not self.arrays[request.array_id]:
                del self.arrays[request.array_id]

    def start(self, request: Request) -> None:
        """The request begins, in the slot and on the placement that it has been given."""
        self._stop_waiting(request)
        self.started += 1
        if request.state is not PLANNED:
            request.become(PLANNED)
        request.become(RUNNING)
        self._run(request)
        if (booked := self.booked.get(request.id)) is not None:
            insort(self.ends, (booked.end, request.id))
        self.confine(request)

    def _run(self, request: Request) -> None:
        if request.terms.background:
            self.squatters[request.id] = request
        if request.terms.lend:
            self.lenders[request.id] = request
        if request.progress.withheld:
            self.withheld[request.id] = request

    def _stop_waiting(self, request: Request) -> None:
        id = request.id
        self._unlist(id)
        self.asking.pop(id, None)
        self.touched.pop(id, None)
        self.bounds.pop(id, None)
        self.moves.pop(id, None)
        self.wants.remove(id)
        if request.state is not PLANNED and request.state is not BLOCKED:
            return
        if request.terms.background:
            self.background.remove(request)
        else:
            self.waiting.remove(request)
            line = self.waiting_by_user[request.user]
            line.remove(request)
            if not line:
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

    def has_parents(self, request: Request) -> bool:
        for id in request.terms.after | request.terms.after_any:
            if id in self.requests or id in self.arrays:
                return True
        return False

    def contents(self, reservation: Request) -> list[Request]:
        """The jobs in a reservation, and the background jobs that have borrowed from it."""
        dependants = self.dependants.get(reservation.id, {}).values()
        jobs = [job for job in dependants if job.terms.inside == reservation.id]
        if reservation.terms.lend:
            jobs += (job for job in self.squatters.values() if job.progress.host == reservation.id)
        return jobs

    def running(self) -> list[Request]:
        return [*(self.requests[id] for _, id in self.ends), *self.squatters.values()]

    def ending_before(self, instant: Instant) -> list[tuple[Instant, int]]:
        """The first of `ends`."""
        return self.ends[: bisect_left(self.ends, (instant,))]

    # Bookings

    def book(self, request: Request, slot: Slot, *, firm: bool) -> None:
        self.enter(request, Booked(*slot, self.claims(request, slot)), firm)

    def enter(self, request: Request, booked: Booked, firm: bool) -> None:
        """Book a slot whose claims are known."""
        id = request.id
        booked.take()
        self.booked[id] = booked
        self.touched.pop(id, None)
        self.touched[id] = request
        if not firm or request.state is not RUNNING:
            starts = self.firm_starts if firm else self.ordinary_starts
            starts.add(id, request, booked.start)
            return
        insort(self.ends, (booked.end, id))
        if id in self._insides and self._insides[id][0] != booked.shares:
            self._rebuild_inside(request)

    def release(self, request: Request) -> Slot | None:
        """Free the request's slot, if it has booked one, and return it."""
        id = request.id
        booked = self.booked.pop(id, None)
        if booked is None:
            return None
        booked.give_back()
        if id not in self.ordinary:
            self.touched[id] = request
        self._unlist(id)
        if request.state is RUNNING:
            del self.ends[bisect_left(self.ends, (booked.end, id))]
        elif id in self._insides:
            self._forget_inside(request)  # Its next slot may be on other nodes.
        return booked.slot

    def release_ordinary(self) -> None:
        if 4 * len(self.ordinary) > 3 * len(self.booked):
            self._book_all_but_ordinary()
        else:
            for id in self.ordinary:
                booked = self.booked.pop(id)
                booked.give_back()
        for id in list(self._insides):
            if id in self.ordinary:
                self._forget_inside(self.requests[id])
        self.ordinary_starts.clear()

    def _book_all_but_ordinary(self) -> None:
        """On empty profiles, which is quicker than giving back nearly all that they hold."""
        for booked in self.booked.values():
            booked.clear_profiles()
        kept = {id: self.booked[id] for _, id in self.ends}
        for id in self.firm:
            kept[id] = self.booked[id]
        self.booked.clear()
        self.booked.update(kept)
        for booked in kept.values():
            booked.take()

    def move_firm(self, request: Request, booked: Booked) -> None:
        """Of a job that has given its old slot back already."""
        self.firm_starts.discard(request.id)
        del self.booked[request.id]
        self.enter(request, booked, True)

    def make_firm(self, request: Request) -> None:
        id = request.id
        booked = self.booked[id]
        self._unlist(id)
        self.firm_starts.add(id, request, booked.start)
        self.touched.setdefault(id, request)

    def _unlist(self, id: int) -> None:
        self.firm_starts.discard(id)
        self.ordinary_starts.discard(id)

    def undo(self) -> None:
        """Go back to the firm slots as last decided, and no ordinary ones."""
        self.release_ordinary()
        touched = sorted(self.touched.values(), key=_BY_ID)  # Reservations before their jobs.
        for request in touched:
            self.release(request)
        for request in touched:
            if request.is_firm and request.slot and self.could_hold(request, request.slot):
                self.book(request, request.slot, firm=True)
        self.touched.clear()

    def claims(self, request: Request, slot: Slot, space: Space | None = None) -> list[Claim]:
        shares = slot.shares
        if self.down and request.state is RUNNING and request.within is None:
            shares = tuple(self._on_nodes_that_are_up(request, slot))
        claims = (space or self.space_of(request)).claims(shares)
        for meter in self.quotas.meters(request):
            claims.append((meter.profile, meter.amount(Size.of(slot.shares))))
        return claims

    def is_free(self, request: Request, slot: Slot) -> bool:
        claims = self.claims(request, slot)
        return all(profile.least(slot.start, slot.end) >= amount for profile, amount in claims)

    def could_hold(self, request: Request, slot: Slot) -> bool:
        """False if the slot names pools that a new config or a resize has taken away."""
        if request.within is not None and request.within not in self.booked:
            return False
        return all(map(self.space_of(request).could_hold, slot.shares))

    @contextmanager
    def without(self, requests: Iterable[Request]) -> Iterator[None]:
        """See the profiles as they would be if these had no slots."""
        bookings = [self.booked[request.id] for request in requests if request.id in self.booked]
        for booked in bookings:
            booked.give_back()
        try:
            yield
        finally:
            for booked in bookings:
                booked.take()

    # Spaces

    def space_of(self, request: Request) -> Space:
        within = request.within
        return self.space if within is None else self.inside(self.requests[within])

    def inside(self, reservation: Request) -> Space:
        """It must have booked its slot."""
        if reservation.id not in self._insides:
            shares = self.booked[reservation.id].shares
            self._insides[reservation.id] = shares, self.space.within(shares)
            self.confine(reservation)
        return self._insides[reservation.id][1]

    def window(self, reservation: Request) -> tuple[Instant, Instant]:
        """When jobs can run in it, as it is booked."""
        slot, progress = self.booked[reservation.id].slot, reservation.progress
        return slot.start + progress.lead, slot.end - progress.trail

    def confine(self, reservation: Request) -> None:
        """Tell a reservation's inside which nodes it has, if that is decided."""
        if reservation.id in self._insides and reservation.state is RUNNING:
            shares, space = self._insides[reservation.id]
            if reservation.slot and reservation.slot.shares == shares:
                space.confine(reservation.placement)
                self._forget_wants(reservation)

    def _rebuild_inside(self, reservation: Request) -> None:
        """Its size has changed. Firm slots stay where their pools are left, fitting or not."""
        jobs = self.contents(reservation)
        slots = [(job, job.id not in self.ordinary, self.release(job)) for job in jobs]
        self._forget_inside(reservation)
        for job, firm, slot in slots:
            if firm and slot and self.could_hold(job, slot):
                self.book(job, slot, firm=True)

    def _forget_inside(self, reservation: Request) -> None:
        del self._insides[reservation.id]
        self._forget_wants(reservation)

    def _forget_wants(self, reservation: Request) -> None:
        for job in self.contents(reservation):
            self.wants.forget(job.id)

    # Nodes

    def state_of(self, node: str) -> NodeState:
        return self.nodes.get(node, _UP)

    def set_nodes(self, states: dict[str, NodeState]) -> None:
        self.nodes = {name: state for name, state in (self.nodes | states).items() if state != _UP}
        down = frozenset(name for name, state in self.nodes.items() if state.out)
        if changed := down ^ self.down:
            self.space.set_down(down - self.down, True)
            self.space.set_down(self.down - down, False)
            self.down = down
            self.wants.clear()
            for request in self.running():
                if request.id in self.booked and changed.intersection(nodes_of(request.placement)):
                    slot = self.booked[request.id].slot
                    self.release(request)
                    self.book(request, slot, firm=True)

    def _on_nodes_that_are_up(self, request: Request, slot: Slot) -> Iterator[Share]:
        assert request.slot is not None
        out: Counter[str] = Counter()
        for share, place in zip(request.slot.shares, request.placement, strict=False):
            out[share.pool] += len(self.down.intersection(place.nodes))
        for share in slot.shares:
            fewer = min(out[share.pool], share.nodes)
            out[share.pool] -= fewer
            if fewer < share.nodes:
                yield share._replace(nodes=share.nodes - fewer)
