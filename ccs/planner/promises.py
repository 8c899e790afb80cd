"""Who gets a promise, how a fixed reservation gets in, and the repair of what cannot be kept."""

from collections.abc import Container, Iterator

from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.planner.replan import Pass


def grant_promises(replan: Pass, only: Container[int] | None = None) -> None:
    """Make firm the slots of those who asked, and of each user's oldest jobs.

    A request is placed in policy order first, so a promise buys no priority.
    """
    plan = replan.plan
    entitled = [request for request in plan.asking.values() if request.id not in plan.firm]
    for request in entitled:
        replan.reach(request)
    entitled += _oldest_of_each_user(replan)
    for request in sorted(entitled, key=lambda request: request.id):  # Parents first.
        allowed = only is None or request.id in only
        if allowed and request.id in plan.ordinary and can_be_promised(plan, request):
            plan.make_firm(request)


def _oldest_of_each_user(replan: Pass) -> Iterator[Request]:
    plan = replan.plan
    quota = plan.island.planning.guaranteed_per_user
    for waiting in plan.waiting_by_user.values():
        left = len(waiting) if quota is None else quota
        for request in waiting:
            if not left:
                break
            if request.id not in plan.firm:
                replan.reach(request)
                if request.id not in plan.booked:
                    continue
                yield request
            if not request.terms.is_reserved and plan.booked[request.id].slot.start > replan.now:
                left -= 1


def can_be_promised(plan: Plan, request: Request) -> bool:
    """A promise can rest only on slots that cannot move later, and on nodes that are known."""
    inside = request.terms.inside
    if inside is not None and plan.requests[inside].state is not State.RUNNING:
        return False
    return all(
        parent.id in plan.firm or parent.state is State.RUNNING for parent in plan.awaited(request)
    )


def book_fixed(plan: Plan, request: Request, start: Instant, now: Instant, push: bool) -> bool:
    """Book exactly at `start`, with the ordinary requests out.

    With `push`, guaranteed slots that have moved up may go back as far as their promises. If that
    fails the plan is left half changed, for the caller to undo.
    """
    if not can_be_promised(plan, request):
        return False
    slot = plan.earliest_slot(request, start, start)
    if slot is None and push:
        pushed = {other: plan.release(other) for other in _with_slack(plan, start)}
        slot = plan.earliest_slot(request, start, start) if pushed else None
        if slot:
            plan.book(request, slot, firm=True)
            return all(_rebook(plan, other, old, now) for other, old in pushed.items())
    if slot:
        plan.book(request, slot, firm=True)
    return slot is not None


def _with_slack(plan: Plan, start: Instant) -> list[Request]:
    """The most urgent promise first, which also puts parents ahead of their dependants."""
    found = [
        (request.promise, request.id, request)
        for request in plan.firm.values()
        if request.promise is not None
        and (slot := plan.booked[request.id].slot).start < request.promise
        and slot.end > start
    ]
    return [request for _, _, request in sorted(found)]


def _rebook(plan: Plan, request: Request, old: Slot | None, now: Instant) -> bool:
    assert old is not None
    assert request.promise is not None
    keep = _still_fits(plan, request, old)
    slot = old if keep else plan.earliest_slot(request, now, request.promise)
    if slot is None or slot.end > dependants_start(plan, request):
        return False
    plan.book(request, slot, firm=True)
    return True


def dependants_start(plan: Plan, request: Request) -> Instant:
    """The first firm start of what waits for this request, by which it must have ended."""
    return min(
        (
            plan.booked[other.id].slot.start
            for id in (request.id, request.array_id)
            for other in plan.dependants.get(id or 0, {}).values()
            if other.id in plan.firm and other.terms.inside != request.id
        ),
        default=FOREVER,
    )


def repair(
    plan: Plan, now: Instant, displaced: Container[int], only: Container[int] | None
) -> None:
    """Keep the firm slots that still fit, oldest first, and give the rest their earliest.

    One that finds none, or is not among `only`, is left to be planned as an ordinary request.
    """
    promised = [request for request in plan.waiting if request.promise is not None]
    slots = {request: plan.release(request) for request in promised}
    due = {request for request, slot in slots.items() if slot and slot.start < now}
    for request, slot in slots.items():
        if slot and slot.start < now:
            slot = _what_is_left(request, slot, now)
        stays = request.id not in displaced and (request not in due or _among(request, only))
        if slot and stays and _still_fits(plan, request, slot):
            plan.book(request, slot, firm=True)
    for request in promised:
        plan.touched.setdefault(request.id, request)
        if request.id in plan.firm or not _among(request, only):
            continue
        if can_be_promised(plan, request) and (slot := plan.earliest_slot(request, now)):
            plan.book(request, slot, firm=True)


def _among(request: Request, only: Container[int] | None) -> bool:
    return only is None or request.id in only


def _what_is_left(request: Request, missed: Slot, now: Instant) -> Slot | None:
    """A late reservation keeps its end. A job keeps its slot if the overheads cover the delay."""
    shortest = 1 if request.is_reservation else request.duration
    return missed._replace(start=now) if missed.end - now >= shortest else None


def _still_fits(plan: Plan, request: Request, slot: Slot) -> bool:
    if not can_be_promised(plan, request) or plan.parents_end(request) > slot.start:
        return False
    fits = {fit.pool.name: fit for fit in plan.want(request).need.fits}
    return all(
        share.pool in fits and share.nodes <= fits[share.pool].most.nodes for share in slot.shares
    ) and plan.is_free(request, slot)
