"""Finds what a request lacks at some time, and which other requests have it."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from ccs.model.notation import count, format_size, gpus_in_words, listing
from ccs.model.request import Request
from ccs.model.slot import Share
from ccs.model.time import Instant
from ccs.planner.plan import Plan
from ccs.planner.pool import CPUS, GPUS, MEMORY, NODES, Claim, amounts
from ccs.planner.quotas import Meter
from ccs.planner.search import search_in
from ccs.planner.slot_search import query_of

_MOST_NAMED = 4


def has_nodes(plan: Plan, request: Request, start: Instant, length: int | None = None) -> bool:
    """Tell whether the nodes have room from `start` on, whatever limits and licences say."""
    query = query_of(plan, request)
    nodes = plan.space_of(request).search(query.demand)
    return nodes.find(length or query.length, start, start) == start


def full_meter(plan: Plan, request: Request, start: Instant) -> Meter | None:
    """Return a meter that keeps the request from this start, whatever else does."""
    query, space = query_of(plan, request), plan.space_of(request)
    for meter in query.meters:
        is_full = meter.profile.least(start, start + query.length) < meter.amount(request.size)
        # Other nodes than those of its slot may count less, or more.
        if is_full or has_nodes(plan, request, start):
            within = search_in(plan, space, (meter,), query.demand)
            if within.find(query.length, start, start) != start:
                return meter
    return None


def scarce(plan: Plan, request: Request, start: Instant, pools: Container[str] = ()) -> str:
    """Return what most of `pools` lack for that start, or else most of all that it could use."""
    query = query_of(plan, request)
    vector, candidates = query.search.vector, query.search.candidates
    if candidates.is_whole:
        return NODES
    for fits in [fit for fit in candidates.fits if fit.name in pools], candidates.fits:
        lacking = Counter(fit.lacks(vector, start, start + query.length) for fit in fits)
        if lacking.keys() - {None}:
            break
    return max(vector.resources, key=lambda it: lacking[it])


def holders(
    plan: Plan, request: Request, resource: str, pools: Container[str], start: Instant, end: Instant
) -> list[Request]:
    """List the other requests that have some of a resource in these pools during [start, end)."""
    return [
        plan.requests[id]
        for id, slot in plan.booked.items()
        if slot.start < end
        and start < slot.end
        and any(share.pool in pools and _takes(share, resource) for share in slot.shares)
        and id != request.id
        and plan.requests[id].terms.inside == request.terms.inside
    ]


def users_of(plan: Plan, request: Request, meter: Meter, end: Instant) -> list[Request]:
    """List the other requests that count against a meter before `end`."""
    return [
        plan.requests[id]
        for id, slot in plan.booked.items()
        if slot.start < end and id != request.id
        if counts_against(slot.claims, meter)
    ]


def counts_against(claims: Iterable[Claim], meter: Meter) -> bool:
    """A job without GPUs has the claim 0 on a limit of GPUs. So has one on a count of nodes."""
    return any(it is meter.profile and (taken or meter.takes == "nodes") for it, taken in claims)


def _takes(share: Share, resource: str) -> bool:
    if resource == GPUS:
        return bool(share.gpus)
    return resource in (NODES, CPUS, MEMORY) or resource in amounts(share)


def amount(request: Request, resource: str) -> str:
    size, declared = request.size, request.terms.demand.resources
    gpu_memory = request.terms.demand.gpu_memory_mib
    return {
        NODES: count(size.nodes, "node"),
        CPUS: count(size.cpus, "CPU"),
        MEMORY: f"{format_size(size.memory_mib)} of memory",
        GPUS: gpus_in_words(request.gpus)
        + (f" with {format_size(gpu_memory)}" if gpu_memory else ""),
        **{name: f"{number} of {name} on each node" for name, number in declared},
    }[resource]


def is_or_are(resource: str) -> str:
    return "are" if resource in (NODES, CPUS, GPUS) else "is"


def named(requests: Sequence[Request]) -> str:
    """`job 7 of ada`, `reservations 5 and 6 of bob`, or `212 jobs of ada, bob and 3 more`."""
    kinds = {"maintenance window" if it.terms.maintenance else it.terms.kind for it in requests}
    noun = kinds.pop() if len(kinds) == 1 else "request"
    by_number = Counter(sorted(it.user for it in requests)).most_common()
    users = listing([user for user, _ in by_number], 3)
    if len(requests) > _MOST_NAMED:
        arrays = {it.array_id for it in requests}
        array = f" (array {min(filter(None, arrays))})" if len(arrays - {None}) == 1 else ""
        return f"{len(requests):,} {noun}s of {users}{'' if None in arrays else array}"
    labels = listing(it.label for it in sorted(requests, key=lambda it: it.id))
    return f"{noun}{'s' * (len(requests) > 1)} {labels} of {users}"
