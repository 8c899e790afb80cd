"""The pass that gives every waiting request its earliest slot, in policy order.

`_step` is the rule, and the rest decides how far the pass has to go. The head of the order settles
starts and promises, so a deep backlog need not delay them: `reach` goes only as far as needed, and
`advance` plans the tail when there is time.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Final

from ccs.model.limits import HORIZON
from ccs.model.request import Request
from ccs.model.states import RUNNING
from ccs.model.time import FOREVER, Instant
from ccs.planner.block_reasons import why_blocked
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.pass_cursor import PassCursor
from ccs.planner.plan import Plan
from ccs.planner.same_shape_order import SameShapeOrder
from ccs.planner.search_bounds import Search
from ccs.planner.slot_search import SlotSearch, search_for
from ccs.planner.transaction import Transaction

STEPS_BETWEEN_PAUSES = 32
_FEW: Final = 64


class ReplanPass:
    def __init__(
        self,
        plan: Plan,
        order: list[Request],
        now: Instant,
        *,
        lift: bool = False,
        only: Mapping[int, Instant] | None = None,
    ) -> None:
        """Release the ordinary slots. With `lift`, firm slots will move up if they can.

        With `only`, just its requests may move up or start now, and not before their instants.
        """
        plan.release_ordinary()
        if plan.user_turns is not None:
            plan.user_turns.is_stale = False
        self.plan = plan
        self.cursor = PassCursor(plan, order)
        self.now = now
        self.lift = lift
        self.blocked: dict[int, str] = {}
        self.wake_at = FOREVER
        """When a request in the tail could start, even if nothing ends at that time."""
        self.has_moved = False
        self.valid_until = FOREVER if only is None else -FOREVER
        """Until then, a new pass would repeat what this one has done."""
        self.is_paused = False
        self._must_pause: Callable[[], bool] | None = None
        self._steps_left = 0
        self._only = only
        self._same_shape = SameShapeOrder(plan) if plan.patience and only is None else None
        self._parents_end: dict[frozenset[int], Instant] = {}
        self._scanned = self._stopped_at = -1
        """The positions in the order that overtaking has reached, and at which it failed."""
        self._overtaken: set[Search] = set()

    def _step(self, may_move_firm: bool) -> None:
        """Give the next request its earliest slot, without breaking a promise."""
        plan, request = self.plan, self.cursor.next()
        self._steps_left -= 1
        if request is None or request.state is RUNNING:
            return  # It comes after its parents, or has started while the pass was paused.
        search = search_for(plan, request)
        if search.id in plan.firm:
            self.cursor.passed.add(search.id)
            if self.lift and may_move_firm and (self._only is None or search.id in self._only):
                self._move_up(search)
        elif (slot := self._earliest(search)) is not None:
            plan.enter(request, slot, False)
        else:
            self.cursor.passed.add(search.id)
            self.blocked[search.id] = why_blocked(plan, request)
            plan.touched[search.id] = request
        same_shape = self._same_shape
        if same_shape is not None and same_shape.put_in_order(search, self.now, may_move_firm):
            self.valid_until = -FOREVER

    def _earliest(self, search: SlotSearch) -> BookedSlot | None:
        now, after = self.now, self._after(search)
        slot = search.patiently(now, after, now + HORIZON, FOREVER)
        if self.plan.patience is None:
            return slot
        if after > now:  # From then on, it has the chance to start at once.
            self.valid_until = min(self.valid_until, after)
        return search.best(after, now + HORIZON, FOREVER) if slot is None else slot

    def _move_up(self, search: SlotSearch) -> None:
        """Move one firm slot earlier. It cannot lose, since it can fall back on its old slot."""
        plan, request = self.plan, search.request
        old, query, terms = plan.booked[search.id], search.query(), request.terms
        can_reshape = query.is_moldable and terms.at is None
        after, latest = self._after(search), old.start if can_reshape else old.start - 1
        if after > latest or ((terms.maintenance or request.lapses) and terms.at is None):
            return
        end_by = plan.dependants_start(request) if plan.dependants else FOREVER
        old.give_back()
        new = search.patiently(self.now, after, latest, end_by)
        if new is None or (can_reshape and query.rank(new.slot) >= query.rank(old.slot)):
            old.take()
            return
        plan.move_firm(request, new)
        self.has_moved = True
        if plan.ordinary or self.blocked:  # A new pass would give them the gap.
            self.valid_until = -FOREVER

    def _after(self, search: SlotSearch) -> Instant:
        after = max(self.now, self._not_before(search))
        if search.has_parents:
            awaited = search.request.terms.awaited
            if awaited not in self._parents_end:
                self._parents_end[awaited] = self.plan.parents_end(search.request)
            after = max(after, self._parents_end[awaited])
        return after

    def _not_before(self, search: SlotSearch) -> Instant:
        after = search.not_before()
        return after if self._only is None else max(after, self._only.get(search.id, self.now + 1))

    # How far the pass goes

    def go_on(self, must_pause: Callable[[], bool] | None) -> None:
        """Let the pass go on. Every few steps it asks `must_pause`, and stands still if so."""
        self.is_paused, self._must_pause = False, must_pause
        self._steps_left = STEPS_BETWEEN_PAUSES

    def resume(self, order: list[Request], now: Instant) -> bool:
        """Keep what a new pass with this order would only repeat, or else return False.

        The caller guarantees that no capacity was freed or removed since.
        """
        plan = self.plan
        if now >= self.valid_until or plan.ordinary_starts.first() < now:
            return False
        # A job that starts out of turn may have to leave its slot to an older one of its shape.
        if plan.user_turns is not None and (
            plan.user_turns.is_stale or plan.ordinary_starts.first() == now
        ):
            return False
        if (undone := self.cursor.change_order(order)) is None:
            return False
        for request in reversed(undone):
            if request.id in plan.ordinary:
                plan.release(request)
            self.blocked.pop(request.id, None)
            if self._same_shape is not None:
                self._same_shape.take_back(search_for(plan, request))
        if undone:
            self._parents_end.clear()
        self.now, self.lift = now, False
        self._scanned = self._stopped_at = -1
        return True

    def reach(self, request: Request) -> None:
        """Go on until this request has had its turn, if it waits for one."""
        cursor = self.cursor
        if cursor.awaits(request) and self._stopped_at < cursor.position < len(cursor.order) - _FEW:
            self._overtake(request)
        while cursor.awaits(request) and not self._pauses():
            self._step(True)

    def reach_all(self, requests: Iterable[Request]) -> None:
        for request in requests:
            if self.is_paused:
                return
            self.reach(request)

    def reach_starts(self) -> None:
        """Go on until nothing in the tail can start now."""
        plan, cursor = self.plan, self.cursor
        self.wake_at = FOREVER
        if not cursor.left() or not self._count_new_requests():
            return
        for request in cursor.put_off() if cursor.has_dependants_in_wait() else ():
            if request.terms.inside and self._could_start(request):  # With its reservation.
                self.reach(request)
        # The tail is skipped as soon as nothing that any request searches for is free now.
        by_search, position = plan.queries.by_search, cursor.position
        searches = list(by_search) if len(by_search) < cursor.left() else None
        while position < len(cursor.order) and not self.is_paused:
            while searches and not self._may_have_starts(searches[-1]):
                searches.pop()
            if searches == []:
                return
            while position < len(cursor.order):
                request = cursor.order[position]
                position += 1
                if request.id not in plan.firm and self._could_start(request):
                    self.reach(request)
                    break

    def advance(self, steps: int) -> None:
        """Plan so many more ordinary slots. No firm slot moves, as the mapper would not see it."""
        while steps and self.cursor.left() and not self._pauses():
            self._step(False)
            steps -= 1

    def advance_to(self, position: int) -> None:
        while self.cursor.comes_before(position) and not self._pauses():
            self._step(False)

    def _pauses(self) -> bool:
        if self._steps_left <= 0 and self._must_pause is not None and not self.is_paused:
            self.is_paused, self._steps_left = self._must_pause(), STEPS_BETWEEN_PAUSES
        return self.is_paused

    def _count_new_requests(self) -> bool:
        plan, cache = self.plan, self.plan.queries
        for id, request in list(cache.uncounted.items()):
            if self._pauses():
                return False
            search = search_for(plan, request)
            if search.not_before() != FOREVER or request.terms.inside is None:
                del cache.uncounted[id]
                if not (search.has_parents and plan.has_parents(request)):
                    self._steps_left -= 1
                    cache.count(request, search.query())
        return True

    def _may_have_starts(self, search: Search) -> bool:
        cache = self.plan.queries
        if search.find(cache.shortest[search], self.now, self.now) != self.now:
            return False
        return self.cursor.awaits_any(reversed(cache.by_search[search].values()))

    def _could_start(self, request: Request) -> bool:
        search, now = search_for(self.plan, request), self.now
        if request.state is RUNNING or (search.has_parents and self.plan.has_parents(request)):
            return False
        if (after := self._not_before(search)) == FOREVER:
            return False
        query = search.query()
        if query.search.find(query.length, now, now) != now:
            return False
        if after > now:
            self.wake_at = min(self.wake_at, after)
        return after <= now

    def _overtake(self, target: Request) -> None:
        """Try to reach `target` without placing the jobs ahead of it that need other resources.

        If those jobs cannot start until its slot ends, it makes no difference which is placed
        first. Short jobs therefore get past a backlog that waits for tomorrow.
        """
        plan, cursor, overtaken = self.plan, self.cursor, self._overtaken
        if self._scanned <= cursor.position:
            self._scanned = cursor.position
            overtaken.clear()
        goal = self._resources_of(search_for(plan, target))
        if goal is None or goal in overtaken:
            return
        while cursor.awaits(target) and not self._pauses():
            search = search_for(plan, cursor.order[self._scanned])
            resources = None if cursor.has_dependants_in_wait() else self._resources_of(search)
            if resources is None or len(overtaken) > _FEW:
                break
            if resources is not goal and not (self.lift and search.id in plan.firm):
                overtaken.add(resources)
            elif overtaken and not self._is_over_in_time(search):
                break
            else:
                cursor.bring_forward(self._scanned)
                self._step(True)
            self._scanned += 1
        else:
            return
        self._stopped_at = self._scanned

    def _resources_of(self, search: SlotSearch) -> Search | None:
        """Return what the request searches for, unless its slot also depends on other slots."""
        if search.has_parents or search.id in self.plan.asking or search.request.state is RUNNING:
            return None
        return None if search.query().is_moldable else search.query().search

    def _is_over_in_time(self, search: SlotSearch) -> bool:
        """Tell whether no overtaken job could start before this slot ends, even without it."""
        plan = self.plan
        slot = plan.booked[search.id] if search.id in plan.firm else self._earliest(search)
        if slot is None:
            return False
        end = max(slot.end, slot.start + search.query().length)
        with Transaction(plan) as trial:
            trial.free([search.request])
            for other in self._overtaken:
                if other.find(plan.queries.shortest.get(other, 1), self.now, end - 1) != FOREVER:
                    return False
        return True
