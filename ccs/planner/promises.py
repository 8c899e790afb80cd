"""Decides what can be promised, books new work among promises, and repairs them after a fault."""

from collections.abc import Callable, Container, Iterable

from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.states import State
from ccs.model.terms import ResourceRequest
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.planner.slot_search import earliest_slot, query_of
from ccs.planner.transaction import Transaction


def can_be_promised(plan: Plan, request: Request) -> bool:
    """A promise can rest only on slots that cannot move later, and on nodes that are known."""
    if request.terms.inside is not None and not is_open(plan.requests[request.terms.inside]):
        return False
    return all(
        parent.has_bounded_end and (parent.id in plan.firm or parent.state is State.RUNNING)
        for parent in plan.awaited(request)
    )


def would_borrow(plan: Plan, request: Request, now: Instant) -> bool:
    return request.terms.can_be_preempted and lacks_quota(plan, request, now)


def lacks_quota(plan: Plan, request: Request, now: Instant) -> bool:
    """Tell whether a waiting request has no room in its quota before its slot."""
    if (slot := plan.booked.get(request.id)) and slot.start <= now:
        return False
    query = query_of(plan, request)
    until = min(slot.start if slot else FOREVER, now + query.length)
    # A request without a slot may still have the size of an attempt that had lost a node.
    size = (None if slot else plan.space.all_up.search(query.demand).size) or request.size
    quotas = ((it.profile, it.amount(size)) for it in query.meters if it.is_quota)
    return any(amount and profile.least(now, until) < amount for profile, amount in quotas)


def is_open(reservation: Request) -> bool:
    """Tell whether jobs can start in the reservation now."""
    return reservation.shown_state is State.RUNNING and not reservation.stopping


def giving_way(plan: Plan, own: Iterable[Request]) -> list[Request]:
    """Return the jobs among `own` that must give way when their owner's other work extends.

    A job does not give way if it asked for a promise, or if another promise rests on it.
    """
    found = {job.id: job for job in own if not job.terms.asks_for_promise}
    if plan.dependants:
        promised = [it for id, it in plan.firm.items() if id not in found]
        for request in promised:
            promised += [found.pop(it.id) for it in plan.awaited(request) if it.id in found]
    return [found[id] for id in sorted(found)]


def promises_giving_way(plan: Plan, user: str, extended: Container[Request]) -> list[Request]:
    return giving_way(plan, (r for r in plan.firm.values() if r.user == user and r not in extended))


def book_among_promises(
    plan: Plan, book: Callable[[], bool], start: Instant, now: Instant, push: bool
) -> bool:
    """Call `book` to take resources from `start` on. Ordinary slots must be released first.

    With `push`, guaranteed slots that have moved up may go back as far as their promises.
    """
    if book():
        return True
    if not (pushed := _with_slack(plan, start) if push else {}):
        return False
    with Transaction(plan) as trial:
        for request in pushed:
            plan.release(request)
        if fits := book() and all(_rebook(plan, *old, now) for old in pushed.items()):
            trial.commit()
        return fits


def _with_slack(plan: Plan, start: Instant) -> dict[Request, Slot]:
    """Return the guaranteed slots that could move later, the most urgent promise first."""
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
        slot = earliest_slot(plan, request, now, request.promise, plan.dependants_start(request))
    if slot is None or not query_of(plan, request).is_no_less(slot, old):
        return False
    plan.book(request, slot, firm=True)
    return keeps_deadline(request, slot) or not keeps_deadline(request, old)


def keeps_deadline(request: Request, slot: Slot) -> bool:
    deadline = request.terms.deadline
    return deadline is None or slot.end - request.trail <= deadline


class Repair:
    """Keep the firm slots that still fit, oldest first, and give the rest their earliest.

    A request that finds no slot, or is not in `only`, is left to be planned as an ordinary one.
    Between the two steps, the caller can book whatever has to come first.
    """

    def __init__(
        self, plan: Plan, now: Instant, only: Container[int] | None, promised: Iterable[Request]
    ) -> None:
        self._plan = plan
        self._now = now
        self._only = only
        self._slots = {request: plan.release(request) for request in promised}

    def keep_what_fits(self, displaced: Container[int], *, in_order: bool = False) -> None:
        """Rebook slots that fit. With `in_order`, a job loses its slot if an older twin has."""
        overtaken: set[ResourceRequest] = set()
        for request, slot in self._slots.items():
            if overtaken and request.terms.demand in overtaken and self._may_move(request):
                continue
            if slot and slot.start < self._now:
                slot = _what_is_left(request, slot, self._now) if self._may_move(request) else None
            if slot and request.id not in displaced and _still_fits(self._plan, request, slot):
                self._plan.book(request, slot, firm=True)
            elif in_order:
                overtaken.add(request.terms.demand)

    def place_the_rest(self) -> None:
        plan = self._plan
        for request in self._slots:
            plan.touched.setdefault(request.id, request)
            if request.id in plan.firm or not self._may_move(request):
                continue
            if can_be_promised(plan, request):
                slot = earliest_slot(
                    plan, request, self._now, end_by=plan.dependants_start(request)
                )
                if slot:
                    plan.book(request, slot, firm=True)

    def _may_move(self, request: Request) -> bool:
        return self._only is None or request.id in self._only


def _what_is_left(request: Request, missed: Slot, now: Instant) -> Slot | None:
    """A late reservation keeps its end. A job keeps its slot if the overheads cover the delay."""
    shortest = request.lead + (1 if request.is_reservation else request.duration) + request.trail
    return missed._replace(start=now) if missed.end - now >= shortest else None


def is_intact(plan: Plan, request: Request, now: Instant) -> bool:
    """Tell whether a promised slot would be kept in any order of repair, and so needs none."""
    slot = plan.booked.get(request.id)
    if slot is None or slot.start < now or request.terms.parents:
        return False
    has_room = all(profile.least(slot.start, slot.end) >= 0 for profile, _ in slot.claims)
    return has_room and _is_allowed(plan, request, slot.slot)


def _still_fits(plan: Plan, request: Request, slot: Slot) -> bool:
    if not can_be_promised(plan, request) or plan.parents_end(request) > slot.start:
        return False
    inside = request.terms.inside
    if inside is not None and slot.end > plan.window(plan.requests[inside])[1]:
        return False
    return _is_allowed(plan, request, slot) and plan.is_free(request, slot)


def _is_allowed(plan: Plan, request: Request, slot: Slot) -> bool:
    """Tell whether the slot's pools still have the nodes that the request's terms ask for."""
    candidates = query_of(plan, request).search.candidates
    fits, ranks = candidates.fits, candidates.ranks
    has_nodes = all(
        s.pool in ranks and s.nodes <= fits[ranks[s.pool]].most_nodes for s in slot.shares
    )
    if not (has_nodes and plan.could_hold(request, slot)):
        return False
    share, pools = slot.shares[0], plan.space_of(request).pools
    return not (share.gpu_part and share.gpu_part.group in pools[share.pool].closed_groups(share))
