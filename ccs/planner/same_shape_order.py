"""Keeps each user's identical jobs in order of age during a pass of a policy with patience.

A job that has had its turn can miss a gap that opens later in the pass, and a younger identical job
would take that gap. Either slot fits either job, so the two jobs exchange slots.
"""

from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.planner.slot_query import SlotQuery
from ccs.planner.slot_search import SlotSearch


class SameShapeOrder:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lines: dict[tuple[str, SlotQuery], list[SlotSearch]] = {}

    def put_in_order(self, search: SlotSearch, now: Instant, may_move_firm: bool) -> bool:
        """Pass the slot of a job that has just had its turn on to the oldest that starts later.

        Return whether there is such a job.
        """
        plan = self._plan
        if search.id not in plan.booked or search.id in plan.bounds or search.has_parents:
            return False
        turns = plan.user_turns
        is_in_turn = turns is None or search.id in plan.firm or turns.is_in_turn(search.request)
        if not is_in_turn and plan.booked[search.id].start > now:
            return False  # Its slot would only take the slack out of an older job's promise.
        if (
            search.query().is_moldable
            or search.first_chance(now) > now
            or not search.can_be_deferred()
        ):
            return False
        line = self._lines.setdefault((search.request.user, search.query()), [])
        line.append(search)
        position = len(line) - 1
        while position and self._is_out_of_order(line[position - 1], line[position]):
            elder, younger = line[position - 1], line[position]
            position -= 1
            if not may_move_firm and (elder.id in plan.firm or younger.id in plan.firm):
                break
            early, late = plan.booked[younger.id], plan.booked[elder.id]
            for each, slot in (elder, early), (younger, late):
                firm = each.id in plan.firm
                plan.release(each.request)
                plan.enter(each.request, slot, firm)
        return position < len(line) - 1

    def take_back(self, search: SlotSearch) -> None:
        """Undo the last turn."""
        if not search.has_parents:
            line = self._lines.get((search.request.user, search.query()))
            if line and line[-1] is search:
                line.pop()

    def _is_out_of_order(self, elder: SlotSearch, younger: SlotSearch) -> bool:
        plan, request = self._plan, younger.request
        if elder.id > younger.id or not (elder.id in plan.firm or elder.id in plan.ordinary):
            return False
        early, late = plan.booked[younger.id], plan.booked[elder.id]
        if early.start >= late.start:
            return False
        held = request.slot.start if younger.id in plan.firm and request.slot else FOREVER
        return late.start <= held and late.end <= plan.dependants_start(request)
