"""The one way to try a change of the plan and take it back."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Self

from ccs.model.request import Request
from ccs.model.time import Instant
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.pool import Claim

if TYPE_CHECKING:
    from ccs.planner.plan import Plan


class Transaction:
    """A `with` block whose changes to the plan are rolled back at its end, unless it commits.

    It covers firm slots, which requests are in the plan, the fields that were passed to `save`, and
    the capacity that `free` and `take` lend. Transactions nest, and an outer one also rolls back
    what an inner one has committed.

    Ordinary slots are not covered. They are derived, and noting each of a hundred thousand would
    cost as much as planning them. So a block that plans some says `replans`, and its rollback
    leaves none booked.
    """

    def __init__(self, plan: "Plan", *, replans: bool = False) -> None:
        self._plan = plan
        self._touched = plan.touched.copy() if replans else None
        self._steps: list[tuple[Request | None, Callable[[], object]]] = []
        self._is_committed = False
        self.firm_slots: dict[Request, tuple[BookedSlot | None, Instant | None]] = {}
        """For each request whose firm slot has changed: what it had booked, and its promise."""

    def __enter__(self) -> Self:
        self._outer = self._plan.begin(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._plan.begin(outer := self._outer)
        if not self._is_committed:
            self.roll_back()
        elif outer:
            outer._steps += self._steps
            outer.firm_slots.update(self.firm_slots | outer.firm_slots)

    def commit(self) -> None:
        """Keep the changes. Until the cycle is settled, `roll_back` can still take them back."""
        self._is_committed = True

    def free(self, requests: Iterable[Request]) -> None:
        """Free these requests' capacity in the profiles. Their slots stay listed in the plan."""
        for request in requests:
            if (booked := self._plan.booked.get(request.id)) is not None:
                booked.give_back()
                self._steps.append((None, booked.take))

    def take(self, start: Instant, end: Instant, claims: list[Claim]) -> None:
        """Take capacity from the profiles, as if for a slot that belongs to no request."""
        booked = BookedSlot(start, end, (), claims)
        booked.take()
        self._steps.append((None, booked.give_back))

    def save(self, request: Request, part: object, *fields: str) -> None:
        """Call this before these fields change. `part` is the request or something in it."""
        for name in fields:
            self.on_rollback(request, partial(setattr, part, name, getattr(part, name)))

    def on_rollback(self, request: Request | None, step: Callable[[], object]) -> None:
        """The step is left out if `request` has ended by then."""
        self._steps.append((request, step))

    def roll_back(self) -> None:
        """A request that has ended meanwhile stays ended, and a promise that was given up stays so.

        Only what this transaction has changed is restored, and not a copy of the whole. That is
        how one refused event of a cycle is taken back while the later ones stand.
        """
        plan = self._plan
        current = plan.begin(None)
        if self._touched is not None:
            plan.release_ordinary()
        while self._steps:
            request, step = self._steps.pop()
            if request is None or not request.state.is_final:
                step()
        if self.firm_slots:
            self._restore_firm_slots()
        if self._touched is not None:
            plan.touched = self._touched.copy()
        plan.begin(current)

    def _restore_firm_slots(self) -> None:
        plan = self._plan
        # In the order of ids, a reservation is booked before the jobs that need its inside.
        changed = sorted((r for r in self.firm_slots if r.id in plan.requests), key=lambda r: r.id)
        for request in changed:
            plan.release(request)
        for request in changed:
            old, promise = self.firm_slots[request]
            if old and promise == request.promise and plan.could_hold(request, old.slot):
                plan.book(request, old.slot, firm=True)
        self.firm_slots.clear()
