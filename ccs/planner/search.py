"""From a request's terms to the slot that it would get now. Nothing here books."""

from ccs.model.limits import HORIZON, MAX_DURATION
from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.states import State
from ccs.model.terms import Demand, Prefer, Terms
from ccs.model.time import FOREVER, MINUTE, Instant, Seconds
from ccs.planner.plan import Plan
from ccs.planner.space import Space
from ccs.planner.want import Choice, Want

_DEFAULT_MIN_SLICE = 10 * MINUTE


def want_of(plan: Plan, request: Request) -> Want:
    want = plan.wants.get(request.id)
    if want is None:
        want = want_in(plan, request, plan.space_of(request))
        plan.wants.put(request, want)
    return want


def want_in(plan: Plan, request: Request, space: Space) -> Want:
    terms, progress = request.terms, request.progress
    shortest, longest = _durations(plan, request)
    spare = progress.spare_nodes
    demand = terms.demand.on_nodes((terms.demand.nodes or 0) + spare) if spare else terms.demand
    fields = space, demand, shortest, overhead(plan, request), plan.quotas.meters(request)
    choice = (terms.range, longest, terms.work, terms.efficiency, terms.prefer)
    # Inside a reservation, one that names no time may start later than one that does.
    key = (fields, space.version, terms.duration is None, choice)
    want = plan.wants.shared.get(key)
    if want is None:
        if terms.range or longest > shortest:
            work_on = terms.work_on if terms.work else None
            prefer = terms.prefer or (Prefer.FINISH if work_on else Prefer.SOONEST)
            want = Choice(*fields, terms.range, longest, work_on, prefer)
        else:
            want = Want(*fields)
        plan.wants.share(key, want)
    return want


def overhead(plan: Plan, request: Request) -> Seconds:
    """What a new slot has beyond the time limit."""
    progress, spare_time = request.progress, 0 if request.attempt else request.terms.spare_time
    launch_and_grace = 0 if request.is_reservation else plan.island.planning.overhead
    return progress.lead + launch_and_grace + (spare_time or 0) + progress.trail


def max_time(plan: Plan, request: Request) -> tuple[Seconds, str]:
    """The longest that it may run at a stretch, and who says so."""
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
    """The limit of its next attempt, unless a choice or a gap makes it shorter."""
    total = request.terms.duration or default_time(plan, request)
    return min(total - request.progress.used, max_time(plan, request)[0])


def _durations(plan: Plan, request: Request) -> tuple[Seconds, Seconds]:
    terms = request.terms
    if terms.work:
        return 1, max_time(plan, request)[0]
    if terms.longest and terms.duration:
        return terms.duration, min(terms.longest, max_time(plan, request)[0])
    if terms.background:  # It takes any gap, and its slot is no bound.
        shortest = min(terms.min_slice or 1, time_left(plan, request))
        return shortest, shortest
    if terms.restartable:
        left = time_left(plan, request)
        return min(terms.min_slice or _DEFAULT_MIN_SLICE, left), left
    return request.duration, request.duration


def most_cpu_seconds(plan: Plan, request: Request) -> int:
    """What a promise to it can come to, whichever shape it takes."""
    as_it_is = request.size.cpus * request.duration
    if request.state is State.RUNNING or not request.terms.is_diffuse:
        return as_it_is
    want = want_in(plan, request, plan.space)
    return max(want.most_cpu_seconds if isinstance(want, Choice) else 0, as_it_is)


def fixed_start(request: Request) -> Instant | None:
    """Of its slot, which begins with the deployment."""
    return None if request.terms.at is None else request.terms.at - request.progress.lead


def not_before(plan: Plan, request: Request) -> Instant:
    """The lower bound on its slot's start from all but its parents and the resources."""
    terms, progress = request.terms, request.progress
    after = (terms.at or terms.not_before or 0) - progress.lead
    if progress.lapses is not None and not terms.is_reserved:
        after = max(after, progress.lapses)  # It cannot run until it is confirmed.
    if request.id in plan.bounds:
        after = max(after, plan.bounds[request.id].alternative)
    if terms.inside is not None:
        has_slot = terms.inside in plan.booked
        after = max(after, plan.window(plan.requests[terms.inside])[0] if has_slot else FOREVER)
    return after


def parents_end(plan: Plan, request: Request) -> Instant:
    """FOREVER if a parent has no slot."""
    booked = plan.booked
    ends = (booked[p.id].end if p.id in booked else FOREVER for p in plan.awaited(request))
    return max(ends, default=-FOREVER)


def dependants_start(plan: Plan, request: Request) -> Instant:
    """The first firm start of what waits for this request, by which it must have ended."""
    return min(
        (
            plan.booked[other.id].start
            for id in (request.id, request.array_id)
            for other in plan.dependants.get(id or 0, {}).values()
            if other.id in plan.firm and other.terms.inside != request.id
        ),
        default=FOREVER,
    )


def earliest_slot(
    plan: Plan, request: Request, now: Instant, latest: Instant = FOREVER, end_by: Instant = FOREVER
) -> Slot | None:
    after = max(now, not_before(plan, request), parents_end(plan, request))
    return search(plan, request, after, min(latest, now + HORIZON), end_by)


def search(
    plan: Plan, request: Request, after: Instant, latest: Instant, end_by: Instant = FOREVER
) -> Slot | None:
    """The request's best free slot that starts in [after, latest] and ends by `end_by`."""
    if after > latest:
        return None
    want, terms = want_of(plan, request), request.terms
    end_by = min(end_by, plan.island.planning.until or FOREVER)
    if terms.inside is not None:
        return _search_inside(plan, request, want, after, latest, end_by)
    if terms.at is not None and request.is_reservation:
        return _search_window(request, want, after, latest, end_by)
    if terms.deadline is not None:  # If it can no longer be met, late is better than never.
        in_time = min(end_by, terms.deadline + request.progress.trail)
        return want.best(after, latest, in_time) or want.best(after, latest, end_by)
    return want.best(after, latest, end_by)


def _search_inside(
    plan: Plan, job: Request, want: Want, after: Instant, latest: Instant, end_by: Instant
) -> Slot | None:
    """The window is exact, so overheads that would pass its end are cut off."""
    reservation = plan.requests[job.terms.inside or 0]
    if reservation.stopping:
        return None
    end = plan.window(reservation)[1]
    if isinstance(want, Choice) and (job.terms.duration or job.terms.work):
        return want.best(after, latest, min(end_by, end))
    shortest = want.duration if job.terms.duration else plan.island.planning.launch + 1
    slot = want.best(after, min(latest, end - shortest))
    slot = slot and slot._replace(end=min(slot.end, end))
    return slot if slot and slot.end <= end_by else None


def _search_window(
    request: Request, want: Want, after: Instant, latest: Instant, end_by: Instant
) -> Slot | None:
    """A fixed reservation keeps its end. The later it starts the easier it fits, so bisect."""
    fixed = fixed_start(request) or 0
    if after == fixed and (slot := want.best(fixed, fixed, end_by)):
        return slot
    end = fixed + request.duration + want.overhead
    best, latest = None, min(latest, end - want.overhead - 1) if end <= end_by else -FOREVER
    start = after
    while after <= latest:
        rest = Want(want.space, want.demand, end - start, 0, want.meters)
        if slot := rest.best(start, start):
            best, latest = slot, start - 1
        else:
            after = start + 1
        start = (after + latest) // 2
    return best


def like_its_nodes(terms: Terms, slot: Slot, more: int, others: frozenset[str]) -> Demand:
    """The demand for more nodes, on each of which running work has what it has on its first."""
    demand, first = terms.demand, slot.shares[0]
    nodes = sum(share.nodes for share in slot.shares)
    gpus = demand.gpus_per_node or (demand.gpus and max(demand.gpus // nodes, 1))
    has_default_cpus = gpus and not (demand.tasks or demand.cpus_per_task or demand.tasks_per_node)
    return Demand(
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
    )
