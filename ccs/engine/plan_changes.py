"""Changes that stand only if the plan can take them without breaking a promise.

Each round of the negotiation books them anew. One that fails raises `Declined`: the round is rolled
back, the application is told, and a new round begins without it.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import NamedTuple

from ccs.engine.time_limits import extended_end
from ccs.engine.why.fixed_start import why_not_at
from ccs.model.notation import count
from ccs.model.request import Request
from ccs.model.schedule import Booking
from ccs.model.slot import Place, Placement, Slot, nodes_of, without_nodes
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant, Seconds, stamp
from ccs.planner.plan import Plan
from ccs.planner.promises import book_among_promises, can_be_promised, keeps_deadline
from ccs.planner.search import fixed_start, like_its_nodes
from ccs.planner.slot_query import earliest
from ccs.planner.slot_search import earliest_slot
from ccs.planner.transaction import Transaction


class Round(NamedTuple):
    plan: Plan
    now: Instant
    push: bool
    """Guaranteed slots may still be pushed back to their promises."""
    only: Container[int] | None
    renewed: set[int]
    """This set collects the requests whose old promise no longer counts."""


class Declined(Exception):
    def __init__(self, request: Request, message: str) -> None:
        self.request = request
        self.message = message


@dataclass(eq=False)
class Admission:
    """Admits waiting requests with a fixed start, a deadline, or new terms for a promise."""

    requests: list[Request]
    decline: Callable[[str], None]
    force: bool = False
    """The requests are booked before the repair keeps any promise."""
    ahead_of_own: bool = False
    """The promises that the owner has not asked for give way to this change."""

    @property
    def waiting(self) -> list[Request]:
        return [r for r in self.requests if r.state in (State.PLANNED, State.BLOCKED)]

    def book(self, round: Round) -> None:
        plan = round.plan
        for request in self.waiting:
            old = plan.release(request)
            end_by = plan.dependants_start(request)
            may_book = can_be_promised(plan, request) and (
                round.only is None or request.id in round.only
            )
            if (start := fixed_start(request)) is not None:
                round.renewed.add(request.id)
                _book_fixed(round, request, max(start, round.now), may_book)
            elif old and may_book:
                slot = earliest_slot(plan, request, old.start, old.start)
                if slot and keeps_deadline(request, slot):
                    plan.book(request, slot, firm=True)
            booked = plan.booked.get(request.id)
            if (booked.slot.end if booked else FOREVER) > end_by:
                raise Declined(
                    request,
                    f"What waits for {request.id} is to start at {stamp(end_by)}, and has a "
                    "promise. Hold that first, or ask for less.",
                )
            if booked is None:  # The request is placed in policy order, like anything new.
                round.renewed.add(request.id)

    def check(self, plan: Plan) -> None:
        """After the pass, decline a request with a deadline unless it was promised in time."""
        for request in self.waiting:
            if (deadline := request.terms.deadline) is None:
                continue
            booked = plan.booked.get(request.id)
            if booked and not keeps_deadline(request, booked.slot):
                cause = f"the soonest is {stamp(booked.slot.end - request.trail)}"
            elif booked and not can_be_promised(plan, request):
                cause = "what it waits for has no promised end"
            elif request.id not in plan.firm:
                cause = "there is no slot for it now"
            else:
                continue
            raise Declined(
                request, f"It cannot be promised to be gone by {stamp(deadline)}: {cause}."
            )


def forced_by(request: Request) -> str:
    """Say why others lose by forced maintenance or an urgent job."""
    if operator := request.current.urgent_by:
        return f"{operator} made {request.label} urgent"
    return f"maintenance {request.id} was forced"


class Restart(Admission):
    """Rebooks promised work that lost its nodes, before others can take what it has freed."""

    def book(self, round: Round) -> None:
        plan = round.plan
        for request in self.waiting:
            may_book = round.only is None or request.id in round.only
            slot = earliest_slot(plan, request, round.now)
            if slot and may_book and can_be_promised(plan, request):
                plan.book(request, slot, firm=True)


@dataclass(eq=False)
class Rebooking:
    """Rebooks running work for longer, or on other nodes."""

    request: Request
    duration: Seconds | None = None
    more: int = 0
    drop: frozenset[str] = frozenset()
    like: Slot | None = None
    """The slot that the new nodes are modelled on, if the request's own has lost the originals."""
    push: bool = True
    ahead_of_own: bool = False
    """The promises that the owner has not asked for give way to this change."""
    granted: Callable[[], None] = field(default=lambda: None)
    decline: Callable[[str], None] = field(default=lambda message: None)
    placement: Placement = ()
    """The nodes that the request keeps, as last booked."""

    @property
    def requests(self) -> list[Request]:
        return [self.request]

    @property
    def is_obsolete(self) -> bool:
        return self.request.state is not State.RUNNING or self.request.stopping is not None

    def book(self, round: Round) -> None:
        plan, request = round.plan, self.request
        start = round.now if self.more else plan.booked[request.id].slot.end
        push = self.push and round.push
        if not book_among_promises(plan, lambda: self._book(round), start, round.now, push):
            raise Declined(request, self.refusal())

    def refusal(self) -> str:
        if self.more:
            more = count(self.more, "more suitable node")
            verb = "is" if self.more == 1 else "are"
            return f"{more} {verb} not free of promises until {self.request.id} ends. Try fewer."
        return f"{self.request.id} cannot be extended that far: a promise or a reservation follows."

    def booking(self, slot: Slot) -> Booking:
        booking = Booking.of(self.request, slot, True, self.placement)
        return booking._replace(exclude=booking.exclude | self.drop)

    def _book(self, round: Round) -> bool:
        plan, now, request = round.plan, round.now, self.request
        old = plan.booked[request.id].slot
        new, self.placement = without_nodes(old, request.placement, self.drop)
        if self.duration:
            new = new._replace(end=max(extended_end(plan, request, self.duration), old.end))
            if new.end > max(plan.dependants_start(request), old.end):
                return False
        if self.more:
            others = self.drop.union(nodes_of(request.placement))
            demand = like_its_nodes(request.terms, self.like or old, self.more, others)
            search = plan.space_of(request).search(demand)
            extra = earliest(search, max(new.end - now, 1), now, now)
            if extra is None:
                return False
            new, self.placement = _joined(new, self.placement, extra.slot)
        with Transaction(plan) as trial:
            trial.free([request])
            if new.end > now and not plan.is_free(request, new._replace(start=now)):
                return False
        plan.release(request)
        plan.book(request, new, firm=True)
        return True


def _book_fixed(round: Round, request: Request, start: Instant, may_book: bool) -> None:
    plan = round.plan

    def book() -> bool:
        if slot := earliest_slot(plan, request, start, start):
            plan.book(request, slot, firm=True)
        return slot is not None

    if not (may_book and book()):
        message = why_not_at(plan, request, start)
        if not (may_book and book_among_promises(plan, book, start, round.now, round.push)):
            raise Declined(request, message)


def _joined(slot: Slot, placement: Placement, extra: Slot) -> tuple[Slot, Placement]:
    """Join two slots, with one share for each pool. The mapper chooses the new nodes."""
    shares = {share.pool: share for share in slot.shares}
    for share in extra.shares:
        if old := shares.get(share.pool):
            share = old._replace(nodes=old.nodes + share.nodes, tasks=old.tasks + share.tasks)
        shares[share.pool] = share
    unplaced = (Place((), ()),) * (len(shares) - len(placement))
    return slot._replace(shares=tuple(shares.values())), placement + unplaced
