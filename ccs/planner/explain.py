"""Says why a request does not start sooner, and why a fixed time cannot be had."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from ccs.model.attempt import AwaitingLaunch, Deploying, Ending
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count, format_duration, format_size, listing
from ccs.model.request import Request
from ccs.model.slot import Share
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant, stamp
from ccs.planner.moldable_query import MoldableQuery
from ccs.planner.plan import Plan
from ccs.planner.pool import CPUS, GPUS, MEMORY, NODES, Claim, amounts
from ccs.planner.promises import can_be_promised
from ccs.planner.quotas import Meter
from ccs.planner.search import search_in
from ccs.planner.slot_search import query_of, search_for, soonest_start
from ccs.planner.transaction import Transaction

_MOST_BLOCKERS = 20
_MOST_NAMED = 4


@dataclass(frozen=True, slots=True)
class Explainer:
    text: str
    resource: str | None = None
    blockers: tuple[int, ...] = ()
    last_move: str = ""
    moved_by: tuple[int, ...] = ()


def explain(plan: Plan, request: Request, now: Instant) -> Explainer:
    """Say why a request does not start sooner. The caller must have planned the tail."""
    if request.state is State.RUNNING:
        return Explainer(_what_it_does(request))
    if request.state is State.HELD:
        if by := request.held_by:
            return Explainer(f"{by} has held it. An operator can release it.")
        return Explainer(f"It is held. `ccs release {request.id}` puts it into the plan.")
    if request.state is State.BLOCKED:
        parents = [p.id for id in request.terms.parents for p in plan.named(id)]
        without_slot = sorted(id for id in parents if id not in plan.booked)[:_MOST_BLOCKERS]
        return Explainer(f"It has no slot: {request.reason}.", blockers=tuple(without_slot))
    why = _why_not_sooner(plan, request, now)
    blockers = tuple(id for id in why.blockers if id in plan.requests)
    why = replace(why, blockers=blockers[:_MOST_BLOCKERS])
    if condition := waits_longer_if(plan, request):
        why = replace(why, text=f"{why.text} It waits longer if {condition}.")
    if move := plan.moves.get(request.id):
        if move.overtaken_by:
            cause = f"{listing(move.overtaken_by)} went ahead of it"
        elif move.new > move.old:
            cause = "what is ahead of it takes longer, or has fewer nodes"
        else:
            cause = "resources were freed"
        old, new = (stamp(start + request.lead) for start in (move.old, move.new))
        text = f"At {stamp(move.at)} it moved from {old} to {new}: {cause}."
        why = replace(why, last_move=text, moved_by=move.overtaken_by)
    return why


def waits_longer_if(plan: Plan, request: Request) -> str:
    """Name the owner's jobs without a time limit that could delay this start, or return ""."""
    slot, own = request.slot, plan.open_ended.get(request.user)
    if not (own and slot) or request.terms.asks_for_promise or request.state is not State.PLANNED:
        return ""
    partition = request.terms.demand.partition
    ahead = (
        job.label
        for job in own.values()
        if job.slot
        and job.slot.end <= slot.start
        and (job.terms.inside, job.terms.demand.partition) == (request.terms.inside, partition)
    )
    if not (first := list(islice(ahead, _MOST_NAMED + 1))):
        return ""
    names = listing([*first[:_MOST_NAMED], *(["others"] if first[_MOST_NAMED:] else [])])
    if len(first) == 1:
        return f"your job {names}, which has no --time, runs on"
    return f"your jobs {names}, which have no --time, run on"


def _what_it_does(request: Request) -> str:
    phase = request.current.phase
    if isinstance(phase, Ending):
        if request.current.script_nodes:
            return "It has ended, and its nodes are being restored."
        return f"It is being stopped: {request.reason or 'its time is over'}."
    if isinstance(phase, Deploying):
        return f"It waits until {request.terms.deploy} is deployed on {fold_hosts(phase.nodes)}."
    if isinstance(phase, AwaitingLaunch):
        return (
            "Its nodes are deployed." if request.terms.deploy else "A background job is making way."
        )
    if request.terms.background:
        return "It runs in the background, until its resources are needed."
    if request.current.warned:
        return "It runs, and stops at its limit: it could not be extended."
    if request.terms.is_open_ended:
        return "It runs, and is extended until another user or a fixed time needs its resources."
    return "It runs."


def _why_not_sooner(plan: Plan, request: Request, now: Instant) -> Explainer:
    terms, start = request.terms, plan.booked[request.id].start
    ready, lapses = start + request.lead, request.lapses
    if lapses is not None:
        return Explainer(f"It lapses at {stamp(lapses)} unless you run `ccs confirm {request.id}`.")
    if start <= now:
        return Explainer("It starts as soon as the work before it is gone.")
    if terms.at == ready:
        return Explainer(f"It is fixed at {stamp(ready)}, as asked.")
    if terms.not_before == ready:
        return Explainer(f"It was asked not to start before {stamp(ready)}.")
    for parent in plan.surviving_parents(request):
        if parent.until == start:
            return Explainer(
                f"{parent.id} may still run on {fold_hosts(sorted(parent.nodes))}, from which "
                "nothing is heard. It waits until that is back, an operator has drained it, or the "
                f"time of {parent.id} is up."
            )
    if plan.parents_end(request) == start:
        parents = sorted(plan.awaited(request), key=lambda p: -plan.booked[p.id].end)
        ids = sorted(id for id in terms.after | terms.after_any if plan.named(id))
        return Explainer(
            f"It waits for {listing(ids)} to end.", blockers=tuple(p.id for p in parents)
        )
    if terms.inside is not None and plan.window(plan.requests[terms.inside])[0] == start:
        return Explainer(
            f"It waits for reservation {terms.inside} to begin.", blockers=(terms.inside,)
        )
    if (bound := plan.bounds.get(request.id)) and bound.alternative >= start:
        return Explainer(
            f"Enough nodes are free sooner, but {bound.reason}.", NODES, bound.blockers
        )

    search, after = search_for(plan, request), soonest_start(plan, request, now)
    query = search.query()
    with Transaction(plan) as trial:
        trial.free([request])
        sooner = search.best(after, start - 1, FOREVER) if plan.patience else None
        if sooner and not query.is_moldable and search.can_be_deferred():
            return _why_deferred(plan, request, now, sooner.start)
        if meter := _full_meter(plan, request, start - 1):
            users = [plan.requests[id] for id, it in plan.booked.items() if _uses(it.claims, meter)]
            text = f"It waits because {meter.text}."
            return Explainer(text, blockers=_nearest_first(plan, users, start))
        resource = _scarce(plan, request, start - 1)
    others = _in_the_way(plan, request, resource, after, start + query.length)
    text = (
        f"It needs {_amount(request, resource)} for {format_duration(request.duration)}, "
        f"and not enough {_is_or_are(resource)} free "
        f"for that long before {stamp(start)}."
    )
    if terms.is_diffuse and isinstance(query, MoldableQuery):
        text += f" That is the shape that suits --prefer {query.prefer} best."
    if request.lead:
        text += f" Deploying {terms.deploy} then takes {format_duration(request.lead)}."
    return Explainer(text, resource, _nearest_first(plan, others, start))


def _why_deferred(plan: Plan, request: Request, now: Instant, sooner: Instant) -> Explainer:
    """Explain a slot that the policy has put off, by what keeps the job from starting now."""
    start, length = plan.booked[request.id].start, query_of(plan, request).length
    rule = (
        f"It starts as soon as it can. Shorter jobs may go first, so its slot is only at "
        f"{stamp(start + request.lead)}."
    )
    if parents := [parent.id for parent in plan.awaited(request)]:
        return Explainer(f"It waits for {listing(parents)} to end. {rule}", blockers=tuple(parents))
    first = search_for(plan, request).first_chance(now)
    if meter := _full_meter(plan, request, first):
        return Explainer(f"It waits because {meter.text}. {rule}")
    resource = _scarce(plan, request, first)
    others = _in_the_way(plan, request, resource, first, sooner + length)
    when = "now" if first == now else f"at {stamp(first)}"
    text = (
        f"It needs {_amount(request, resource)} for {format_duration(request.duration)}, "
        f"and not enough {_is_or_are(resource)} free {when}. {rule}"
    )
    return Explainer(text, resource, _nearest_first(plan, others, sooner))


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
    if meter := _full_meter(plan, request, start):
        return f"It does not fit {when}: {meter.text}."
    if request.array_id is not None and not request.is_reservation:
        return f"Not all elements of the array fit {when}."
    resource = _scarce(plan, request, start)
    groups: dict[str, list[Request]] = {}
    for other in _in_the_way(plan, request, resource, start, start + query.length):
        held_as = "in use" if other.state is State.RUNNING else "promised"
        groups.setdefault("reserved" if other.terms.is_reserved else held_as, []).append(other)
    causes = [
        f"{held_as} until {stamp(max(plan.booked[other.id].end for other in others))} "
        f"(request{'s' * (len(others) > 1)} {listing(other.id for other in others)})"
        for held_as, others in groups.items()
    ]
    amount = _amount(request, resource)
    one = amount.startswith("1 ") or _is_or_are(resource) == "is"
    text = f"{amount} {'is' if one else 'are'} not free {when}"
    text += f": {resource} {_is_or_are(resource)} {listing(causes)}." if causes else "."
    return text + (" Promises are in the way, and they are kept." if "promised" in groups else "")


def _full_meter(plan: Plan, request: Request, start: Instant) -> Meter | None:
    """Return a meter that keeps the request from this start, whatever else does."""
    query, space = query_of(plan, request), plan.space_of(request)
    has_nodes = space.search(query.demand).find(query.length, start, start) == start
    for meter in query.meters:
        is_full = meter.profile.least(start, start + query.length) < meter.amount(request.size)
        within = search_in(plan, space, (meter,), query.demand)
        # Other nodes than those of its slot may count less, or more.
        if (is_full or has_nodes) and within.find(query.length, start, start) != start:
            return meter
    return None


def _uses(claims: list[Claim], meter: Meter) -> bool:
    return any(profile is meter.profile for profile, _ in claims)


def _scarce(plan: Plan, request: Request, start: Instant) -> str:
    """Return the resource that most of the request's pools lack for a start at that time."""
    query = query_of(plan, request)
    vector, candidates = query.search.vector, query.search.candidates
    lacking = Counter(fit.lacks(vector, start, start + query.length) for fit in candidates.fits)
    return NODES if candidates.is_whole else max(vector.resources, key=lambda it: lacking[it])


def _in_the_way(
    plan: Plan, request: Request, resource: str, start: Instant, end: Instant
) -> list[Request]:
    pools = query_of(plan, request).search.candidates.ranks
    return [
        plan.requests[id]
        for id, slot in sorted((id, booked.slot) for id, booked in plan.booked.items())
        if id != request.id
        and slot.start < end
        and start < slot.end
        and plan.requests[id].terms.inside == request.terms.inside
        and any(s.pool in pools and _takes(s, resource) for s in slot.shares)
    ]


def _nearest_first(plan: Plan, others: list[Request], start: Instant) -> tuple[int, ...]:
    """Sort blockers by how near `start` they end, since the nearest is the direct cause."""
    slots = {other.id: plan.booked[other.id].slot for other in others if other.id in plan.booked}
    ahead = sorted(id for id, slot in slots.items() if slot.start < start)
    return tuple(sorted(ahead, key=lambda id: (slots[id].end > start, abs(slots[id].end - start))))


def _takes(share: Share, resource: str) -> bool:
    return bool(share.gpus) if resource == GPUS else resource in (NODES, *amounts(share))


def _amount(request: Request, resource: str) -> str:
    size, declared = request.size, request.terms.demand.resources
    return {
        NODES: count(size.nodes, "node"),
        CPUS: count(size.cpus, "CPU"),
        MEMORY: f"{format_size(size.memory_mib)} of memory",
        GPUS: count(size.gpus, "GPU"),
        **{name: f"{amount} of {name} on each node" for name, amount in declared},
    }[resource]


def _is_or_are(resource: str) -> str:
    return "are" if resource in (NODES, CPUS, GPUS) else "is"
