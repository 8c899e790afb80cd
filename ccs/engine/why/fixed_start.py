"""Says why a fixed start cannot be had."""

from ccs.engine.why.shortage import amount, full_meter, holders, is_or_are, scarce
from ccs.model.notation import format_duration, listing
from ccs.model.request import Request
from ccs.model.states import State
from ccs.model.time import Instant, stamp
from ccs.planner.plan import Plan
from ccs.planner.promises import can_be_promised
from ccs.planner.slot_search import query_of


def why_not_at(plan: Plan, request: Request, start: Instant) -> str:
    """Say why a fixed request has just failed to book. Ordinary slots must be released."""
    when = f"for {format_duration(request.duration)} from {stamp(start + request.lead)}"
    if not can_be_promised(plan, request):
        return (
            "A fixed start can only follow requests that have a --time, and run or have a promise."
        )
    if (end := plan.parents_end(request)) > start:
        return f"It cannot start at {stamp(start)}: what it waits for may run until {stamp(end)}."
    if bound := plan.bounds.get(request.id):
        return f"The nodes cannot be had {when}: {bound.reason}."
    query = query_of(plan, request)
    if plan.space_of(request).search(query.demand).size is None:
        return f"The nodes cannot be had {when}: too many of them are down."
    if meter := full_meter(plan, request, start):
        return f"It does not fit {when}: {meter.text}."
    if request.array_id is not None and not request.is_reservation:
        return f"Not all elements of the array fit {when}."
    resource = scarce(plan, request, start)
    groups: dict[str, list[Request]] = {}
    pools = query.search.candidates.ranks
    others = holders(plan, request, resource, pools, start, start + query.length)
    for other in sorted(others, key=lambda it: it.id):
        held_as = "in use" if other.state is State.RUNNING else "promised"
        groups.setdefault("reserved" if other.terms.is_reserved else held_as, []).append(other)
    causes = [
        f"{held_as} until {stamp(max(plan.booked[other.id].end for other in others))} "
        f"(request{'s' * (len(others) > 1)} {listing(other.id for other in others)})"
        for held_as, others in groups.items()
    ]
    needed = amount(request, resource)
    one = needed.startswith("1 ") or is_or_are(resource) == "is"
    text = f"{needed} {'is' if one else 'are'} not free {when}"
    text += f": {resource} {is_or_are(resource)} {listing(causes)}." if causes else "."
    return text + (" Promises are in the way, and they are kept." if "promised" in groups else "")
