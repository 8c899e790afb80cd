"""Finds the preemptible jobs whose resources are needed now or soon.

Only work that starts now and promised slots count. An ordinary slot in the future seldom comes true
as planned, and is no reason to stop anything yet.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ccs.engine.extensions import notice_for
from ccs.engine.preemption.overlay import overlay
from ccs.model.request import Request
from ccs.model.slot import Place, Share
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.plan import Plan


class Need(NamedTuple):
    at: Instant
    by: Request | None
    """The request that needs the resources, if one can be named."""


def time_to_leave(plan: Plan) -> Seconds:
    """Return how long before a start its victims get SIGTERM."""
    planning = plan.island.planning
    return planning.kill_grace + planning.epilog + planning.launch


def signal_lead(plan: Plan, job: Request) -> Seconds:
    """Return how long before SIGTERM the job wants its warning signal."""
    return notice_for(plan, job) if job.terms.asks_for_signal else 0


def notice_leads(plan: Plan) -> set[Seconds]:
    """Return the times before a start at which some preemptible job would be given notice."""
    leave = time_to_leave(plan)
    jobs = (job for job in plan.running_preemptible.values() if job.terms.asks_for_signal)
    return {leave, *(leave + signal_lead(plan, job) for job in jobs)}


def coming_needs(plan: Plan, now: Instant) -> set[Instant]:
    """Return the promised starts for which a job is now due to be given notice."""
    if not (plan.running_preemptible and _promised_soon(plan, now)):
        return set()
    due = (need.at for job, need in needs(plan, now).items() if not job.current.preemption)
    return {instant for instant in due if instant > now}


def needs(
    plan: Plan, now: Instant, begun: Iterable[Request] = (), everywhere: bool = False
) -> dict[Request, Need]:
    """Return the jobs that have to be given notice by now.

    The requests in `begun` have just got hardware, which a preemptible job may still be using. With
    `everywhere`, resources may have vanished under the jobs, as when the config has changed.
    """
    if not plan.running_preemptible:
        return {}
    starting = [plan.requests[id] for id in plan.ordinary_starts.at(now)]
    claimants = {now: [*starting, *(it for it in begun if it.id in plan.booked)]}
    for request in _promised_soon(plan, now):
        claimants.setdefault(max(plan.booked[request.id].start, now), []).append(request)
    found: dict[Request, Need] = {}
    wanted = (it for own in claimants.values() for r in own for it, _ in plan.booked[r.id].claims)
    with overlay(plan, now, None if everywhere or plan.lenders else wanted) as occupants:
        for instant, requests in sorted(claimants.items()):
            for job, owner in on_hardware_of(occupants.slots, requests):
                if occupants.slots[job].end > instant and occupants.lift([job]):
                    found[job] = Need(instant, owner)
            owners = {it: r for r in requests for it, _ in plan.booked[r.id].claims}
            profiles = occupants.profiles() if everywhere and instant == now else owners
            for job in occupants.lift_victims(instant, profiles):
                short = (it for it, _ in occupants.slots[job].claims if it in owners)
                found[job] = Need(instant, next(map(owners.get, short), None))
    for job in plan.running_preemptible.values() if plan.lenders else ():
        if job.slot and (lender := plan.requests.get(job.current.lender or 0)):
            end = plan.window(lender)[1] if plan.could_hold(job, job.slot) else now
            if end < (found[job].at if job in found else job.slot.end):
                found[job] = Need(max(end, now), None)
    leave = time_to_leave(plan)
    return {job: it for job, it in found.items() if it.at - leave - signal_lead(plan, job) <= now}


def on_hardware_of(
    jobs: Iterable[Request], owners: Iterable[Request]
) -> Iterator[tuple[Request, Request]]:
    """Yield each of the jobs that uses a core or GPU which one of `owners` was given."""
    wanted: dict[str, list[tuple[Request, Share, Place]]] = {}
    for owner in owners:
        for share, place in _places(owner):
            for node in place.nodes:
                wanted.setdefault(node, []).append((owner, share, place))
    for job in jobs if wanted else ():
        for own_share, own in _places(job):
            for owner, share, place in (it for node in own.nodes for it in wanted.get(node, ())):
                on_gpu = set(own.gpus) & set(place.gpus) and not share.shares_gpu_with(own_share)
                if owner.id != job.current.lender and (on_gpu or set(own.cores) & set(place.cores)):
                    yield job, owner


def _places(request: Request) -> Iterator[tuple[Share, Place]]:
    return zip(request.slot.shares if request.slot else (), request.placement, strict=False)


def next_notice(plan: Plan, now: Instant) -> Instant:
    """Return when a promised start, or the end of a lending reservation, next comes near."""
    starts = {plan.booked[id].start for id in plan.firm}
    starts.update(plan.window(lender)[1] for lender in plan.lenders.values())
    times = (start - lead for lead in notice_leads(plan) for start in starts)
    return min((time for time in times if time > now), default=FOREVER)


def _promised_soon(plan: Plan, now: Instant) -> list[Request]:
    if not plan.firm:
        return []
    horizon = now + max(notice_leads(plan))
    if plan.firm_starts.first() > horizon:
        return []
    return [request for id, request in plan.firm.items() if plan.booked[id].start <= horizon]
