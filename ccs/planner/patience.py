"""The slack in a promise: until a request is due, it starts right now or keeps out of the way.

An earliest slot would lie just ahead, where it stops every job that cannot end before it, and it
could never be given to a shorter job that comes a minute later.
"""

from itertools import pairwise

from ccs.model.limits import HORIZON
from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.planner.search import dependants_start, search, want_of
from ccs.planner.want import Choice, Want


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


class Likes:
    """Keeps the like jobs of each user in their order, through one pass.

    A job that has had its turn can miss a gap that opens later in the pass, and its younger like
    would take it. Their slots fit either of them, so the two exchange.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lines: dict[tuple[str, Want], list[Request]] = {}
        self._last: list[Request] = []

    def add(self, request: Request, now: Instant) -> None:
        """It has just had its turn."""
        plan, terms = self._plan, request.terms
        if request.id not in plan.booked or request.id in plan.bounds or terms.parents:
            return
        want, is_ready = want_of(plan, request), (terms.not_before or 0) <= now
        if is_ready and not isinstance(want, Choice) and can_be_deferred(plan, request):
            self._last = self._lines.setdefault((request.user, want), [])
            self._last.append(request)

    def put_in_order(self, request: Request) -> None:
        """Pass its slot on to the oldest of its like that would start later."""
        plan, line = self._plan, self._last
        if not line or line[-1] is not request:
            return
        for younger, elder in pairwise(reversed(line)):
            if elder.id > younger.id or not (elder.id in plan.firm or elder.id in plan.ordinary):
                return
            early, late = plan.booked[younger.id].slot, plan.booked[elder.id].slot
            held = younger.slot.start if younger.id in plan.firm and younger.slot else FOREVER
            if not early.start < late.start <= held or late.end > dependants_start(plan, younger):
                return
            for each, slot in (elder, early), (younger, late):
                firm = each.id in plan.firm
                plan.release(each)
                plan.book(each, slot, firm=firm)
