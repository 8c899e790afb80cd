"""The pass that gives every waiting request its earliest slot, in policy order.

It can pause. Starts and promises are decided by the head of the order, so a deep backlog need not
delay them: `reach` goes just as far as is needed, and `advance` does the tail when there is time.
"""

from collections.abc import Iterable, Mapping

from ccs.model.limits import HORIZON
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan, Want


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
        self._lift = lift
        self._only = only
        self._next = 0
        self._visited: set[int] = set()
        self._repeatable = only is None
        self._found: dict[Want, tuple[Instant, Instant]] = {}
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
        return True

    def reach(self, request: Request) -> None:
        """Go on until this waiting request has had its turn."""
        while request.id not in self._visited:
            self._step()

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
            if (inside is not None and inside not in plan.booked) or self._has_parents(request):
                continue
            if plan.want(request).earliest(now, now) is None:
                too_large.add(plan.want(request))
            elif (after := self._not_before(request)) > now:
                self.wake_at = min(self.wake_at, after)
            else:
                self.reach(request)

    def advance(self, steps: int) -> None:
        for _ in range(min(steps, len(self.order) - self._next)):
            self._step()

    def _step(self) -> None:
        request = self.order[self._next]
        self._next += 1
        self._visited.add(request.id)
        if request.state is State.RUNNING:
            return  # It has started while the pass was paused.
        if request.id not in self.plan.firm:
            self._place(request)
        elif self._lift and (self._only is None or request.id in self._only):
            self._move_up(request)

    def _place(self, request: Request) -> None:
        if slot := self._earliest(request):
            self.plan.book(request, slot, firm=False)
        else:
            self.blocked[request.id] = self._why_blocked(request)
            self.plan.touched[request.id] = request

    def _move_up(self, request: Request) -> None:
        """One at a time: its own slot is still there to fall back on, so it cannot lose."""
        plan = self.plan
        old = plan.booked[request.id].slot
        after = self._after(request)
        if after >= old.start:
            return
        plan.release(request)
        new = plan.search(request, after, old.start - 1)
        plan.book(request, new or old, firm=True)
        if new:
            # It has left a gap, which a request ahead of it might have used.
            self._found.clear()
            self._repeatable &= not plan.ordinary and not self.blocked

    def _earliest(self, request: Request) -> Slot | None:
        """Capacity only shrinks, so no request can start before its like that came earlier."""
        after = self._after(request)
        if after == FOREVER:
            return None
        if request.terms.at is not None:
            return self.plan.search(request, after, self.now + HORIZON)
        want = self.plan.want(request)
        searched_from, found = self._found.get(want, (FOREVER, FOREVER))
        if not searched_from <= after <= found:
            searched_from = found = after
        slot = self.plan.search(request, found, self.now + HORIZON)
        self._found[want] = searched_from, slot.start if slot else FOREVER
        return slot

    def _after(self, request: Request) -> Instant:
        after = max(self.now, self._not_before(request))
        if awaited := request.terms.after | request.terms.after_any:
            if awaited not in self._parents_end:
                self._parents_end[awaited] = self.plan.parents_end(request)
            after = max(after, self._parents_end[awaited])
        return after

    def _not_before(self, request: Request) -> Instant:
        after = self.plan.not_before(request)
        return after if self._only is None else max(after, self._only.get(request.id, self.now + 1))

    def _has_parents(self, request: Request) -> bool:
        plan, terms = self.plan, request.terms
        return any(id in plan.requests or id in plan.arrays for id in terms.after | terms.after_any)

    def _why_blocked(self, request: Request) -> str:
        plan, inside = self.plan, request.terms.inside
        for id in sorted(request.terms.parents):
            if any(parent.id not in plan.booked for parent in plan.named(id)):
                return f"it waits for {id}, which has no slot"
        if plan.want(request).need.size is None:
            if plan.space_of(request).need(request.terms.demand, all_up=True).size:
                return "the nodes that it needs are down"
            return f"{f'reservation {inside}' if inside else 'the island'} no longer has its nodes"
        if (bound := plan.bounds.get(request.id)) and bound.alternative == FOREVER:
            return bound.reason
        if inside is not None:
            return f"it fits into reservation {inside} only if other jobs there end early"
        if request.terms.at is not None and request.is_reservation:
            return "its resources are not free before its end"
        return f"it would start beyond the horizon of {format_duration(HORIZON)}"


def parents_first(order: Iterable[Request], plan: Plan) -> list[Request]:
    """The same order, except that a request waits its turn until just after its last parent."""
    if not plan.dependants:
        return list(order)
    order = list(order)
    unplaced = dict.fromkeys(plan.dependants, 0)
    for request in order:
        for id in (request.id, request.array_id):
            if id in unplaced:
                unplaced[id] += 1
    result = []
    parked: dict[int, list[Request]] = {}
    stack = order[::-1]
    while stack:
        request = stack.pop()
        if parent := next((id for id in request.terms.parents if unplaced.get(id)), None):
            parked.setdefault(parent, []).append(request)
            continue
        result.append(request)
        for id in (request.id, request.array_id):
            if id in unplaced:
                unplaced[id] -= 1
                if not unplaced[id]:
                    stack += reversed(parked.pop(id, []))
    return result
