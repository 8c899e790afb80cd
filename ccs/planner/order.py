"""The order of a pass: by priority, then by policy, and parents before their dependants."""

from collections.abc import Iterable

from ccs.model.request import Request
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.planner.policies import Backlog, Policy, TriesOrders
from ccs.planner.replan import Pass


def order_of(plan: Plan, policy: Policy, now: Instant, *more: Request) -> list[Request]:
    waiting = Backlog(plan.waiting)
    waiting.by_user = plan.waiting_by_user
    return _arranged(policy.order([*waiting, *more] if more else waiting, now), plan)


def best_order(plan: Plan, policy: TriesOrders, now: Instant, lift: bool) -> list[Request]:
    """For a policy with several orders: plan under each, and keep the one that does best.

    The measure is Streit's, response time weighted by width. Ties go to the earlier order.
    """
    orders = [_arranged(order, plan) for order in policy.orders(list(plan.waiting), now)]
    if all(order == orders[0] for order in orders):
        return orders[0]
    firm = {request: plan.booked[request.id].slot for request in plan.firm.values()}

    def cost(order: list[Request]) -> int:
        Pass(plan, order, now, lift=lift).advance(FOREVER)
        booked = ((r, plan.booked[r.id].slot) for r in order if r.id in plan.booked)
        total = sum(request.size.cpus * (slot.end - now) for request, slot in booked)
        plan.release_ordinary()
        for request, slot in firm.items():
            if plan.booked[request.id].slot != slot:
                plan.release(request)
                plan.book(request, slot, firm=True)
        return total

    return min(orders, key=cost)


def _arranged(order: Iterable[Request], plan: Plan) -> list[Request]:
    if plan.has_priorities:
        ranks = {name: partition.priority for name, partition in plan.partitions.items()}
        order = sorted(
            order, key=lambda r: -r.terms.priority - ranks.get(r.terms.demand.partition or "", 0)
        )
    return _parents_first(order, plan)


def _parents_first(order: Iterable[Request], plan: Plan) -> list[Request]:
    """The same order, except that a request waits its turn until just after its last parent."""
    order = order if type(order) is list else list(order)
    if not plan.dependants:
        return order
    parents, plain = plan.dependants, plan.wants.shapes
    tied = [r for r in order if r.id not in plain or r.id in parents or r.array_id in parents]
    if len(tied) < len(order) and _rearranged(tied, plan) == tied:
        return order
    return _rearranged(order, plan)


def _rearranged(order: list[Request], plan: Plan) -> list[Request]:
    unplaced = dict.fromkeys(plan.dependants, 0)
    for request in order:
        for id in (request.id, request.array_id):
            if id in unplaced:
                unplaced[id] += 1
    if not any(unplaced.values()):
        return order
    result = []
    parked: dict[int, list[Request]] = {}
    stack = order[::-1]
    while stack:
        request = stack.pop()
        if parent := next((id for id in request.terms.parents if unplaced.get(id)), None):
            parked.setdefault(parent, []).append(request)
            continue
        result.append(request)
        for id in (request.id, request.array_id):
            if id in unplaced:
                unplaced[id] -= 1
                if not unplaced[id]:
                    stack += reversed(parked.pop(id, []))
    return result
