"""Cycle stealing. Background jobs book nothing, so the plan is the same with or without them.

A transaction overlays them on the finished plan, to see how long each fits and which more would.
"""

from collections.abc import Iterable, Mapping

from ccs.model.request import Request
from ccs.model.slot import Place, Slot
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.planner.promises import is_open
from ccs.planner.quotas import first_shortages
from ccs.planner.search import query_in, time_left
from ccs.planner.slot_query import SlotQuery
from ccs.planner.slot_search import search_for
from ccs.planner.transaction import Transaction


def _overlay_running(
    plan: Plan, trial: Transaction, now: Instant, needed: Mapping[int, Instant]
) -> dict[int, Instant]:
    """Overlay running background jobs, oldest first, and return until when each may stay."""
    stays = {}

    def seniority(job: Request) -> tuple[bool, Instant, int]:
        return bool(job.stopping or job.id in needed), job.started or 0, job.id

    for job in sorted(plan.running_background.values(), key=seniority):
        assert job.slot is not None
        host = plan.requests.get(job.current.lender or 0)
        if not plan.could_hold(job, job.slot):
            stays[job.id] = now
            continue
        claims = plan.claims(job, job.slot)
        until = stays[job.id] = min(
            needed.get(job.id, FOREVER),
            plan.window(host)[1] if host else FOREVER,
            *first_shortages(claims, now, FOREVER).values(),
        )
        if min(until, job.slot.end) > now:
            trial.take(now, min(until, job.slot.end), claims)
    return stays


def needed_at(plan: Plan, now: Instant, begun: Iterable[Request]) -> dict[int, Instant]:
    """For each running background job, when the plan next needs what it has borrowed.

    The requests in `begun` have just got hardware, which a background job may still be using.
    """
    wanted: dict[str, list[tuple[Request, Place]]] = {}
    for owner in (*begun, *plan.firm.values()):
        for place in () if owner.terms.background else owner.placement:
            for node in place.nodes:
                wanted.setdefault(node, []).append((owner, place))
    needed: dict[int, Instant] = {}
    for job in plan.running_background.values():
        starts = [
            max(owner.slot.start, now)
            for place in job.placement
            for node in place.nodes
            for owner, other in wanted.get(node, ())
            if owner.slot and owner.id != job.current.lender and place.overlaps(other)
        ]
        if starts:
            needed[job.id] = min(starts)
    with Transaction(plan) as trial:
        return _overlay_running(plan, trial, now, needed)


def idle_slots(plan: Plan, now: Instant) -> dict[Request, tuple[Slot, int | None]]:
    """The background jobs that can start now, each with its slot and its lender, if any."""
    starts: dict[Request, tuple[Slot, int | None]] = {}
    overdue = (job.slot and job.slot.end <= now for job in plan.running_background.values())
    if any(overdue) or (plan.ends and plan.ends[0][0] <= now):
        return starts  # Resources that count as idle are still held by overdue jobs.
    lenders = [reservation for reservation in plan.lenders.values() if is_open(reservation)]
    too_large: set[SlotQuery] = set()
    with Transaction(plan) as trial:
        if now in _overlay_running(plan, trial, now, {}).values():
            return starts
        for job in plan.background:
            search = search_for(plan, job)
            if search.query() in too_large or plan.has_parents(job) or search.not_before() > now:
                continue
            for host in (None, *lenders):
                query = query_in(plan, job, plan.inside(host)) if host else search.query()
                if slot := query.best(now, now, plan.window(host)[1] if host else FOREVER):
                    if not job.terms.work:
                        slot.end = now + time_left(plan, job) + query.overhead
                    starts[job] = slot.slot, host.id if host else None
                    trial.take(now, slot.end, slot.claims)
                    break
            else:
                too_large.add(search.query())
    return starts
