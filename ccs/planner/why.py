"""Says why a request does not start sooner, and why a fixed time cannot be had."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ccs.model.notation import count, format_duration, format_size, listing
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.time import Instant, stamp
from ccs.planner.fit import Resource
from ccs.planner.plan import Plan
from ccs.planner.promises import can_be_promised

_MOST_BLOCKERS = 20


@dataclass(frozen=True, slots=True)
class Why:
    text: str
    resource: Resource | None = None
    blockers: tuple[int, ...] = ()
    last_move: str = ""
    moved_by: tuple[int, ...] = ()


def explain(plan: Plan, request: Request, now: Instant) -> Why:
    """The plan must be complete."""
    if request.state is State.RUNNING:
        return Why(f"It is being stopped: {request.reason}." if request.stopping else "It runs.")
    if request.state is State.HELD:
        return Why(f"It is held. `ccs release {request.id}` puts it into the plan.")
    if request.state is State.BLOCKED:
        parents = [p.id for id in request.terms.parents for p in plan.named(id)]
        without_slot = sorted(id for id in parents if id not in plan.booked)[:_MOST_BLOCKERS]
        return Why(f"It has no slot: {request.reason}.", blockers=tuple(without_slot))
    why = _why_not_sooner(plan, request, now)
    why = replace(why, blockers=why.blockers[:_MOST_BLOCKERS])
    if move := plan.moves.get(request.id):
        if move.overtaken_by:
            cause = f"{listing(move.overtaken_by)} went ahead of it"
        elif move.new > move.old:
            cause = "what is ahead of it takes longer, or has fewer nodes"
        else:
            cause = "resources were freed"
        text = f"At {stamp(move.at)} it moved from {stamp(move.old)} to {stamp(move.new)}: {cause}."
        why = replace(why, last_move=text, moved_by=move.overtaken_by)
    return why


def _why_not_sooner(plan: Plan, request: Request, now: Instant) -> Why:
    terms, start = request.terms, plan.booked[request.id].slot.start
    if start <= now:
        return Why("It starts as soon as the work before it is gone.")
    if terms.at == start:
        return Why(f"It is fixed at {stamp(start)}, as asked.")
    if terms.not_before == start:
        return Why(f"It was asked not to start before {stamp(start)}.")
    if plan.parents_end(request) == start:
        parents = sorted(plan.awaited(request), key=lambda p: -plan.booked[p.id].slot.end)
        ids = sorted(id for id in terms.after | terms.after_any if plan.named(id))
        return Why(f"It waits for {listing(ids)} to end.", blockers=tuple(p.id for p in parents))
    if terms.inside is not None and plan.booked[terms.inside].slot.start == start:
        return Why(f"It waits for reservation {terms.inside} to begin.", blockers=(terms.inside,))
    if (bound := plan.bounds.get(request.id)) and bound.alternative >= start:
        return Why(
            f"Enough nodes are free sooner, but {bound.reason}.", Resource.NODES, bound.blockers
        )

    want = plan.want(request)
    with _lifted(plan, request):
        if want.limit and want.limit.least(start - 1, start - 1 + want.length) < 1:
            siblings = _nearest_first(plan, plan.named(request.array_id or 0), start)
            at_once = count(request.array_at_once or 0, "element")
            return Why(f"Its array runs only {at_once} at once.", blockers=siblings)
        resource = _scarce(plan, request, start - 1)
    after = max(now, plan.not_before(request), plan.parents_end(request))
    others = _in_the_way(plan, request, resource, after, start + want.length)
    text = (
        f"It needs {_amount(request.size, resource)} for {format_duration(request.duration)}, "
        f"and not enough {'is' if resource is Resource.MEMORY else 'are'} free "
        f"for that long before {stamp(start)}."
    )
    return Why(text, resource, _nearest_first(plan, others, start))


def why_not_at(plan: Plan, request: Request, start: Instant) -> str:
    """For a fixed request that has just failed to book, with the ordinary requests out."""
    when = f"for {format_duration(request.duration)} from {stamp(start)}"
    if not can_be_promised(plan, request):
        return "A fixed start can only follow requests that run or have a promise themselves."
    if (end := plan.parents_end(request)) > start:
        return f"It cannot start at {stamp(start)}: what it waits for may run until {stamp(end)}."
    if bound := plan.bounds.get(request.id):
        return f"The nodes cannot be had {when}: {bound.reason}."
    want = plan.want(request)
    if want.need.size is None:
        return f"The nodes cannot be had {when}: too many of them are down."
    if request.array_id is not None:
        return f"Not all elements of the array fit {when}."
    resource = _scarce(plan, request, start)
    groups: dict[str, list[Request]] = {}
    for other in _in_the_way(plan, request, resource, start, start + want.length):
        held_as = "in use" if other.state is State.RUNNING else "promised"
        groups.setdefault("reserved" if other.terms.is_reserved else held_as, []).append(other)
    causes = [
        f"{held_as} until {stamp(max(plan.booked[other.id].slot.end for other in others))} "
        f"({listing(other.id for other in others)})"
        for held_as, others in groups.items()
    ]
    amount = _amount(request.size, resource)
    one = amount.startswith("1 ") or resource is Resource.MEMORY
    text = f"{amount} {'is' if one else 'are'} not free {when}"
    text += (
        f": {resource} {'is' if resource is Resource.MEMORY else 'are'} {listing(causes)}."
        if causes
        else "."
    )
    return text + (" Promises are in the way, and they are kept." if "promised" in groups else "")


@contextmanager
def _lifted(plan: Plan, request: Request) -> Iterator[None]:
    """See the profiles as they would be without the request."""
    slot, claims = plan.booked[request.id]
    for profile, amount in claims:
        profile.add(slot.start, slot.end, amount)
    try:
        yield
    finally:
        for profile, amount in claims:
            profile.add(slot.start, slot.end, -amount)


def _scarce(plan: Plan, request: Request, start: Instant) -> Resource:
    """What most of the pools that could take it are short of, for a start at that time."""
    want = plan.want(request)
    lacking = Counter(fit.lacks(start, start + want.length) for fit in want.need.fits)
    return max(Resource, key=lambda resource: lacking[resource])


def _in_the_way(
    plan: Plan, request: Request, resource: Resource, start: Instant, end: Instant
) -> list[Request]:
    pools = {fit.pool.name for fit in plan.want(request).need.fits}
    return [
        plan.requests[id]
        for id, (slot, _) in sorted(plan.booked.items())
        if id != request.id
        and slot.start < end
        and start < slot.end
        and plan.requests[id].terms.inside == request.terms.inside
        and any(s.pool in pools and (s.gpus or resource is not Resource.GPUS) for s in slot.shares)
    ]


def _nearest_first(plan: Plan, others: list[Request], start: Instant) -> tuple[int, ...]:
    """What ends just at `start` is the cause, and what ends before that is the cause's cause."""
    slots = {other.id: plan.booked[other.id].slot for other in others if other.id in plan.booked}
    ahead = [id for id, slot in slots.items() if slot.start < start]
    return tuple(sorted(ahead, key=lambda id: (slots[id].end > start, abs(slots[id].end - start))))


def _amount(size: Size, resource: Resource) -> str:
    return {
        Resource.NODES: count(size.nodes, "node"),
        Resource.CPUS: count(size.cpus, "CPU"),
        Resource.MEMORY: f"{format_size(size.memory_mib)} of memory",
        Resource.GPUS: count(size.gpus, "GPU"),
    }[resource]
