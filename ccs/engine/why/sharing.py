"""The sentences of `why` on classes of service, preemption, quotas and urgent jobs."""

from collections.abc import Iterable

from ccs.engine.preemption.overdue import is_overdue
from ccs.engine.preemption.overlay import overlay
from ccs.engine.why.shortage import counts_against, named, users_of
from ccs.model.limits import HORIZON
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.model.time import FOREVER, Instant, stamp
from ccs.planner.plan import Plan
from ccs.planner.promises import lacks_quota
from ccs.planner.slot_search import query_of, search_for, soonest_start


def while_preemptible(job: Request) -> str:
    if notice := job.current.preemption:
        return f"It will be stopped at {stamp(notice.stop_at)}, and run again: {notice.reason}."
    if job.current.borrowed:
        return "It runs beyond its quota, and may be preempted until that has room for it."
    how = "in the background" if job.terms.background else f"in the class {job.terms.qos}"
    return f"It runs {how}, and is preempted if its resources are needed."


def making_way(plan: Plan, request: Request, now: Instant) -> str:
    """Name the preempted jobs for which a request's launch waits."""
    nodes = set(nodes_of(request.placement))
    leaving = [job for job in plan.running_preemptible.values() if is_overdue(job, now)]
    leaving = [job for job in leaving if nodes.intersection(nodes_of(job.placement))] or leaving
    if not leaving:
        return "It is about to be launched."
    gone_by = stamp(max(job.slot.end for job in leaving if job.slot))
    return f"It waits for {named(leaving)} to make way, until {gone_by} at the latest."


def first_gap(plan: Plan, job: Request, now: Instant) -> str:
    """Say when the plan next has room for a preemptible job that waits."""
    if parents := [it for id in sorted(job.terms.parents) for it in plan.named(id)]:
        return f"It waits for {named(parents)} to end."
    if limit := _full_limit(plan, job, now):
        return limit
    after = soonest_start(plan, job, now)
    if (slot := search_for(plan, job).best(after, now + HORIZON, FOREVER)) is None:
        return ""
    if slot.start > now:
        length = "" if job.terms.background else f" for {format_duration(job.duration)}"
        return (
            f"The plan first has room{length} at {stamp(slot.start)}, unless other work takes it."
        )
    ids = plan.preemptible_uses().users_of(profile for profile, _ in slot.claims)
    others = [plan.requests[id] for id in sorted(ids)]
    return f"What is idle is used by other preemptible work: {named(others)}." if others else ""


def _full_limit(plan: Plan, job: Request, now: Instant) -> str:
    """Name a limit or licence that running work fills, be that work preemptible or not."""
    with overlay(plan, now) as occupants:
        meters = query_of(plan, job).meters
        full = (it for it in meters if it.profile.least(now, now + 1) < it.amount(job.size))
        if (meter := next((it for it in full if it.takes != "nodes"), None)) is None:
            return ""
        users = [it for it, slot in occupants.slots.items() if counts_against(slot.claims, meter)]
    users += users_of(plan, job, meter, now + 1)
    used_by = f" That is used by {named(users)}." if users else ""
    return f"It waits because {meter.text}.{used_by}"


def borrowing(plan: Plan, job: Request, now: Instant) -> str:
    if job not in plan.waiting or job.terms.inside or not lacks_quota(plan, job, now):
        return ""
    if job.promise is not None or not job.terms.can_be_preempted:
        return "It does not borrow beyond the quota, since it must not be preempted."
    length = format_duration(query_of(plan, job).duration)
    when = " before then" if job.id in plan.booked else ""
    return f"If enough is idle for {length}{when}, it borrows that, and is preemptible."


def goes_first(plan: Plan, request: Request, ahead: Iterable[Request]) -> str:
    """Name a waiting request that is ahead of this one because of its class, or as urgent."""
    for other in ahead:
        if other in plan.waiting and plan.priority(other) > plan.priority(request):
            if operator := other.current.urgent_by:
                return f"{operator} has made {other.label} urgent."
            if (qos := plan.qos.get(other.terms.qos or "")) and qos.priority > 0:
                return (
                    f"{other.label} goes first: its class {qos.name} has priority {qos.priority}."
                )
    if (own := plan.qos.get(request.terms.qos or "")) and own.priority < 0:
        return f"Other work goes first: its class {own.name} has priority {own.priority}."
    return ""
