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
        """Give the job that has just had its turn the slot that its age among its like calls for.

        Return whether it was out of order.
        """
        plan = self._plan
        if search.id not in plan.booked or search.id in plan.bounds or search.has_parents:
            return False
        turns, request = plan.user_turns, search.request
        is_far = turns is not None and not (turns.is_in_turn(request) or turns.is_little(request))
        if is_far and search.id not in plan.firm and plan.booked[search.id].start > now:
            return False  # Its slot would only take the slack out of an older job's promise.
        if (
            search.query().is_moldable
            or search.first_chance(now) > now
            or not search.can_be_deferred()
        ):
            return False
        line = self._lines.setdefault((search.request.user, search.query()), [])
        position = len(line)
        while position and line[position - 1].id > search.id:  # A late promise shortens patience.
            position -= 1
        line.insert(position, search)
        is_early = self._exchange(line, position - 1, -1, may_move_firm)
        return is_early or self._exchange(line, position, 1, may_move_firm)

    def take_back(self, search: SlotSearch) -> None:
        """Undo the last turn."""
        if search.has_parents:
            return
        line = self._lines.get((search.request.user, search.query()), [])
        position = len(line) - 1
        while position >= 0 and line[position].id > search.id:
            position -= 1
        if position >= 0 and line[position] is search:
            del line[position]

    def _exchange(
        self, line: list[SlotSearch], position: int, step: int, may_move_firm: bool
    ) -> bool:
        """Exchange the slots of neighbours from `position` on, while they are out of order."""
        plan, is_out_of_order = self._plan, False
        while 0 <= position < len(line) - 1:
            elder, younger = line[position], line[position + 1]
            if not self._is_out_of_order(elder, younger):
                break
            is_out_of_order, position = True, position + step
            if not may_move_firm and (elder.id in plan.firm or younger.id in plan.firm):
                break
            early, late = plan.booked[younger.id], plan.booked[elder.id]
            for each, slot in (elder, early), (younger, late):
                firm = each.id in plan.firm
                plan.release(each.request)
                plan.enter(each.request, slot, firm)
        return is_out_of_order

    def _is_out_of_order(self, elder: SlotSearch, younger: SlotSearch) -> bool:
        plan, request = self._plan, younger.request
        for id in elder.id, younger.id:
            if id not in plan.firm and id not in plan.ordinary:
                return False
        early, late = plan.booked[younger.id], plan.booked[elder.id]
        if early.start >= late.start:
            return False
        held = request.slot.start if younger.id in plan.firm and request.slot else FOREVER
        return late.start <= held and late.end <= plan.dependants_start(request)
