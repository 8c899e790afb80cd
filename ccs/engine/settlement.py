"""Writes an agreed plan into its requests, and what has changed into the decisions."""

from bisect import bisect_left
from collections.abc import Iterable

from ccs.engine.cycle import Cycle
from ccs.engine.events import Start
from ccs.engine.negotiation import Agreement
from ccs.model.history import Happening
from ccs.model.hosts import fold_hosts
from ccs.model.request import Request
from ccs.model.schedule import Booking
from ccs.model.slot import Size, Slot, nodes_of
from ccs.model.states import State
from ccs.model.time import stamp
from ccs.planner.plan import Move

_MOST_OVERTAKERS = 20


def settle(cycle: Cycle, agreement: Agreement, newcomers: Iterable[int]) -> None:
    """`newcomers` have arrived or changed since all ordinary slots were last up to date."""
    plan, decisions = cycle.plan, cycle.decisions
    arrivals = sorted((plan.booked[id].slot.start, id) for id in newcomers if id in plan.booked)
    for id, request in plan.touched.items():
        if id in agreement.renewed:
            request.promise = None
        if id in plan.booked:
            _take_slot(cycle, request, plan.booked[id].slot, arrivals)
        else:
            _block(cycle, request, agreement.replan.blocked[id])
        if id in plan.firm or request.promise is not None:
            _keep_promise(cycle, request, agreement.displaced.get(id) or cycle.damage)
    plan.touched.clear()

    placements = agreement.verdict.placements
    bookings = {booking.id: booking for booking in agreement.schedule.bookings}
    for id in bookings | placements:
        request = decisions.changed[id] = plan.requests[id]
        if request.state is not State.RUNNING:
            assert request.slot is not None
            request.placement = placements.get(id, ())
            running = id in bookings and bookings[id].running
            bookings[id] = Booking.of(request, request.slot, running, request.placement)
    decisions.mapping = agreement.schedule
    decisions.mapping.bookings = list(bookings.values())
    for request in agreement.starts:
        _start(cycle, request)


def _take_slot(cycle: Cycle, request: Request, slot: Slot, arrivals: list[tuple[int, int]]) -> None:
    old, request.slot = request.slot, slot
    if slot != old:
        if old is None or old.shares != slot.shares:
            request.size = Size.of(slot.shares)
        cycle.decisions.moved[request.id] = request
    if request.state is State.BLOCKED:
        request.become(State.PLANNED)
        cycle.note(request, Happening.PLANNED, f"Planned for {stamp(slot.start)}.")
    elif old and old.start != slot.start and request.promise is None:
        ahead = min(bisect_left(arrivals, (slot.start, 0)), _MOST_OVERTAKERS)
        overtakers = tuple(id for _, id in arrivals[:ahead]) if slot.start > old.start else ()
        cycle.plan.moves[request.id] = Move(cycle.now, old.start, slot.start, overtakers)


def _block(cycle: Cycle, request: Request, reason: str) -> None:
    if request.state is not State.BLOCKED or request.reason != reason:
        request.become(State.BLOCKED, reason)
        request.slot, request.placement = None, ()
        cycle.note(request, Happening.BLOCKED, f"Blocked: {reason}.")


def _keep_promise(cycle: Cycle, request: Request, cause: str | None) -> None:
    """A promise is made once. If it cannot be kept, the owner hears why, and gets a new one."""
    old, slot = request.promise, request.slot
    start = slot.start if slot and request.id in cycle.plan.firm else None
    if old is not None and start is not None and start <= old:
        return
    request.promise = start
    cycle.decisions.changed[request.id] = request
    if old is not None:
        assert cause, f"the promise of {request.id} was broken outside a repair"
        request.placement = ()
        new = "It has none for now" if start is None else f"The new one is {stamp(start)}"
        text = f"The promise of {stamp(old)} cannot be kept: {cause}. {new}."
        cycle.note(request, Happening.PROMISE_BROKEN, text)
    elif start is not None and start > cycle.now:
        how = "Fixed at" if start == request.terms.at else "Promised to start by"
        cycle.note(request, Happening.PROMISED, f"{how} {stamp(start)}.")


def _start(cycle: Cycle, request: Request) -> None:
    slot = request.slot
    assert slot is not None
    cycle.plan.start(request)
    request.become(State.RUNNING)
    request.attempt += 1
    request.started = slot.start
    cycle.note(request, Happening.STARTED, f"Started on {fold_hosts(nodes_of(request.placement))}.")
    if request.is_reservation:
        request.duration = slot.end - slot.start
    else:
        cycle.decisions.starts.append(Start.of(request, cycle.plan.island.planning))
