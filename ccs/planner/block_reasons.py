"""Says why a replan pass has found no slot for a request."""

from collections.abc import Container
from dataclasses import dataclass

from ccs.model.hosts import fold_hosts
from ccs.model.limits import HORIZON
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.time import FOREVER, stamp
from ccs.planner.infeasible import why_never
from ccs.planner.plan import Plan
from ccs.planner.slot_search import query_of


def label_of(plan: Plan, id: int) -> str:
    """Name a request or an array as listings do: an element is `9_1`, whatever its own id."""
    return plan.requests[id].label if id in plan.requests else str(id)


def gpu_trouble(plan: Plan, nodes: Container[str]) -> str:
    """Name the first few GPUs of these nodes that are out, each with the cause."""
    out = sorted(it for it in plan.gpus_out if it[0] in nodes)
    causes = (f"GPU {n} of {name} {dict(plan.nodes[name].gpus_out)[n]}" for name, n in out[:4])
    return "; ".join(causes) + f"; and {len(out) - 4} more GPUs are out" * (len(out) > 4)


def why_blocked(plan: Plan, request: Request) -> str:
    inside = request.terms.inside
    for id in sorted(request.terms.parents):
        if parents := [parent for parent in plan.named(id) if parent.id not in plan.booked]:
            if all(parent.preemptible for parent in parents):
                return f"it waits for {label_of(plan, id)}, which may be preempted"
            return f"it waits for {label_of(plan, id)}, which has no slot"
    for survivor in plan.surviving_parents(request):
        if survivor.until == FOREVER:
            return (
                f"{survivor.id} may still run on {fold_hosts(sorted(survivor.nodes))}, from which "
                "nothing is heard. It waits until that is back, or an operator has drained it"
            )
    query, space = query_of(plan, request), plan.space_of(request)
    if (size := space.search(query.demand).size) is None:
        if space.all_up.search(query.demand).size:
            pools = space.all_up.search(query.demand).candidates.ranks
            trouble = gpu_trouble(plan, pools) if query.search.vector.gpus else ""
            return trouble or "the nodes that it needs are down"
        return _what_is_gone(plan, request)
    if (bound := plan.bounds.get(request.id)) and bound.alternative == FOREVER:
        return bound.reason
    for meter in query.meters if query.search.size is None else ():
        if meter.amount(size) > meter.capacity:
            return meter.text + ", so it runs only when it can borrow" * meter.is_quota
    if inside is not None:
        return f"it fits into reservation {inside} only if other jobs there end early"
    if request.terms.at is not None and request.is_reservation:
        return "its resources are not free before its end"
    if until := plan.island.planning.until:
        return f"it could not be over before the island ends, at {stamp(until)}"
    return f"it would start beyond the horizon of {format_duration(HORIZON)}"


@dataclass
class _Reason:
    text: str


def _what_is_gone(plan: Plan, request: Request) -> str:
    """Name what the request had when it was accepted. Each pass asks again, so this is cached."""
    space, demand = plan.space_of(request), query_of(plan, request).demand
    inside, partition = request.terms.inside, demand.partition

    def find() -> _Reason:
        pools = [pool for pool in space.pools.values() if pool.is_in(partition)]
        where = f"reservation {inside}" if inside else f"partition {partition}"
        owner = where if inside else "the island"
        return _Reason(f"{owner} no longer has its nodes. {why_never(pools, demand, where)[:-1]}")

    return plan.queries.shared((_Reason, space.search(demand), demand), find).text
