"""Puts stored requests back into a plan. The config may have changed since they were stored."""

from collections.abc import Iterable

from ccs.model.request import Request
from ccs.model.slot import Place
from ccs.model.states import State
from ccs.planner.plan import Plan


def restore(plan: Plan, requests: Iterable[Request]) -> list[Request]:
    """Book the stored slots, and return the running requests whose hardware is no longer there.

    Promises alone can overlap, so their slots are loaded and never searched for. The first cycle
    repairs those that no longer fit.
    """
    without_hardware = []
    # Reservations come before the jobs in them, and before those that borrow from them.
    for request in sorted(requests, key=lambda request: (request.preemptible, request.id)):
        plan.add(request)
        if request.state is State.RUNNING and not _has_its_hardware(plan, request):
            _follow_its_nodes(plan, request)
        if not request.is_firm or not _has_its_hardware(plan, request):
            if request.state is State.RUNNING:
                without_hardware.append(request)
            else:
                request.slot, request.placement = None, ()
        elif request.slot and not request.preemptible:
            plan.book(request, request.slot, firm=True)
    plan.touched.clear()
    if plan.quotas.has_bounds:
        _excuse_from_new_limits(plan)
    return without_hardware


def _excuse_from_new_limits(plan: Plan) -> None:
    """Work that runs or is promised keeps its slot. It counts, so other work waits for it."""
    for id, booked in plan.booked.items():
        limits = plan.quotas.limit_profiles(plan.requests[id])
        if any(profile.least(booked.start, booked.end) < 0 for profile in limits):
            plan.quotas.excused[id] = booked.slot


def _has_its_hardware(plan: Plan, request: Request) -> bool:
    if request.slot is None or not plan.could_hold(request, request.slot):
        return False
    pools = [plan.space_of(request).pools[share.pool] for share in request.slot.shares]
    places = zip(pools, request.placement, strict=False)
    return request.terms.demand.partition in plan.partitions and all(
        pool.names.issuperset(place.nodes) for pool, place in places
    )


def _follow_its_nodes(plan: Plan, request: Request) -> None:
    """Whole nodes that were given more memory or a feature are in another pool, but still there."""
    if request.slot is None or (request.within and request.within not in plan.booked):
        return
    pools = [pool for pool in plan.space_of(request).pools.values() if not pool.is_shared]
    home = {name: pool for pool in pools for name in pool.names}
    nodes: dict[str, list[tuple[str, int]]] = {}
    for share, place in zip(request.slot.shares, request.placement, strict=True):
        for name in place.nodes:
            if name not in home or not home[name].is_in(request.terms.demand.partition):
                return
            nodes.setdefault(home[name].name, []).append((name, max(share.tasks // share.nodes, 1)))
    shares, placement = [], []
    for seats in nodes.values():
        names, tasks = zip(*seats, strict=True)
        shares.append(share := home[names[0]].whole(len(names), sum(tasks)))
        placement.append(Place(names, tuple(range(share.cpus)), tuple(range(len(share.gpus)))))
    request.slot, request.placement = request.slot._replace(shares=tuple(shares)), tuple(placement)
