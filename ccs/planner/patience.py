"""The slack in a promise: until a request is due, it starts right now or keeps out of the way.

An earliest slot would lie just ahead, where it stops every job that cannot end before it, and it
could never be given to a shorter job that comes a minute later.
"""

from ccs.model.limits import HORIZON
from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.planner.search import search, want_of


def due_at(plan: Plan, request: Request) -> Instant:
    """From when it may hold a slot that does not start now."""
    patience = plan.patience(request) if plan.patience else 0
    if not patience or not can_be_deferred(plan, request):
        return -FOREVER
    return max(request.submitted, request.terms.not_before or 0) + patience


def can_be_deferred(plan: Plan, request: Request) -> bool:
    """Not if it has times of its own, or goes ahead of others by its priority."""
    terms = request.terms
    if terms.is_reserved or terms.deadline or terms.inside or request.progress.lapses:
        return False
    if plan.has_priorities:
        partition = plan.partitions.get(terms.demand.partition or "")
        lowest = min(each.priority for each in plan.partitions.values())
        if terms.priority + (partition.priority if partition else lowest) > lowest:
            return False
    return True


def first_chance(request: Request, now: Instant) -> Instant:
    """What "right now" is for it: a --not-before puts that off."""
    return max(now, (request.terms.not_before or 0) - request.progress.lead)


def right_now(
    plan: Plan, request: Request, after: Instant, now: Instant, end_by: Instant = FOREVER
) -> Slot | None:
    """Its best slot, if that starts now. One that waits for a better shape does not settle."""
    if after != first_chance(request, now):
        return None
    latest = after if want_of(plan, request).takes_first_chance else now + HORIZON
    slot = search(plan, request, after, latest, end_by)
    return slot if slot and slot.start == after else None


def search_patiently(
    plan: Plan,
    request: Request,
    now: Instant,
    after: Instant,
    latest: Instant,
    end_by: Instant = FOREVER,
) -> Slot | None:
    """Like `search`, but for no start between now and when the request is due."""
    due = due_at(plan, request)
    slot = right_now(plan, request, after, now, end_by) if after < due and after <= latest else None
    return slot or search(plan, request, max(after, due), latest, end_by)
