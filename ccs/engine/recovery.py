"""Puts stored requests back into a plan. The config may have changed since they were stored."""

from collections.abc import Iterable

from ccs.model.request import Request
from ccs.model.states import State
from ccs.planner.plan import Plan


def restore(plan: Plan, requests: Iterable[Request]) -> list[Request]:
    """Book the stored slots, and return the running requests whose hardware is no longer there.

    Promises alone can overlap, so their slots are loaded and never searched for. The first cycle
    repairs those that no longer fit.
    """
    homeless = []
    for request in sorted(requests, key=lambda request: request.id):  # Reservations before jobs.
        plan.add(request)
        if request.slot and request.is_firm and _has_its_hardware(plan, request):
            plan.book(request, request.slot, firm=True)
        elif request.state is State.RUNNING:
            homeless.append(request)
        else:
            request.slot, request.placement = None, ()
    plan.touched.clear()
    return homeless


def _has_its_hardware(plan: Plan, request: Request) -> bool:
    inside = request.terms.inside
    if request.slot is None or (inside is not None and inside not in plan.booked):
        return False
    space, shares = plan.space_of(request), request.slot.shares
    partition = request.terms.demand.partition
    return all(
        space.could_hold(share) and space.pools[share.pool].partition.name == partition
        for share in shares
    ) and all(
        space.pools[share.pool].names.issuperset(place.nodes)
        for share, place in zip(shares, request.placement, strict=False)
    )
