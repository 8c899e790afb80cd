"""Whose step it is in a pass: the policy's order, except that dependants follow their parents."""

from collections.abc import Iterable
from itertools import chain

from ccs.model.request import Request
from ccs.model.states import RUNNING
from ccs.planner.plan import Plan


class PassCursor:
    """A dependant is looked at only when its turn comes, so a backlog of them costs nothing."""

    def __init__(self, plan: Plan, order: list[Request]) -> None:
        self.given, self.order = order, list(order)
        """The order as the policy gave it, and as overtaking has changed it."""
        self.position = 0
        self.passed: set[int] = set()
        """The requests that have had their turn, apart from those in `plan.ordinary`."""
        self._plan = plan
        self._started = plan.started
        self._behind: dict[int, list[Request]] = {}
        """The dependants whose turn has been put off, by the parent that they follow."""
        self._put_off = 0
        self._fixed = 0
        """Steps have been put off before this position, so they cannot be undone."""
        self._next: list[Request] = []
        self._parents: dict[int, list[Request]] = {}
        """For each awaited id, its requests that may not have had their turn yet."""

    def left(self) -> int:
        return len(self.order) - self.position + self._put_off

    def comes_before(self, position: int) -> bool:
        """Tell whether the next turn is ahead of this position in the order."""
        return self.position < position or bool(self._next)

    def put_off(self) -> list[Request]:
        return [*self._next, *chain(*self._behind.values())]

    def has_dependants_in_wait(self) -> bool:
        return self._put_off > 0

    def awaits(self, request: Request) -> bool:
        """Tell whether the request's turn is still to come."""
        id, plan = request.id, self._plan
        return id not in plan.ordinary and id not in self.passed and request in plan.waiting

    def awaits_any(self, requests: Iterable[Request]) -> bool:
        return any(self.awaits(request) for request in requests)

    def next(self) -> Request | None:
        """Return whose turn it is, or None if that request has to follow a parent."""
        if self._next:
            request = self._next.pop()
            self._put_off -= 1
        else:
            request = self.order[self.position]
            self.position += 1
        if not self._plan.dependants:
            return request
        if (parent := self._awaited_parent(request)) is not None:
            self._behind.setdefault(parent.id, []).append(request)
            self._put_off += 1
        elif request.id in self._behind:
            self._next += reversed(self._behind.pop(request.id))
        if self._put_off:
            self._fixed = self.position
        return request if parent is None else None

    def bring_forward(self, position: int) -> None:
        if position > self.position:
            self.order.insert(self.position, self.order.pop(position))

    def change_order(self, order: list[Request]) -> list[Request] | None:
        """Go back to where the orders differ. Return whose turns that undoes, or else None."""
        done, same = self.order[: self.position], self.position
        if self._plan.started != self._started:
            if self._put_off:
                return None
            done = [request for request in done if request.state is not RUNNING]
            same = len(done)
        if order[:same] != done:
            same = 0
            while same < len(order) and order[same] is done[same]:
                same += 1
            # To undo most turns one by one is slower than to begin again.
            if same < self._fixed or 2 * same < len(done):
                return None
            self._parents.clear()
        for request in done[same:]:
            self.passed.discard(request.id)
        self.given, self.order = order, list(order)
        self.position, self._started = same, self._plan.started
        return done[same:]

    def _awaited_parent(self, request: Request) -> Request | None:
        terms = request.terms
        has_parents = terms.after or terms.after_any or terms.after_failure or terms.inside
        for id in terms.parents if has_parents else ():
            if (parents := self._parents.get(id)) is None:
                parents = self._parents[id] = self._plan.named(id)
            while parents:
                if self.awaits(parents[-1]):
                    return parents[-1]
                parents.pop()
        return None
