"""Orders the requests of a pass: by priority, and then by policy."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from ccs.model.request import Request
from ccs.model.time import Instant, Seconds
from ccs.planner.plan import Plan
from ccs.planner.policies import Defers, Policy, TriesOrders, Waiting
from ccs.planner.policy_balanced import Balanced
from ccs.planner.replan import ReplanPass
from ccs.planner.transaction import Transaction
from ccs.planner.user_turns import UserTurns


@runtime_checkable
class LeavesSlack(Protocol):
    """An optional part of a policy with `patience`: its slack depends on the backlog."""

    def slack(self, request: Waiting, wait: Seconds) -> Seconds:
        """Return how long to leave free after the earliest start, which is `wait` after submit."""


def follow(plan: Plan, policy: Policy) -> None:
    """Give an empty plan the parts of its policy that bear on slots and promises."""
    if isinstance(policy, Defers):
        plan.patience = policy.patience
        plan.slack = policy.slack if isinstance(policy, LeavesSlack) else None
    if isinstance(policy, Balanced) and policy.takes_turns:
        plan.user_turns = UserTurns(plan)


def order_of(
    plan: Plan, policy: Policy, now: Instant, *more: Request, lift: bool = False
) -> list[Request]:
    """With `lift`, the order is for a pass in which firm slots move up."""
    if plan.user_turns is None:
        return _arranged(policy.order([*plan.waiting, *more], now), plan)
    # Slots that cannot move need no ranking, so a submit ranks little more than the newcomer.
    staying, in_turn, rest = plan.user_turns.split(now, more, {} if lift else plan.firm)
    return _arranged([*staying, *policy.order(in_turn, now), *rest], plan)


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
