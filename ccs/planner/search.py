"""Turns a request's terms into what its slot needs: a query, and the time that it may have."""

from functools import partial

from ccs.model.limits import MAX_DURATION
from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.states import State
from ccs.model.terms import ResourceRequest, Terms
from ccs.model.time import MINUTE, Instant, Seconds
from ccs.planner.metered_search import MeteredSearch
from ccs.planner.moldable_query import MoldableQuery
from ccs.planner.node_search import NodeSearch
from ccs.planner.plan import Plan
from ccs.planner.pool_set import PoolSet
from ccs.planner.quotas import Meter
from ccs.planner.search_bounds import Bounds, Search
from ccs.planner.slot_query import SlotQuery

_DEFAULT_MIN_SLICE = 10 * MINUTE


def query_in(plan: Plan, request: Request, space: PoolSet, borrows: bool = False) -> SlotQuery:
    """With `borrows`, the request is not held to its quotas."""
    terms, spare, meters = request.terms, request.spare_nodes, plan.quotas.meters(request)
    if borrows:
        meters = tuple(meter for meter in meters if not meter.is_quota)
    shortest, longest = _durations(plan, request)
    demand = terms.demand.on_nodes((terms.demand.nodes or 0) + spare) if spare else terms.demand
    search_for = partial(search_in, plan, space, meters)
    fields = search_for(demand), shortest, overhead(plan, request)

    def make() -> SlotQuery:
        least = SlotQuery(demand, meters, *fields)
        is_moldable = terms.range or longest > shortest
        return MoldableQuery(least, terms, longest, space, search_for) if is_moldable else least

    choice = (terms.range, longest, terms.work, terms.efficiency, terms.prefer)
    # How GPUs are divided among nodes depends on which nodes are up.
    nodes = plan.down if terms.range and demand.gpus else None
    # Inside a reservation, a job without --time may start later than a job with one.
    return plan.queries.shared((fields, terms.duration is None, choice, nodes), make)


def search_in(
    plan: Plan, space: PoolSet, meters: tuple[Meter, ...], demand: ResourceRequest
) -> Search:
    nodes = space.search(demand)
    if not meters:
        return nodes
    # A limit on nodes must not make a request impossible either, by what they keep for GPUs.
    counts = tuple(it for it in meters if it.takes == "nodes")
    may_spread = counts and space.keeps_cpus and nodes.vector.tasks > (nodes.vector.nodes or 1)
    if may_spread and not _metered(plan, space.all_up, counts, space.all_up.search(demand)).size:
        nodes = space.search(demand, may_strand=True)
    return _metered(plan, space, meters, nodes)


def _metered(plan: Plan, space: PoolSet, meters: tuple[Meter, ...], nodes: NodeSearch) -> Search:
    bounds = plan.queries.shared((nodes.candidates, meters), partial(Bounds, space.changes))
    return plan.queries.shared((nodes, meters), partial(MeteredSearch, nodes, meters, bounds))


def overhead(plan: Plan, request: Request) -> Seconds:
    """Return the time that a new slot needs beyond the time limit."""
    spare_time = 0 if request.attempt else request.terms.spare_time
    launch_and_grace = 0 if request.is_reservation else plan.island.planning.overhead
    return request.lead + launch_and_grace + (spare_time or 0) + request.trail


def max_time(plan: Plan, request: Request) -> tuple[Seconds, str]:
    """Return the longest that the request may run at a stretch, and who sets that limit."""
    partition = plan.partitions.get(request.terms.demand.partition or "")
    if partition is None or request.terms.maintenance:
        bounds = []
    else:
        bounds = [(partition.max_time, f"partition {partition.name}")]
    if plan.island.limits:
        bounds += ((it.max_time, whom) for it, whom in plan.quotas.scopes(request) if it.max_time)
    return min(bounds) if bounds else (MAX_DURATION, "the island")


def default_time(plan: Plan, request: Request) -> Seconds:
    partition = plan.partitions.get(request.terms.demand.partition or "")
    most = max_time(plan, request)[0]
    return min(partition.default_time, most) if partition and not request.terms.background else most


def time_left(plan: Plan, request: Request) -> Seconds:
    """Return the next attempt's time limit, before a range or a gap shortens it."""
    total = request.terms.duration or default_time(plan, request)
    return min(total - request.usage.run_time, max_time(plan, request)[0])


def _durations(plan: Plan, request: Request) -> tuple[Seconds, Seconds]:
    terms = request.terms
    if terms.work:
        return 1, max_time(plan, request)[0]
    if terms.longest and terms.duration:
        return terms.duration, min(terms.longest, max_time(plan, request)[0])
    if terms.background:  # A background job takes any gap, and may outlast its slot.
        shortest = min(terms.min_slice or 1, time_left(plan, request))
        return shortest, shortest
    if terms.restartable:
        left = time_left(plan, request)
        return min(terms.min_slice or _DEFAULT_MIN_SLICE, left), left
    return request.duration, request.duration


def most_cpu_seconds(plan: Plan, request: Request) -> int:
    """Return the most CPU time that a promise to the request can cover, in any shape."""
    as_it_is = request.size.cpus * request.duration
    if request.state is State.RUNNING or not request.terms.is_diffuse:
        return as_it_is
    query = query_in(plan, request, plan.space)
    return max(query.most_cpu_seconds if isinstance(query, MoldableQuery) else 0, as_it_is)


def fixed_start(request: Request) -> Instant | None:
    """Return the fixed start of the request's slot, which includes the deployment time."""
    return None if request.terms.at is None else request.terms.at - request.lead


def like_its_nodes(terms: Terms, slot: Slot, more: int, others: frozenset[str]) -> ResourceRequest:
    """Return the resource request for `more` nodes, each used like the job's first node."""
    demand, first = terms.demand, slot.shares[0]
    nodes = sum(share.nodes for share in slot.shares)
    gpus = demand.gpus_per_node or (demand.gpus and max(demand.gpus // nodes, 1))
    has_default_cpus = gpus and not (demand.tasks or demand.cpus_per_task or demand.tasks_per_node)
    return ResourceRequest(
        nodes=more,
        tasks=None if has_default_cpus else more * max(first.tasks // first.nodes, 1),
        cpus_per_task=demand.cpus_per_task,
        memory_mib=demand.memory_mib,
        memory_per_cpu_mib=demand.memory_per_cpu_mib,
        gpus_per_node=gpus,
        gpu_model=demand.gpu_model,
        gpu_memory_mib=demand.gpu_memory_mib,
        exclusive=demand.is_whole,
        partition=demand.partition,
        features=demand.features,
        exclude=demand.exclude | others,
        resources=demand.resources,
    )
