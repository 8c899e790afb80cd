"""Orders the requests of a pass: by priority, and then by policy."""

from collections.abc import Iterable

from ccs.model.request import Request
from ccs.model.time import Instant
from ccs.planner.plan import Plan
from ccs.planner.policies import Backlog, Policy, TriesOrders
from ccs.planner.replan import ReplanPass
from ccs.planner.transaction import Transaction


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

    def cost(order: list[Request]) -> int:
        with Transaction(plan, replans=True):
            ReplanPass(plan, order, now, lift=lift).reach_all(order)
            booked = ((r, plan.booked[r.id]) for r in order if r.id in plan.booked)
            return sum(request.size.cpus * (slot.end - now) for request, slot in booked)

    return min(orders, key=cost)


def _arranged(order: Iterable[Request], plan: Plan) -> list[Request]:
    if plan.has_priorities:
        order = sorted(order, key=plan.priority, reverse=True)
    return order if type(order) is list else list(order)
