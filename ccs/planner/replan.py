"""The pass that gives every waiting request its earliest slot, in policy order.

It can pause. Starts and promises are decided by the head of the order, so a deep backlog need not
delay them: `reach` goes just as far as is needed, and `advance` does the tail when there is time.
"""

from collections.abc import Mapping

from ccs.model.limits import HORIZON
from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.states import BLOCKED, PLANNED, RUNNING
from ccs.model.time import FOREVER, Instant
from ccs.planner.blocked import why_blocked
from ccs.planner.frontier import Frontier
from ccs.planner.likes import Likes
from ccs.planner.need import Need
from ccs.planner.patience import due_at, right_now, search_patiently
from ccs.planner.plan import Plan
from ccs.planner.search import dependants_start, not_before, parents_end, search, want_of
from ccs.planner.want import Choice, Want
from ccs.planner.wants import Shape

_FEW = 64


class Pass:
    def __init__(
        self,
        plan: Plan,
        order: list[Request],
        now: Instant,
        *,
        lift: bool = False,
        only: Mapping[int, Instant] | None = None,
    ) -> None:
        """With `lift`, firm slots move up if they can.

        If `only` is given, no others move up or start now, and these not before the instants given.
        """
        plan.release_ordinary()
        self.plan = plan
        self.order = order
        self._owns_order = False
        """Until it has to change the order, it saves the copy."""
        self.now = now
        self.blocked: dict[int, str] = {}
        self.wake_at = FOREVER
        """When a request in the tail could start, although nothing ends then."""
        self.has_moved = False
        self._lift = lift
        self._only = only
        self._next = 0
        self._visited: set[int] = set()
        """Those that have had their turn, except for the many that it has left ordinary."""
        self._repeatable = only is None
        self._scanned = self._hindrance = -1
        """Positions in the order: how far overtaking has got, and where it has failed."""
        self._overtaken: set[Need] = set()
        """The needs of those from `_next` to `_scanned`."""
        self._started = plan.started
        self._until = plan.island.planning.until or FOREVER
        self._frontiers: dict[Need, Frontier] = {}
        self._found: dict[Want, tuple[Instant, Instant]] = {}
        self._not_now: set[Want] = set()
        self._likes = None if plan.patience is None else Likes(plan)
        self._parents_end: dict[frozenset[int], Instant] = {}

    @property
    def position(self) -> int:
        return self._next

    def resume(self, order: list[Request], now: Instant) -> bool:
        """Go on with a new order, if a new pass would only repeat what this one has done.

        The caller vouches that nothing was freed or taken away since.
        """
        plan = self.plan
        if not self._repeatable or plan.ordinary_starts.first() < now:
            return False
        done = self.order if self._next == len(self.order) else self.order[: self._next]
        if plan.started != self._started:
            done = [request for request in done if request.state is not RUNNING]
        if order[: len(done)] != done:
            return False
        self.order, self._owns_order = order, False
        self.now, self._next, self._lift = now, len(done), False
        self._scanned = self._hindrance = -1
        self._started = plan.started
        self._not_now.clear()
        return True

    def reach(self, request: Request) -> None:
        """Go on until this waiting request has had its turn."""
        id = request.id
        if self._awaits_turn(id) and self._hindrance < self._next < len(self.order) - _FEW:
            self._overtake(request)
        if self._awaits_turn(id):
            while self._step_ahead() is not request:
                pass

    def reach_all(self, requests: list[Request]) -> None:
        """Those of them that still wait."""
        for request in requests:
            id = request.id
            if not self._awaits_turn(id) or id not in self.plan.requests:
                continue
            if request.state is PLANNED or request.state is BLOCKED:
                self.reach(request)

    def reach_ordinary(self) -> None:
        """Go on until only firm requests are left."""
        self.reach_all([it for it in self.order[self._next :] if it.id not in self.plan.firm])

    def reach_starts(self) -> None:
        """Go on until nothing in the tail can start now."""
        plan = self.plan
        self.wake_at = FOREVER
        too_large: set[Want | None] = set()
        position = self._next
        while position < len(self.order) and self._may_have_starts(too_large):
            while position < len(self.order):
                request = self.order[position]
                position += 1
                if request.id not in plan.firm and self._could_start(request, too_large):
                    self.reach(request)
                    break

    def make_firm(self, request: Request) -> None:
        self._visited.add(request.id)
        self.plan.make_firm(request)

    def _awaits_turn(self, id: int) -> bool:
        return id not in self.plan.ordinary and id not in self._visited

    def _may_have_starts(self, too_large: set[Want | None]) -> bool:
        """False if no kind of request has room now. Then none is looked at."""
        wants = self.plan.wants
        shortest = wants.shortest
        if wants.has_unknown() or len(shortest) + len(wants.others) > len(self.order) - self._next:
            return True
        for need, length in shortest.items():
            if self._frontier(need).has_room_now(length, self.now):
                return True
        for want in wants.others:
            if want not in too_large:
                if want.best(self.now, self.now) is not None:
                    return True
                too_large.add(want)
        return False

    def _could_start(self, request: Request, too_large: set[Want | None]) -> bool:
        plan, now = self.plan, self.now
        if (shape := self._shape_of(request)) is not None:
            return self._frontier(shape.need).has_room_now(shape.length, now)
        if plan.wants.get(request.id) in too_large:
            return False
        inside = request.terms.inside
        if (inside is not None and inside not in plan.booked) or plan.has_parents(request):
            return False
        if (want := want_of(plan, request)).best(now, now) is None:
            too_large.add(want)
            return False
        if (after := self._not_before(request)) > now:
            self.wake_at = min(self.wake_at, after)
        return after <= now

    def advance(self, steps: int) -> None:
        for _ in range(min(steps, len(self.order) - self._next)):
            self._step()

    def _step_ahead(self) -> Request:
        last = self._step()
        # Not in the tail, either: there the mapper sees no change.
        if self._only is None and self._likes is not None:
            self._likes.put_in_order(last)
        return last

    def _step(self) -> Request:
        request = self.order[self._next]
        id = request.id
        self._next += 1
        if id in self.plan.firm:
            self._visited.add(id)
            if self._lift and (self._only is None or id in self._only):
                self._move_up(request)
        elif (shape := self.plan.wants.shapes.get(id)) is None and request.state is RUNNING:
            return request  # It has started while the pass was paused.
        elif shape is None or self._only is not None or self.plan.bounds:
            self._place(request, self._shape_of(request))
        else:
            self._place(request, shape)
        if self._likes is not None:
            self._likes.add(request, self.now)
        return request

    def _place(self, request: Request, shape: Shape | None) -> None:
        plan = self.plan
        if shape is None:
            if slot := self._slot_for(request):
                plan.book(request, slot, firm=False)
                return
        elif (start := self._start_of_shape(request, shape)) != FOREVER:
            plan.enter(request, shape.booked_at(start), False)
            return
        self._visited.add(request.id)
        self.blocked[request.id] = why_blocked(plan, request)
        plan.touched[request.id] = request

    def _move_up(self, request: Request) -> None:
        """One at a time: its own slot is still there to fall back on, so it cannot lose."""
        shape = self._shape_of(request)
        if shape is not None and request.id not in self.plan.touched:
            self._move_shape_up(request, shape)
            return
        plan, terms = self.plan, request.terms
        old, want = plan.booked[request.id].slot, want_of(plan, request)
        after = self._after(request)
        can_reshape = isinstance(want, Choice) and terms.at is None
        is_announced = terms.maintenance or request.progress.lapses is not None
        latest = old.start if can_reshape else old.start - 1
        if after > latest or (is_announced and terms.at is None):
            return
        plan.release(request)
        end_by = dependants_start(plan, request) if plan.dependants else FOREVER
        new = search_patiently(plan, request, self.now, after, latest, end_by)
        if new and can_reshape and want.rank(new) >= want.rank(old):
            new = None
        plan.book(request, new or old, firm=True)
        if new:
            self._left_a_gap(old.start, old.end)

    def _left_a_gap(self, start: Instant, end: Instant) -> None:
        """A request ahead of the one that has moved might have used it."""
        self.has_moved = True
        self._found.clear()
        self._not_now.clear()
        for frontier in self._frontiers.values():
            frontier.reopen(start, end)
        if self.plan.ordinary or self.blocked:
            self._repeatable = False

    # Most requests are no more than a shape. They take the same steps, without the questions.

    def _shape_of(self, request: Request) -> Shape | None:
        plan, id = self.plan, request.id
        if self._only is not None or (plan.bounds and id in plan.bounds):
            return None
        shape = plan.wants.shapes.get(id)
        if shape is None and plan.wants.get(id) is None and not request.terms.parents:
            want_of(plan, request)
            return plan.wants.shapes.get(id)
        return shape

    def _start_of_shape(self, request: Request, shape: Shape) -> Instant:
        frontier, now, length = self._frontier(shape.need), self.now, shape.length
        latest = min(now + HORIZON, self._until - length)
        if (due := self._due_at(request)) > now and not frontier.has_room_now(length, now):
            start = frontier.find(length, due, latest)
            if start != FOREVER:
                return start
        return frontier.find(length, now, latest)

    def _move_shape_up(self, request: Request, shape: Shape) -> None:
        plan, now, need, length = self.plan, self.now, shape.need, shape.length
        old = plan.booked[request.id]
        end_by = dependants_start(plan, request) if plan.dependants else FOREVER
        latest = min(old.start - 1, min(end_by, self._until) - length)
        due = max(self._due_at(request), now)
        if now > latest or (due > latest and not self._frontier(need).has_room_now(1, now)):
            return
        # A better slot that overlaps its own would include the second before that.
        is_lifted = need.find(1, old.start - 1, old.start - 1) != FOREVER
        if is_lifted:
            old.give_back()
        start = need.find(length, now, now) if due > now else FOREVER
        if start == FOREVER:
            start = need.find(length, due, latest)
        if start != FOREVER:
            if not is_lifted:
                old.give_back()
            plan.move_firm(request, shape.booked_at(start))
            self._left_a_gap(old.start, old.end)
        elif is_lifted:
            old.take()

    def _overtake(self, target: Request) -> None:
        """Try to reach it without placing those ahead that have other needs.

        If they cannot start until a slot is over, it makes no difference who is placed first. So
        short jobs flow past a backlog that waits for tomorrow.
        """
        overtaken, goal = self._overtaken, self._shape_of(target)
        if self._scanned <= self._next:
            self._scanned = self._next
            overtaken.clear()
        if goal is None or goal.need in overtaken:
            return
        target_id = target.id
        while self._awaits_turn(target_id):
            request = self.order[self._scanned]
            shape, is_lifted = self._shape_of(request), self._lift and request.id in self.plan.firm
            if shape is not None and shape.need is not goal.need and not is_lifted:
                overtaken.add(shape.need)
            elif overtaken and (shape is None or not self._is_over_in_time(request, shape)):
                self._hindrance = self._scanned
                return
            else:
                if overtaken:
                    self._bring_forward(self._scanned)
                self._step_ahead()
            self._scanned += 1

    def _bring_forward(self, position: int) -> None:
        if not self._owns_order:
            self.order, self._owns_order = self.order[:], True
        self.order.insert(self._next, self.order.pop(position))

    def _is_over_in_time(self, request: Request, shape: Shape) -> bool:
        """Whether none of the overtaken could start before its slot ends, even if it had none."""
        plan = self.plan
        if request.id in plan.firm:
            booked = plan.booked[request.id]
            end = max(booked.end, booked.start + shape.length)
        elif (start := self._start_of_shape(request, shape)) != FOREVER:
            end = start + shape.length
        else:
            return False
        with plan.without([request]):
            for need in self._overtaken:
                if need.find(plan.wants.shortest.get(need, 1), self.now, end - 1) != FOREVER:
                    return False
        return True

    def _frontier(self, need: Need) -> Frontier:
        frontier = self._frontiers.get(need)
        if frontier is None:
            frontier = self._frontiers[need] = Frontier(need)
        return frontier

    def _due_at(self, request: Request) -> Instant:
        if self.plan.patience is None:
            return -FOREVER
        if self.plan.has_priorities:
            return due_at(self.plan, request)
        patience = self.plan.patience(request)
        return request.submitted + patience if patience else -FOREVER

    # All other requests

    def _slot_for(self, request: Request) -> Slot | None:
        plan, after = self.plan, self._after(request)
        if after == FOREVER:
            return None
        if (due := due_at(plan, request)) > after:
            want = want_of(plan, request)
            if after > self.now or want not in self._not_now:
                if slot := right_now(plan, request, after, self.now):
                    return slot
                if after == self.now:
                    self._not_now.add(want)
            if slot := self._earliest(request, due):
                return slot
        return self._earliest(request, after)

    def _earliest(self, request: Request, after: Instant) -> Slot | None:
        """Capacity only shrinks, so no request can start before its like that came earlier."""
        want, terms = want_of(self.plan, request), request.terms
        if terms.at is not None or terms.deadline is not None or not want.takes_first_chance:
            return search(self.plan, request, after, self.now + HORIZON)
        searched_from, found = self._found.get(want, (FOREVER, FOREVER))
        if not searched_from <= after <= found:
            searched_from = found = after
        slot = search(self.plan, request, found, self.now + HORIZON)
        self._found[want] = searched_from, slot.start if slot else FOREVER
        return slot

    def _after(self, request: Request) -> Instant:
        after = max(self.now, self._not_before(request))
        if awaited := request.terms.after | request.terms.after_any:
            if awaited not in self._parents_end:
                self._parents_end[awaited] = parents_end(self.plan, request)
            after = max(after, self._parents_end[awaited])
        return after

    def _not_before(self, request: Request) -> Instant:
        after = not_before(self.plan, request)
        return after if self._only is None else max(after, self._only.get(request.id, self.now + 1))
