"""Finds the slot that a request would get now, given its terms. Nothing here books a slot."""

from ccs.model.limits import HORIZON
from ccs.model.request import Request
from ccs.model.slot import Slot
from ccs.model.time import FOREVER, HOUR, Instant, Seconds
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.plan import Plan
from ccs.planner.search import fixed_start, query_in
from ccs.planner.slot_query import SlotQuery, earliest


class SlotSearch:
    """One request's search. It reads the terms once, since each replan asks again."""

    def __init__(self, plan: Plan, request: Request) -> None:
        terms = request.terms
        self.request = request
        self.id = request.id
        self.has_parents = bool(
            terms.after or terms.after_any or terms.after_failure or terms.inside
        )
        self._plan = plan
        self._query: SlotQuery | None = None
        self._inside = terms.inside
        self._is_reserved = terms.is_reserved
        self._is_window = terms.at is not None and request.is_reservation
        self._is_tentative = terms.tentative is not None
        self._asked = (terms.at or terms.not_before or 0) - request.lead
        self._since = max(request.submitted, terms.not_before or 0)
        self._deadline = FOREVER if terms.deadline is None else terms.deadline + request.trail

    def query(self) -> SlotQuery:
        """The caller must know that the request's reservation, if it has one, is booked."""
        if self._query is None:
            request, cache = self.request, self._plan.queries
            last = cache.latest
            if last is not None and _are_alike(last.request, request):
                self._query = last._query
            else:
                self._query = query_in(self._plan, request, self._plan.space_of(request))
                cache.latest = self
        return self._query  # type: ignore[return-value]

    def not_before(self) -> Instant:
        """Return the slot's earliest start, leaving aside unfinished parents and resources."""
        plan, request, after = self._plan, self.request, self._asked
        if self._is_tentative and not self._is_reserved:
            after = max(after, request.lapses or after)  # It cannot run until it is confirmed.
        if self.has_parents:
            for parent in plan.surviving_parents(request):
                after = max(after, parent.until)
        if plan.bounds and self.id in plan.bounds:
            after = max(after, plan.bounds[self.id].alternative)
        if self._inside is None:
            return after
        has_slot = self._inside in plan.booked
        return max(after, plan.window(plan.requests[self._inside])[0]) if has_slot else FOREVER

    def first_chance(self, now: Instant) -> Instant:
        """Return the earliest start that the request has asked for: now, or its --not-before."""
        return max(now, self._asked)

    def can_be_deferred(self) -> bool:
        """Tell whether slack applies: not to requests with times of their own or a priority."""
        if self._is_reserved or self._deadline != FOREVER or self._inside is not None:
            return False
        if self._is_tentative and self.request.lapses:
            return False
        return not (self._plan.has_priorities and self._plan.has_priority(self.request))

    def due(self, now: Instant) -> Instant:
        """Return the time from which the request may hold a slot without slack."""
        plan, request = self._plan, self.request
        if plan.patience is None or not self.can_be_deferred():
            return -FOREVER
        turns = plan.user_turns
        if turns is None or turns.is_in_turn(request):
            patience = plan.patience(request)
            return self._since + patience if patience else -FOREVER
        # A promise out of turn always leaves a gap for others. An ordinary slot is in nobody's way.
        is_promised = self.id in plan.firm or turns.is_promised_out_of_turn(request, now)
        return (
            FOREVER if is_promised and (self._least_slack() or plan.patience(request)) else -FOREVER
        )

    def _least_slack(self) -> Seconds:
        """Out of turn there is slack even on a new island, where the policy has no patience yet."""
        turns, request = self._plan.user_turns, self.request
        if turns is None or turns.is_in_turn(request) or turns.is_little(request):
            return 0
        return min(request.duration // 4, HOUR)

    def patiently(
        self, now: Instant, after: Instant, latest: Instant, end_by: Instant
    ) -> BookedSlot | None:
        """Like `best`, but until the request is due it either starts at once or leaves slack.

        Its earliest slot would lie just ahead. There it would block every job that cannot end
        before it, and the time could never go to a shorter job that arrives a minute later.
        """
        due, slack = self.due(now), self._plan.slack
        if due <= after or latest < after:
            return self.best(after, latest, end_by)
        if slack is None:
            slot = self._at_once(now, after, end_by) if after == self.first_chance(now) else None
            return self.best(due, latest, end_by) if slot is None else slot
        if self.id in self._plan.firm:  # To move up part of the way would use up the slack.
            return self._at_once(now, after, end_by)
        slot = self.best(after, latest, end_by)
        if slot is None or slot.start == after:
            return slot
        # The wait counts from the submit, so that the slot does not change as time goes by.
        gap = max(slack(self.request, slot.start - self._since), self._least_slack())
        due = min(due, slot.start + gap)
        return slot if due <= slot.start else self.best(due, latest, end_by)

    def _at_once(self, now: Instant, after: Instant, end_by: Instant) -> BookedSlot | None:
        """Return the slot at `after`. A worse shape is not taken just because it fits then."""
        slot = self.best(after, after if self.query().takes_first_chance else now + HORIZON, end_by)
        return slot if slot is not None and slot.start == after else None

    def best(self, after: Instant, latest: Instant, end_by: Instant) -> BookedSlot | None:
        """The request's best free slot that starts in [after, latest] and ends by `end_by`."""
        if after > latest:
            return None
        query, end_by = self.query(), min(end_by, self._plan.until)
        if self._inside is not None:
            return self._best_inside(query, after, latest, end_by)
        if self._is_window:
            return self._best_window(query, after, latest, end_by)
        slot = query.best(after, latest, min(end_by, self._deadline))
        if slot is None and self._deadline < end_by:  # Late is better than never.
            return query.best(after, latest, end_by)
        return slot

    def _best_inside(
        self, query: SlotQuery, after: Instant, latest: Instant, end_by: Instant
    ) -> BookedSlot | None:
        """The window is exact, so overheads that would pass its end are cut off."""
        plan, terms = self._plan, self.request.terms
        reservation = plan.requests[self._inside or 0]
        if reservation.stopping:
            return None
        end = plan.window(reservation)[1]
        if query.is_moldable and (terms.duration or terms.work):
            return query.best(after, latest, min(end_by, end))
        shortest = query.duration if terms.duration else plan.island.planning.launch + 1
        slot = query.best(after, min(latest, end - shortest), FOREVER)
        if slot is None or min(slot.end, end) > end_by:
            return None
        slot.end = min(slot.end, end)
        return slot

    def _best_window(
        self, query: SlotQuery, after: Instant, latest: Instant, end_by: Instant
    ) -> BookedSlot | None:
        """A fixed reservation keeps its end. The later it starts the easier it fits, so bisect."""
        fixed = fixed_start(self.request) or 0
        if after == fixed and (slot := query.best(fixed, fixed, end_by)):
            return slot
        end = fixed + self.request.duration + query.overhead
        best, latest = None, min(latest, end - query.overhead - 1) if end <= end_by else -FOREVER
        start = after
        while after <= latest:
            if slot := earliest(query.search, end - start, start, start):
                best, latest = slot, start - 1
            else:
                after = start + 1
            start = (after + latest) // 2
        return best


def search_for(plan: Plan, request: Request) -> SlotSearch:
    search = plan.queries.searches.get(request.id)
    if search is None:
        search = plan.queries.searches[request.id] = SlotSearch(plan, request)
    return search


def query_of(plan: Plan, request: Request) -> SlotQuery:
    return search_for(plan, request).query()


def soonest_start(plan: Plan, request: Request, now: Instant) -> Instant:
    """Return the earliest start that the request's terms and parents allow."""
    return max(now, search_for(plan, request).not_before(), plan.parents_end(request))


def earliest_slot(
    plan: Plan, request: Request, now: Instant, latest: Instant = FOREVER, end_by: Instant = FOREVER
) -> Slot | None:
    after, latest = soonest_start(plan, request, now), min(latest, now + HORIZON)
    found = search_for(plan, request).best(after, latest, end_by)
    return None if found is None else found.slot


def _are_alike(one: Request, other: Request) -> bool:
    is_sibling = one.array_id == other.array_id is not None and one.terms is other.terms
    if not is_sibling or one.duration != other.duration or one.attempt or other.attempt:
        return False
    # An urgent or a borrowing element counts against no quota.
    is_urgent = one.current.urgent_by or other.current.urgent_by
    return one.preemptible == other.preemptible and not is_urgent
