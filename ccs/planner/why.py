"""Says why a request does not start sooner, and why a fixed time cannot be had."""

from collections import Counter
from dataclasses import dataclass, replace

from ccs.model.hosts import fold_hosts
from ccs.model.notation import count, format_duration, format_size, listing
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.time import Instant, stamp
from ccs.planner.fit import Resource
from ccs.planner.patience import can_be_deferred, first_chance
from ccs.planner.plan import Plan
from ccs.planner.pool import Claim
from ccs.planner.promises import can_be_promised
from ccs.planner.quotas import Meter
from ccs.planner.search import not_before, parents_end, search, want_of
from ccs.planner.want import Choice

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
        return Why(_what_it_does(request))
    if request.state is State.HELD:
        if by := request.progress.held_by:
            return Why(f"{by} has held it. An operator can release it.")
        return Why(f"It is held. `ccs release {request.id}` puts it into the plan.")
    if request.state is State.BLOCKED:
        parents = [p.id for id in request.terms.parents for p in plan.named(id)]
        without_slot = sorted(id for id in parents if id not in plan.booked)[:_MOST_BLOCKERS]
        return Why(f"It has no slot: {request.reason}.", blockers=tuple(without_slot))
    why = _why_not_sooner(plan, request, now)
    blockers = tuple(id for id in why.blockers if id in plan.requests)
    why = replace(why, blockers=blockers[:_MOST_BLOCKERS])
    if move := plan.moves.get(request.id):
        if move.overtaken_by:
            cause = f"{listing(move.overtaken_by)} went ahead of it"
        elif move.new > move.old:
            cause = "what is ahead of it takes longer, or has fewer nodes"
        else:
            cause = "resources were freed"
        old, new = (stamp(start + request.progress.lead) for start in (move.old, move.new))
        text = f"At {stamp(move.at)} it moved from {old} to {new}: {cause}."
        why = replace(why, last_move=text, moved_by=move.overtaken_by)
    return why


def _what_it_does(request: Request) -> str:
    progress = request.progress
    if request.stopping:
        if progress.chores:
            return "It has ended, and its nodes are being restored."
        return f"It is being stopped: {request.reason or 'its time is over'}."
    if progress.withheld:
        if progress.chores:
            nodes = fold_hosts(progress.chores)
            return f"It waits until {request.terms.deploy} is deployed on {nodes}."
        return (
            "Its nodes are deployed." if request.terms.deploy else "A background job is making way."
        )
    if request.terms.background:
        return "It runs in the background, until its resources are needed."
    if progress.warned:
        return "It runs, and stops at its limit: it could not be extended."
    if request.terms.is_open_ended:
        return "It runs, and is extended for as long as nobody needs its resources."
    return "It runs."


def _why_not_sooner(plan: Plan, request: Request, now: Instant) -> Why:
    terms, start = request.terms, plan.booked[request.id].start
    ready, lapses = start + request.progress.lead, request.progress.lapses
    if lapses is not None:
        return Why(f"It lapses at {stamp(lapses)} unless you run `ccs confirm {request.id}`.")
    if start <= now:
        return Why("It starts as soon as the work before it is gone.")
    if terms.at == ready:
        return Why(f"It is fixed at {stamp(ready)}, as asked.")
    if terms.not_before == ready:
        return Why(f"It was asked not to start before {stamp(ready)}.")
    if parents_end(plan, request) == start:
        parents = sorted(plan.awaited(request), key=lambda p: -plan.booked[p.id].end)
        ids = sorted(id for id in terms.after | terms.after_any if plan.named(id))
        return Why(f"It waits for {listing(ids)} to end.", blockers=tuple(p.id for p in parents))
    if terms.inside is not None and plan.window(plan.requests[terms.inside])[0] == start:
        return Why(f"It waits for reservation {terms.inside} to begin.", blockers=(terms.inside,))
    if (bound := plan.bounds.get(request.id)) and bound.alternative >= start:
        return Why(
            f"Enough nodes are free sooner, but {bound.reason}.", Resource.NODES, bound.blockers
        )

    want = want_of(plan, request)
    after = max(now, not_before(plan, request), parents_end(plan, request))
    with plan.without([request]):
        sooner = search(plan, request, after, start - 1) if plan.patience else None
        if sooner and not isinstance(want, Choice) and can_be_deferred(plan, request):
            return _why_deferred(plan, request, now, sooner.start)
        if meter := _full_meter(plan, request, start - 1):
            users = [plan.requests[id] for id, it in plan.booked.items() if _uses(it.claims, meter)]
            text = f"It waits because {meter.text}."
            return Why(text, blockers=_nearest_first(plan, users, start))
        resource = _scarce(plan, request, start - 1)
    others = _in_the_way(plan, request, resource, after, start + want.length)
    text = (
        f"It needs {_amount(request.size, resource)} for {format_duration(request.duration)}, "
        f"and not enough {'is' if resource is Resource.MEMORY else 'are'} free "
        f"for that long before {stamp(start)}."
    )
    if terms.is_diffuse and isinstance(want, Choice):
        text += f" That is the shape that suits --prefer {want.prefer} best."
    if request.progress.lead:
        text += f" Deploying {terms.deploy} then takes {format_duration(request.progress.lead)}."
    return Why(text, resource, _nearest_first(plan, others, start))


def _why_deferred(plan: Plan, request: Request, now: Instant, sooner: Instant) -> Why:
    """Its slot is later than it need be, so the cause is what keeps it from starting now."""
    start, length = plan.booked[request.id].start, want_of(plan, request).length
    rule = (
        f"It starts as soon as it can. Shorter jobs may go first, so its slot is only at "
        f"{stamp(start + request.progress.lead)}."
    )
    if parents := [parent.id for parent in plan.awaited(request)]:
        return Why(f"It waits for {listing(parents)} to end. {rule}", blockers=tuple(parents))
    first = first_chance(request, now)
    if meter := _full_meter(plan, request, first):
        return Why(f"It waits because {meter.text}. {rule}")
    resource = _scarce(plan, request, first)
    others = _in_the_way(plan, request, resource, first, sooner + length)
    when = "now" if first == now else f"at {stamp(first)}"
    text = (
        f"It needs {_amount(request.size, resource)} for {format_duration(request.duration)}, "
        f"and not enough {'is' if resource is Resource.MEMORY else 'are'} free {when}. {rule}"
    )
    return Why(text, resource, _nearest_first(plan, others, sooner))


def why_not_at(plan: Plan, request: Request, start: Instant) -> str:
    """For a fixed request that has just failed to book, with the ordinary requests out."""
    when = f"for {format_duration(request.duration)} from {stamp(start + request.progress.lead)}"
    if not can_be_promised(plan, request):
        return (
            "A fixed start can only follow requests that have a --time, and run or have a promise."
        )
    if (end := parents_end(plan, request)) > start:
        return f"It cannot start at {stamp(start)}: what it waits for may run until {stamp(end)}."
    if bound := plan.bounds.get(request.id):
        return f"The nodes cannot be had {when}: {bound.reason}."
    want = want_of(plan, request)
    if want.need.size is None:
        return f"The nodes cannot be had {when}: too many of them are down."
    if meter := _full_meter(plan, request, start):
        return f"It does not fit {when}: {meter.text}."
    if request.array_id is not None and not request.is_reservation:
        return f"Not all elements of the array fit {when}."
    resource = _scarce(plan, request, start)
    groups: dict[str, list[Request]] = {}
    for other in _in_the_way(plan, request, resource, start, start + want.length):
        held_as = "in use" if other.state is State.RUNNING else "promised"
        groups.setdefault("reserved" if other.terms.is_reserved else held_as, []).append(other)
    causes = [
        f"{held_as} until {stamp(max(plan.booked[other.id].end for other in others))} "
        f"(request{'s' * (len(others) > 1)} {listing(other.id for other in others)})"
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


def _full_meter(plan: Plan, request: Request, start: Instant) -> Meter | None:
    want = want_of(plan, request)
    for meter in want.meters:
        if meter.profile.least(start, start + want.length) < meter.amount(request.size):
            return meter
    return None


def _uses(claims: list[Claim], meter: Meter) -> bool:
    return any(profile is meter.profile and amount for profile, amount in claims)


def _scarce(plan: Plan, request: Request, start: Instant) -> Resource:
    """What most of the pools that could take it are short of, for a start at that time."""
    want = want_of(plan, request)
    lacking = Counter(fit.lacks(start, start + want.length) for fit in want.need.fits)
    return max(Resource, key=lambda resource: lacking[resource])


def _in_the_way(
    plan: Plan, request: Request, resource: Resource, start: Instant, end: Instant
) -> list[Request]:
    pools = {fit.pool.name for fit in want_of(plan, request).need.fits}
    return [
        plan.requests[id]
        for id, slot in sorted((id, booked.slot) for id, booked in plan.booked.items())
        if id != request.id
        and slot.start < end
        and start < slot.end
        and plan.requests[id].terms.inside == request.terms.inside
        and any(s.pool in pools and (s.gpus or resource is not Resource.GPUS) for s in slot.shares)
    ]


def _nearest_first(plan: Plan, others: list[Request], start: Instant) -> tuple[int, ...]:
    """What ends just at `start` is the cause, and what ends before that is the cause's cause."""
    slots = {other.id: plan.booked[other.id].slot for other in others if other.id in plan.booked}
    ahead = sorted(id for id, slot in slots.items() if slot.start < start)
    return tuple(sorted(ahead, key=lambda id: (slots[id].end > start, abs(slots[id].end - start))))


def _amount(size: Size, resource: Resource) -> str:
    return {
        Resource.NODES: count(size.nodes, "node"),
        Resource.CPUS: count(size.cpus, "CPU"),
        Resource.MEMORY: f"{format_size(size.memory_mib)} of memory",
        Resource.GPUS: count(size.gpus, "GPU"),
    }[resource]
