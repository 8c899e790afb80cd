"""What a promise can rest on, how something can be booked among promises, and their repair."""

from collections.abc import Callable, Container

from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.states import State
from ccs.model.time import Instant
from ccs.planner.plan import Plan
from ccs.planner.search import dependants_start, earliest_slot, parents_end, want_of


def can_be_promised(plan: Plan, request: Request) -> bool:
    """A promise can rest only on slots that cannot move later, and on nodes that are known."""
    if request.terms.inside is not None and not is_open(plan.requests[request.terms.inside]):
        return False
    return all(
        parent.terms.has_bounded_end and (parent.id in plan.firm or parent.state is State.RUNNING)
        for parent in plan.awaited(request)
    )


def is_open(reservation: Request) -> bool:
    """Whether jobs can start in it now."""
    return reservation.shown_state is State.RUNNING and not reservation.stopping


def book_among_promises(
    plan: Plan, book: Callable[[], bool], start: Instant, now: Instant, push: bool
) -> bool:
    """Have `book` take something from `start` on, with the ordinary requests out.

    With `push`, guaranteed slots that have moved up may go back as far as their promises. If that
    fails the plan is left half changed, for the caller to undo.
    """
    if book():
        return True
    pushed = _with_slack(plan, start) if push else {}
    for request in pushed:
        plan.release(request)
    return bool(pushed) and book() and all(_rebook(plan, *old, now) for old in pushed.items())


def _with_slack(plan: Plan, start: Instant) -> dict[Request, Slot]:
    """The most urgent promise first."""
    found = [
        (request.promise, id, request, slot)
        for id, request in plan.firm.items()
        if request.promise is not None
        and request.terms.at is None
        and (slot := plan.booked[id].slot).start < request.promise
        and slot.end > start
    ]
    return {request: slot for _, _, request, slot in sorted(found)}


def _rebook(plan: Plan, request: Request, old: Slot, now: Instant) -> bool:
    assert request.promise is not None
    slot: Slot | None = old
    if not _still_fits(plan, request, old):
        slot = earliest_slot(plan, request, now, request.promise, dependants_start(plan, request))
    if slot is None or not want_of(plan, request).is_no_less(slot, old):
        return False
    plan.book(request, slot, firm=True)
    return keeps_deadline(request, slot) or not keeps_deadline(request, old)


def keeps_deadline(request: Request, slot: Slot) -> bool:
    deadline = request.terms.deadline
    return deadline is None or slot.end - request.progress.trail <= deadline


class Repair:
    """Keep the firm slots that still fit, oldest first, and give the rest their earliest.

    One that finds none, or is not among `only`, is left to be planned as an ordinary request.
    Between the steps, the caller can book what has to come first.
    """

    def __init__(self, plan: Plan, now: Instant, only: Container[int] | None) -> None:
        self._plan = plan
        self._now = now
        self._only = only
        self._slots = {r: plan.release(r) for r in plan.waiting if r.promise is not None}

    def keep_what_fits(self, displaced: Container[int]) -> None:
        for request, slot in self._slots.items():
            if slot and slot.start < self._now:
                slot = _what_is_left(request, slot, self._now) if self._may_move(request) else None
            if slot and request.id not in displaced and _still_fits(self._plan, request, slot):
                self._plan.book(request, slot, firm=True)

    def place_the_rest(self) -> None:
        plan = self._plan
        for request in self._slots:
            plan.touched.setdefault(request.id, request)
            if request.id in plan.firm or not self._may_move(request):
                continue
            if can_be_promised(plan, request):
                slot = earliest_slot(
                    plan, request, self._now, end_by=dependants_start(plan, request)
                )
                if slot:
                    plan.book(request, slot, firm=True)

    def _may_move(self, request: Request) -> bool:
        return self._only is None or request.id in self._only


def _what_is_left(request: Request, missed: Slot, now: Instant) -> Slot | None:
    """A late reservation keeps its end. A job keeps its slot if the overheads cover the delay."""
    progress = request.progress
    shortest = progress.lead + (1 if request.is_reservation else request.duration) + progress.trail
    return missed._replace(start=now) if missed.end - now >= shortest else None


def _still_fits(plan: Plan, request: Request, slot: Slot) -> bool:
    if not can_be_promised(plan, request) or parents_end(plan, request) > slot.start:
        return False
    inside = request.terms.inside
    if inside is not None and slot.end > plan.window(plan.requests[inside])[1]:
        return False
    fits = {fit.pool.name: fit for fit in want_of(plan, request).need.fits}
    return (
        all(s.pool in fits and s.nodes <= fits[s.pool].most.nodes for s in slot.shares)
        and plan.could_hold(request, slot)
        and plan.is_free(request, slot)
    )
