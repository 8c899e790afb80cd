"""Moves slots to other nodes, at the same time, where they preempt less or nothing.

The search does not see preemptible jobs, since a plan of the future must not depend on them. So a
slot takes the first node that has room in the plan, although another may be idle. That is put right
here, shortly before it matters. All other slots stay, so nobody starts later for it.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Final

from ccs.engine.preemption.overlay import overlay
from ccs.engine.preemption.victims import Occupants
from ccs.engine.proposal import profiles_still_in_use
from ccs.model.request import Request
from ccs.model.time import Instant
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.plan import Plan
from ccs.planner.profile import Profile
from ccs.planner.slot_search import query_of, search_for

_MOST_CHOICES: Final = 64
"""In a burst so many slots choose their victims. The others only look for an idle node."""


def spare_preemptible(plan: Plan, now: Instant, instants: Iterable[Instant]) -> bool:
    """Look at the slots that begin at these instants, and return whether any has moved."""
    has_moved = False
    starts = {instant: _starting_at(plan, now, instant) for instant in sorted(instants)}
    wanted = [it for own in starts.values() for r in own for it, _ in plan.booked[r.id].claims]
    with overlay(plan, now, wanted):  # Nearly always, this much shows that nothing collides.
        if all(it.least(instant, instant + 1) >= 0 for it in set(wanted) for instant in starts):
            return False
    with overlay(plan, now) as occupants:
        for instant, requests in starts.items():
            has_moved |= _Sparing(plan, now, occupants, instant).run(requests)
    return has_moved


def _starting_at(plan: Plan, now: Instant, instant: Instant) -> list[Request]:
    ids = [id for id in plan.firm if plan.booked[id].start == instant]
    ids += plan.ordinary_starts.at(now) if instant == now else []
    return [plan.requests[id] for id in sorted(ids)]


class _Sparing:
    def __init__(self, plan: Plan, now: Instant, occupants: Occupants, instant: Instant) -> None:
        self._plan, self._occupants, self._instant = plan, occupants, instant
        self._in_use = profiles_still_in_use(plan, now) if instant == now else set()
        self._choices_left = _MOST_CHOICES

    def run(self, requests: list[Request]) -> bool:
        # A job that holds a licence or fills a limit has to go, whichever nodes are taken.
        nodes = {profile for request in requests for profile in self._on_nodes(request)}
        self._occupants.lift_victims(
            self._instant, (it for it in self._all(requests) if it not in nodes)
        )
        colliding = [it for it in requests if self._collides(it) and self._has_a_choice(it)]
        together, rest = colliding[:_MOST_CHOICES], colliding[_MOST_CHOICES:]
        has_moved = bool(together) and self._place_anew(together)
        if has_moved is None:  # They fit together as they were, but not when taken in this order.
            has_moved, rest, self._choices_left = False, colliding, _MOST_CHOICES
        for request in rest:
            has_moved |= self._collides(request) and bool(self._place_anew([request]))
        self._occupants.lift_victims(self._instant, self._all(requests))
        return has_moved

    def _place_anew(self, requests: list[Request]) -> bool | None:
        """Move the slots if that costs less. Return None if one of them finds no place."""
        plan, occupants, instant = self._plan, self._occupants, self._instant
        occupants.put_back(before := occupants.lift_victims(instant, self._all(requests)))
        for request in requests:
            plan.booked[request.id].give_back()
        slots: dict[Request, BookedSlot] = {}
        victims: list[Request] = []
        for request in requests:
            if (slot := self._cheapest(request)) is None:
                break
            slots[request] = slot
            slot.take()
            victims += occupants.lift_victims(instant, (profile for profile, _ in slot.claims))
        occupants.put_back(victims)
        for slot in slots.values():
            slot.give_back()
        for request in requests:
            plan.booked[request.id].take()
        if len(slots) < len(requests):
            return None
        if occupants.cost(victims) >= occupants.cost(before):
            return False
        firm = {request for request in requests if request.id in plan.firm}
        for request in requests:
            plan.release(request)
        for request, slot in slots.items():
            plan.enter(request, slot, request in firm)
        return True

    def _cheapest(self, request: Request) -> BookedSlot | None:
        self._choices_left -= 1
        if self._choices_left < 0:
            return self._find(request)
        pools = query_of(self._plan, request).search.candidates.ranks
        return self._occupants.cheapest_slot(partial(self._find, request), pools, self._instant)

    def _find(self, request: Request) -> BookedSlot | None:
        """Find a slot as good as the request's own. It must not wait for work that is ending."""
        old, search = self._plan.booked[request.id], search_for(self._plan, request)
        new, rank = search.best(old.start, old.start, old.end), search.query().rank
        if new is None or new.end != old.end or rank(new.slot) > rank(old.slot):
            return None
        waits_for = {profile for profile, _ in new.claims if profile in self._in_use}
        return new if waits_for <= {profile for profile, _ in old.claims} else None

    def _collides(self, request: Request) -> bool:
        return any(it.least(self._instant, self._instant + 1) < 0 for it in self._on_nodes(request))

    def _has_a_choice(self, request: Request) -> bool:
        """A reservation stays while its jobs are planned in it, since they rest on its pools."""
        plan = self._plan
        if request.is_reservation and any(it.id in plan.booked for it in plan.contents(request)):
            return False
        return len(query_of(plan, request).search.candidates.fits) > 1

    def _on_nodes(self, request: Request) -> Iterator[Profile]:
        claims = self._plan.space_of(request).claims(self._plan.booked[request.id].shares)
        return (profile for profile, _ in claims)

    def _all(self, requests: Iterable[Request]) -> list[Profile]:
        return [it for request in requests for it, _ in self._plan.booked[request.id].claims]
