"""Why a pass has found no slot for a request."""

from ccs.model.limits import HORIZON
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.time import FOREVER, stamp
from ccs.planner.plan import Plan
from ccs.planner.search import want_of


def why_blocked(plan: Plan, request: Request) -> str:
    inside = request.terms.inside
    for id in sorted(request.terms.parents):
        if any(parent.id not in plan.booked for parent in plan.named(id)):
            return f"it waits for {id}, which has no slot"
    if want_of(plan, request).need.size is None:
        if plan.space_of(request).need(request.terms.demand, all_up=True).size:
            return "the nodes that it needs are down"
        return f"{f'reservation {inside}' if inside else 'the island'} no longer has its nodes"
    if (bound := plan.bounds.get(request.id)) and bound.alternative == FOREVER:
        return bound.reason
    for meter in want_of(plan, request).meters:
        if meter.amount(request.size) > meter.capacity:
            return meter.text
    if inside is not None:
        return f"it fits into reservation {inside} only if other jobs there end early"
    if request.terms.at is not None and request.is_reservation:
        return "its resources are not free before its end"
    if until := plan.island.planning.until:
        return f"it could not be over before the island ends, at {stamp(until)}"
    return f"it would start beyond the horizon of {format_duration(HORIZON)}"
