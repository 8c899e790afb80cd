"""Who gets a promise: those who asked, and each user's oldest jobs."""

from collections.abc import Container

from ccs.model.request import Request
from ccs.model.time import HOUR
from ccs.planner.line import Line
from ccs.planner.plan import Plan
from ccs.planner.promises import can_be_promised
from ccs.planner.replan import Pass
from ccs.planner.search import most_cpu_seconds


def grant_promises(replan: Pass, only: Container[int] | None) -> None:
    """A request is placed in policy order first, so a promise buys no priority."""
    plan = replan.plan
    entitled = {id for id in plan.asking if id not in plan.firm}
    for id, request in plan.asking.items():
        if id in entitled:
            replan.reach(request)
    if (quota := plan.island.planning.guaranteed_per_user) is None:
        replan.reach_ordinary()
        entitled.update(plan.ordinary)
    else:
        for line in plan.waiting_by_user.values():
            _entitle_oldest(replan, line, quota, entitled)
    for id in sorted(entitled):  # Parents first.
        if id in plan.ordinary and (only is None or id in only):
            request = plan.ordinary[id]
            can_be = id in plan.wants.shapes or can_be_promised(plan, request)
            if can_be and (not plan.island.limits or _is_within_limits(plan, request)):
                replan.make_firm(request)


def _entitle_oldest(replan: Pass, line: Line, left: int, entitled: set[int]) -> None:
    plan = replan.plan
    for request in line:
        if not left:
            break
        id = request.id
        if id not in plan.firm:
            replan.reach(request)
            if id not in plan.booked:
                continue
            entitled.add(id)
        booked = plan.booked[id]
        if booked.start > replan.now and (id in plan.wants.shapes or not request.terms.is_reserved):
            left -= 1


def _is_within_limits(plan: Plan, request: Request) -> bool:
    """Those who asked for a promise were measured against the limits when they did."""
    for scope in () if request.terms.asks_for_promise else plan.quotas.scopes(request):
        if (hours := scope[0].max_promised_cpu_hours) is not None:
            members = plan.quotas.members[scope]
            promised = [other for id, other in plan.firm.items() if id in members]
            if sum([most_cpu_seconds(plan, r) for r in (request, *promised)]) > hours * HOUR:
                return False
    return True
