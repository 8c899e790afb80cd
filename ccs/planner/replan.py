"""The pass that gives every waiting request its earliest slot, in policy order.

It can pause. Starts and promises are decided by the head of the order, so a deep backlog need not
delay them: `reach` goes just as far as is needed, and `advance` does the tail when there is time.
"""

from collections.abc import Mapping

from ccs.model.limits import HORIZON
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant, stamp
from ccs.planner.patience import Likes, due_at, right_now, search_patiently
from ccs.planner.plan import Plan
from ccs.planner.search import dependants_start, not_before, parents_end, search, want_of
from ccs.planner.want import Choice, Want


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
        self.now = now
        self.blocked: dict[int, str] = {}
        self.wake_at = FOREVER
        """When a request in the tail could start, although nothing ends then."""
        self.has_moved = False
        self._lift = lift
        self._only = only
        self._next = 0
        self._visited: set[int] = set()
        self._repeatable = only is None
        self._found: dict[Want, tuple[Instant, Instant]] = {}
        self._not_now: set[Want] = set()
        self._likes = Likes(plan)
        self._parents_end: dict[frozenset[int], Instant] = {}

    @property
    def position(self) -> int:
        return self._next

    def resume(self, order: list[Request], now: Instant) -> bool:
        """Go on with a new order, if a new pass would only repeat what this one has done.

        The caller vouches that nothing was freed or taken away since.
        """
        plan = self.plan
        done = [r for r in self.order[: self._next] if r.id in plan.firm or not r.is_firm]
        if not self._repeatable or order[: len(done)] != done:
            return False
        if any(plan.booked[id].slot.start < now for id in plan.ordinary):
            return False
        self.order, self.now, self._next, self._lift = order, now, len(done), False
        self._not_now.clear()
        return True

    def reach(self, request: Request) -> None:
        """Go on until this waiting request has had its turn."""
        while request.id not in self._visited:
            last = self._step()
            if self._only is None:  # Not in the tail, either: there the mapper sees no change.
                self._likes.put_in_order(last)

    def reach_starts(self) -> None:
        """Go on until nothing in the tail can start now."""
        plan, now = self.plan, self.now
        self.wake_at = FOREVER
        too_large: set[Want | None] = set()
        wants = plan.wants
        for request in self.order[self._next :]:
            if wants.get(request.id) in too_large or request.id in plan.firm:
                continue
            inside = request.terms.inside
            if (inside is not None and inside not in plan.booked) or plan.has_parents(request):
                continue
            if not self._could_start(request):
                too_large.add(want_of(plan, request))
            elif (after := self._not_before(request)) > now:
                self.wake_at = min(self.wake_at, after)
            else:
                self.reach(request)

    def _could_start(self, request: Request) -> bool:
        return want_of(self.plan, request).best(self.now, self.now) is not None

    def advance(self, steps: int) -> None:
        for _ in range(min(steps, len(self.order) - self._next)):
            self._step()

    def _step(self) -> Request:
        request = self.order[self._next]
        self._next += 1
        self._visited.add(request.id)
        if request.state is State.RUNNING:
            return request  # It has started while the pass was paused.
        if request.id not in self.plan.firm:
            self._place(request)
        elif self._lift and (self._only is None or request.id in self._only):
            self._move_up(request)
        if self.plan.patience:
            self._likes.add(request, self.now)
        return request

    def _place(self, request: Request) -> None:
        if slot := self._slot_for(request):
            self.plan.book(request, slot, firm=False)
        else:
            self.blocked[request.id] = self._why_blocked(request)
            self.plan.touched[request.id] = request

    def _move_up(self, request: Request) -> None:
        """One at a time: its own slot is still there to fall back on, so it cannot lose."""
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
            # It has left a gap, which a request ahead of it might have used.
            self.has_moved = True
            self._found.clear()
            self._not_now.clear()
            self._repeatable &= not plan.ordinary and not self.blocked

    def _slot_for(self, request: Request) -> Slot | None:
        plan, after = self.plan, self._after(request)
        if after == FOREVER:
            return None
        if (due := due_at(plan, request, self.now)) > after:
            if after == self.now and (want := want_of(plan, request)) not in self._not_now:
                if slot := right_now(plan, request, after, self.now):
                    return slot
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

    def _why_blocked(self, request: Request) -> str:
        plan, inside = self.plan, request.terms.inside
        for id in sorted(request.terms.parents):
            if any(parent.id not in plan.booked for parent in plan.named(id)):
                return f"it waits for {id}, which has no slot"
        if want_of(plan, request).need.size is None:
            if plan.space_of(request).need(request.terms.demand, all_up=True).size:
                return "the nodes that it needs are down"
            return f"{f'reservation {inside}' if inside else 'the island'} no longer has its nodes"
        if (bound := plan.bounds.get(request.id)) and bound.alternative == FOREVER:
            return bound.reason
        for meter in want_of(plan, request).meters:
            if meter.amount(request.size) > meter.capacity:
                return meter.text
        if inside is not None:
            return f"it fits into reservation {inside} only if other jobs there end early"
        if request.terms.at is not None and request.is_reservation:
            return "its resources are not free before its end"
        if until := plan.island.planning.until:
            return f"it could not be over before the island ends, at {stamp(until)}"
        return f"it would start beyond the horizon of {format_duration(HORIZON)}"
