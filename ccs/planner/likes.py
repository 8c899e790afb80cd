"""Keeps the like jobs of each user in their order, through one pass of a policy with patience.

A job that has had its turn can miss a gap that opens later in the pass, and its younger like would
take it. Their slots fit either of them, so the two exchange.
"""

from ccs.model.request import Request
from ccs.model.time import FOREVER, Instant
from ccs.planner.patience import can_be_deferred
from ccs.planner.plan import Plan
from ccs.planner.search import dependants_start, want_of
from ccs.planner.want import Choice, Want


class Likes:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lines: dict[tuple[str, Want | None], list[Request]] = {}
        self._last: list[Request] = []

    def add(self, request: Request, now: Instant) -> None:
        """It has just had its turn."""
        plan, id = self._plan, request.id
        if id in plan.booked and id not in plan.bounds and self._can_exchange(request, now):
            self._last = self._lines.setdefault((request.user, plan.wants.get(id)), [])
            self._last.append(request)

    def put_in_order(self, request: Request) -> None:
        """Pass its slot on to the oldest of its like that would start later."""
        plan, line = self._plan, self._last
        if not line or line[-1] is not request:
            return
        for position in range(len(line) - 1, 0, -1):
            elder, younger = line[position - 1], line[position]
            if elder.id > younger.id or not (elder.id in plan.firm or elder.id in plan.ordinary):
                return
            early, late = plan.booked[younger.id], plan.booked[elder.id]
            if early.start >= late.start:
                return
            held = younger.slot.start if younger.id in plan.firm and younger.slot else FOREVER
            if late.start > held or late.end > dependants_start(plan, younger):
                return
            for each, slot in (elder, early.slot), (younger, late.slot):
                firm = each.id in plan.firm
                plan.release(each)
                plan.book(each, slot, firm=firm)

    def _can_exchange(self, request: Request, now: Instant) -> bool:
        plan = self._plan
        if request.id in plan.wants.shapes and not plan.has_priorities:
            return True
        if request.terms.parents or isinstance(want_of(plan, request), Choice):
            return False
        return (request.terms.not_before or 0) <= now and can_be_deferred(plan, request)
