"""Grants promises to requests that asked for one, and to each user's oldest jobs."""

from collections.abc import Container

from ccs.model.request import Request
from ccs.model.time import FOREVER, HOUR, Instant
from ccs.planner.plan import Plan
from ccs.planner.promises import can_be_promised, would_borrow
from ccs.planner.replan import ReplanPass
from ccs.planner.search import most_cpu_seconds
from ccs.planner.slot_search import search_for


def grant_promises(replan: ReplanPass, only: Container[int] | None) -> None:
    """Make entitled slots firm. Each is placed in policy order, so a promise buys no priority."""
    plan = replan.plan
    entitled = {id for id in plan.asking if id not in plan.firm}
    for id, request in plan.asking.items():
        if id in entitled:
            replan.reach(request)
    if (quota := plan.island.planning.guaranteed_per_user) is None:
        to_come = replan.cursor.put_off() + replan.cursor.order[replan.cursor.position :]
        replan.reach_all([request for request in to_come if request.id not in plan.firm])
        entitled.update(plan.ordinary)
    else:
        if plan.user_turns is not None:
            due = plan.firm_starts.at(replan.now) + plan.ordinary_starts.at(replan.now)
            plan.user_turns.note_starting([plan.requests[id] for id in due])
        for user, line in plan.waiting_by_user.items():
            if line.promised_until <= replan.now:
                _entitle_oldest(replan, user, quota, entitled)
    for id in () if replan.is_paused else sorted(entitled):  # Parents have lower ids.
        if id in plan.ordinary and (only is None or id in only):
            request = plan.ordinary[id]
            can_be = not search_for(plan, request).has_parents or can_be_promised(plan, request)
            if can_be and (
                not plan.quotas.has_bounds or _is_within_limits(plan, request, replan.now)
            ):
                replan.cursor.passed.add(id)
                plan.make_firm(request)


def _entitle_oldest(replan: ReplanPass, user: str, quota: int, entitled: set[int]) -> None:
    plan, until, left = replan.plan, FOREVER, quota
    line, turns = plan.waiting_by_user[user], plan.user_turns
    for request in line if turns is None else turns.ranked(user):
        if replan.is_paused:
            return
        if not left:
            break
        id = request.id
        if id not in plan.firm:
            if not (
                turns is None
                or left == quota
                or turns.stays_in_turn(request)
                or turns.is_promised_out_of_turn(request, replan.now)
            ):
                continue
            until = -FOREVER
            replan.reach(request)
            if id not in plan.booked:
                continue
            entitled.add(id)
        booked = plan.booked[id]
        until = min(until, booked.start)
        if booked.start > replan.now and (id not in plan.asking or not request.terms.is_reserved):
            left -= 1
    line.promised_until = until


def _is_within_limits(plan: Plan, request: Request, now: Instant) -> bool:
    """Check an automatic promise against the limits. Requested ones were checked at submit."""
    if plan.island.quotas and would_borrow(plan, request, now):
        return False  # A promise is never preempted, so it would keep the job from borrowing.
    for scope in () if request.terms.asks_for_promise else plan.quotas.scopes(request):
        if (hours := scope[0].max_promised_cpu_hours) is not None:
            members = plan.quotas.members[scope]
            promised = [other for id, other in plan.firm.items() if id in members]
            if sum([most_cpu_seconds(plan, r) for r in (request, *promised)]) > hours * HOUR:
                return False
    return True
