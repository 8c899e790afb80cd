"""Writes an agreed plan into its requests, and what has changed into the decisions."""

from bisect import bisect_left
from collections.abc import Iterable
from heapq import nsmallest
from typing import TypeAlias

from ccs.engine.cycle import Cycle
from ccs.engine.launch import begin
from ccs.engine.negotiation import Agreement
from ccs.engine.plan_changes import Rebooking
from ccs.model.history import Cause, EventKind
from ccs.model.request import Request
from ccs.model.schedule import Booking
from ccs.model.slot import Placement, Share, Size, Slot
from ccs.model.states import BLOCKED, PLANNED, RUNNING
from ccs.model.time import FOREVER, Instant, Seconds, stamp
from ccs.planner.booked_slot import Move
from ccs.planner.plan import Plan
from ccs.planner.promises import keeps_deadline
from ccs.planner.search import fixed_start, overhead
from ccs.planner.slot_search import query_of, search_for

_MOST_OVERTAKERS = 20

_Arrival: TypeAlias = tuple[Instant, int]
"""The start and the id of a newcomer."""


def settle(cycle: Cycle, agreement: Agreement, newcomers: Iterable[int]) -> None:
    """Write the agreement. `newcomers` arrived or changed since all slots were last up to date."""
    plan, decisions = cycle.plan, cycle.decisions
    _take_slots(cycle, plan, agreement, newcomers)

    placements = agreement.verdict.placements
    bookings = {booking.id: booking for booking in agreement.schedule.bookings}
    for id, rebooking in cycle.rebookings.items():
        if not rebooking.is_obsolete:
            _rebooked(cycle, rebooking, placements.get(id))
    for job, (slot, host) in agreement.idle_starts.items():
        if job.id in placements:
            plan.release(job)  # A job that borrows may have had a slot within its quota.
            job.slot, job.size, job.current.lender = slot, Size.of(slot.shares), host
            job.duration = slot.end - slot.start - overhead(plan, job)
            job.current.borrowed, job.preemptible = not job.preemptible, True
            agreement.starts.append(job)
        else:
            del bookings[job.id]
    for id in bookings | placements:
        request = decisions.changed[id] = plan.requests[id]
        assert request.slot is not None
        if request.state is not RUNNING:
            request.placement = placements.get(id, ())
        booking = bookings.get(id)
        if booking is None or booking.running or request.placement or booking.prefer:
            running = booking is not None and booking.running
            bookings[id] = Booking.of(request, request.slot, running, request.placement)
    decisions.mapping = agreement.schedule
    decisions.mapping.bookings = list(bookings.values())
    for request in agreement.starts:
        begin(cycle, request)


def _take_slots(cycle: Cycle, plan: Plan, agreement: Agreement, newcomers: Iterable[int]) -> None:
    arrivals = None
    renewed, moved, now = agreement.renewed, cycle.decisions.moved, cycle.now
    for id, request in plan.touched.items():
        if (state := request.state) is RUNNING:
            continue
        if renewed and id in renewed:
            request.promise = None
            if id not in plan.firm:  # Only a promised slot is pinned to nodes.
                request.placement = ()
        if (booked := plan.booked.get(id)) is None:
            if id not in agreement.replan.blocked:
                continue  # The pass has paused before its turn.
            _block(cycle, request, agreement.replan.blocked[id])
        else:
            old = request.slot
            if not booked.is_as(old):
                request.slot, moved[id] = booked.slot, request
                if old is None or old.shares is not booked.shares:
                    _take_size(plan, agreement, request, booked.shares)
            if id in plan.diffuse:
                _take_duration(cycle, agreement, request, old, booked.slot)
            if state is BLOCKED:
                _unblock(cycle, request, booked.start)
            elif old is not None and (was := old.start) != booked.start and request.promise is None:
                if arrivals is None and booked.start > was:
                    arrivals = _first_arrivals(plan, newcomers)
                _record_move(plan, id, now, was, booked.start, arrivals)
        if id in plan.firm or request.promise is not None:
            _keep_promise(cycle, request, agreement)
    plan.touched.clear()
    for request in cycle.altered:  # An altered request may have got its old shares again.
        if request.slot:
            request.size = Size.of(request.slot.shares)


def _take_size(
    plan: Plan, agreement: Agreement, request: Request, shares: tuple[Share, ...]
) -> None:
    """An equal size is not assigned, so that similar requests go on sharing one object."""
    if (size := Size.of(shares)) != request.size:
        _reshape(plan, agreement, request, size, request.duration)


def _reshape(
    plan: Plan, agreement: Agreement, request: Request, size: Size, duration: Seconds
) -> None:
    """Patience goes by the shape, so a new pass might now place the request elsewhere."""
    now = agreement.replan.now
    search = search_for(plan, request) if plan.patience and request.id in plan.ordinary else None
    due = search and search.due(now)
    request.size, request.duration = size, duration
    if search and (due == FOREVER or search.due(now) != due):
        agreement.replan.valid_until = -FOREVER


def _first_arrivals(plan: Plan, newcomers: Iterable[int]) -> list[_Arrival]:
    arrivals = [(plan.booked[id].start, id) for id in newcomers if id in plan.booked]
    return nsmallest(_MOST_OVERTAKERS, arrivals)


def _record_move(
    plan: Plan, id: int, now: Instant, old: Instant, new: Instant, arrivals: list[_Arrival] | None
) -> None:
    overtakers: tuple[int, ...] = ()
    if arrivals and new > old:
        ahead = bisect_left(arrivals, (new, 0))
        overtakers = tuple([id for _, id in arrivals[:ahead]])
    if (move := plan.moves.get(id)) is None:
        move = plan.moves[id] = Move()
    move.record(now, old, new, overtakers)


def _unblock(cycle: Cycle, request: Request, start: Instant) -> None:
    request.become(PLANNED)
    if cycle.plan.user_turns is not None:
        cycle.plan.user_turns.note_change(request.user)
    cycle.note(request, EventKind.PLANNED, f"Planned for {stamp(start + request.lead)}.")


def _take_duration(
    cycle: Cycle, agreement: Agreement, request: Request, old: Slot | None, slot: Slot
) -> None:
    """Take the duration that was chosen with the slot, unless the start is merely late."""
    query, fixed = query_of(cycle.plan, request), fixed_start(request)
    is_as_before = old and old.start <= slot.start and old[1:] == slot[1:]
    keeps_its_end = request.is_reservation and fixed is not None and fixed < slot.start
    if keeps_its_end or (is_as_before and request not in cycle.unplaced):
        return
    duration = (
        max(slot.end - slot.start - query.overhead, 1) if query.is_moldable else query.duration
    )
    _reshape(cycle.plan, agreement, request, request.size, duration)
    if request.promise is not None:
        cycle.decisions.changed[request.id] = request


def _block(cycle: Cycle, request: Request, reason: str) -> None:
    if request.state is not BLOCKED or request.reason != reason:
        request.become(BLOCKED, reason)
        request.slot, request.placement = None, ()
        if cycle.plan.user_turns is not None:
            cycle.plan.user_turns.note_change(request.user)
        cycle.note(request, EventKind.BLOCKED, f"Blocked: {reason}.")


def _keep_promise(cycle: Cycle, request: Request, agreement: Agreement) -> None:
    """A promise is made once. If it cannot be kept, the owner hears why, and gets a new one."""
    cause = agreement.displaced.get(request.id) or cycle.repair_cause
    old, slot, lead = request.promise, request.slot, request.lead
    start = slot.start if slot and request.id in cycle.plan.firm else None
    if request.terms.deadline and (start is None or not (slot and keeps_deadline(request, slot))):
        request.breach = request.breach or cause
    if old is not None and start is not None and start <= old:
        return
    request.promise = start
    cycle.decisions.changed[request.id] = request
    if old is not None:
        assert cause, f"the promise of {request.id} was broken outside a repair"
        request.placement = ()
        new = "It has none for now" if start is None else f"The new one is {stamp(start + lead)}"
        text = f"The promise of {stamp(old + lead)} cannot be kept: {cause}. {new}."
        own = Cause.EXTENSION if request.id in agreement.gave_way else None
        cycle.note(request, EventKind.PROMISE_BROKEN, text, own)
    elif start is not None and start + lead > cycle.now:
        how = "Fixed at" if start + lead == request.terms.at else "Promised to start by"
        cycle.note(request, EventKind.PROMISED, f"{how} {stamp(start + lead)}.")


def _rebooked(cycle: Cycle, rebooking: Rebooking, mapped: Placement | None) -> None:
    request, placement = rebooking.request, rebooking.placement
    if mapped:  # The old nodes stay in front, since the job's command runs on the first.
        placement = tuple(
            new._replace(nodes=tuple(dict.fromkeys(kept.nodes + new.nodes)))
            for kept, new in zip(placement, mapped, strict=True)
        )
    cycle.reshape(request, cycle.plan.booked[request.id].slot, placement)
    cycle.plan.confine(request)
    rebooking.granted()
    cycle.tell_agent(request)
