"""The nearest things to a request that the island would accept. Nothing is booked."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ccs.engine.negotiation import Verify
from ccs.engine.plan_changes import Declined, Rebooking, Round
from ccs.engine.time_limits import longest_limit
from ccs.model.errors import CcsError
from ccs.model.limits import HORIZON
from ccs.model.request import Request
from ccs.model.schedule import Booking, Schedule
from ccs.model.slot import Offer, Size, Slot
from ccs.model.states import State
from ccs.model.terms import Prefer, ResourceRequest, Terms
from ccs.model.time import FOREVER, MINUTE, Instant, Seconds
from ccs.planner.admission import admit
from ccs.planner.job_order import order_of
from ccs.planner.plan import Plan
from ccs.planner.policies import Policy
from ccs.planner.promises import (
    book_among_promises,
    can_be_promised,
    is_open,
    keeps_deadline,
    promises_giving_way,
)
from ccs.planner.replan import ReplanPass
from ccs.planner.search import max_time
from ccs.planner.slot_search import query_of, search_for, soonest_start
from ccs.planner.transaction import Transaction

_MOST_SMALLER = 3
_MOST_TRIES = 8
_MOST_INTERVALS = 50


class Interrupted(Exception):
    """Something is more urgent than the question. Ask it again after the next cycle."""


class Offers:
    """A search for offers takes the ordinary requests out of the plan, so a pass must follow."""

    def __init__(
        self,
        plan: Plan,
        policy: Policy,
        verify: Verify,
        is_urgent: Callable[[], bool] | None,
        user: str,
        id: int,
        now: Instant,
    ) -> None:
        self._is_urgent = is_urgent
        self._plan = plan
        self._policy = policy
        self._verify = verify
        self._user = user
        self._id = id
        self._now = self._soonest = now
        self._pass = ReplanPass(plan, [], now)

    def near(self, terms: Terms) -> list[Offer]:
        """Offer the whole request as soon as possible, and then less of it, sooner."""
        terms = self._in_time(terms)
        whole = self._offer(terms)
        if terms.is_diffuse:
            return list(dict.fromkeys(filter(None, [whole, *self._shapes(terms)])))
        wanted = max(self._now, terms.at or terms.not_before or 0)
        if whole and whole.start == wanted and whole.end < (terms.deadline or FOREVER):
            return [whole]
        # At a fixed time, less is of use only if it starts then.
        latest = wanted if whole and terms.at else whole.start - 1 if whole else FOREVER
        offers = [whole, self._earlier(terms), *self._smaller(terms, latest)]
        offers.append(self._shorter(terms, FOREVER if terms.deadline and not terms.at else latest))
        return [offer for offer in offers if offer]

    def intervals(self, terms: Terms, latest: Instant) -> list[Offer]:
        """Offer intervals of fixed starts. Each ends where the slot would run into a booked one."""
        terms = self._in_time(replace(terms, at=terms.at or terms.not_before or 0, not_before=None))
        offers: list[Offer] = []
        while len(offers) < _MOST_INTERVALS and (first := self._offer(terms, latest)):
            edges = (edge for edge in self._edges(terms) if first.start <= edge < latest)
            blocked = (e for e in edges if not self._offer(replace(terms, at=e + 1), e + 1))
            last = next(blocked, latest)
            offers.append(replace(first, latest_start=last))
            terms = replace(terms, at=last + 1)
        return offers

    def extension(self, request: Request) -> list[Offer]:
        """The latest end that a firm request could have, if it is later than its own."""
        plan, (start, _) = self._plan, request.window or (0, 0)
        nodes, cpus, _, gpus = request.size

        def attempt(more: int) -> Offer | None:
            with Transaction(plan, replans=True):
                is_possible = self._can_last(request, more)
            end = start + request.duration + more
            return Offer(start, end, nodes, cpus, gpus) if is_possible else None

        runs = request.state is State.RUNNING
        most = (longest_limit if runs else max_time)(plan, request)[0]
        offer = _largest(most - request.duration, attempt)[1] if request.is_firm else None
        return [offer] if offer else []

    def _can_last(self, request: Request, more: Seconds) -> bool:
        plan, old = self._plan, self._plan.booked[request.id].slot
        runs = request.state is State.RUNNING

        def book_longer() -> bool:
            new = old._replace(end=old.end + more)
            in_time = new.end <= plan.dependants_start(request) and keeps_deadline(request, new)
            if in_time and plan.is_free(request, new):
                plan.book(request, new, firm=True)
            return request.id in plan.booked

        for own in promises_giving_way(plan, request.user, [request]):
            plan.release(own)
        if runs:
            rebooking = Rebooking(request, request.duration + more)
            try:
                rebooking.book(Round(plan, self._now, True, None, set()))
            except Declined:
                return False
        else:
            plan.release(request)
            if not book_among_promises(plan, book_longer, old.start, self._now, push=True):
                return False
        schedule = Schedule()
        for id, other in plan.touched.items():
            slot = plan.booked[id].slot if id in plan.booked else None
            if slot is None:
                schedule.released.append(id)
            elif other is request and runs:
                schedule.bookings.append(Booking.of(other, slot, True, other.placement))
            elif slot != other.slot:
                schedule.released.append(id)
                schedule.bookings.append(Booking.of(other, slot, False))
        return not self._verify(schedule).conflicts

    def _in_time(self, terms: Terms) -> Terms:
        """Move a fixed start past the notice that it needs."""
        if terms.at is None:
            return terms
        request = self._admit(replace(terms, at=max(terms.at, self._now)))
        scopes = self._plan.quotas.scopes(request) if request else ()
        notices = [limit.min_notice or 0 for limit, _ in scopes]
        notice = max([request.lead if request else 0, *notices])
        self._soonest = self._now + notice + (MINUTE if notice else 0)  # Leave time to accept.
        return terms if terms.at >= self._now + notice else replace(terms, at=self._soonest)

    def _shapes(self, terms: Terms) -> Iterator[Offer]:
        """Offer the largest size of a range, then the largest that starts sooner, and so on."""
        terms, latest = replace(terms, prefer=Prefer.LARGEST), FOREVER
        for _ in range(_MOST_TRIES):
            if not (offer := self._offer(terms, latest)):
                return
            yield offer
            latest = offer.start - 1

    def _edges(self, terms: Terms) -> list[Instant]:
        """The starts at which the request's slot would end just as a booked slot begins."""
        request = self._admit(terms)
        if request is None:
            return []
        reach = query_of(self._plan, request).length - request.lead
        edges = {booked.slot.start - reach for booked in self._plan.booked.values()}
        if terms.inside is not None:
            edges.add(self._plan.window(self._plan.requests[terms.inside])[1] - request.duration)
        return sorted(edges)

    def _earlier(self, terms: Terms) -> Offer | None:
        if terms.at is None:
            return None
        nearest = [edge for edge in self._edges(terms) if self._soonest <= edge < terms.at]
        offers = (self._offer(replace(terms, at=at), at) for at in nearest[: -_MOST_TRIES - 1 : -1])
        return next(filter(None, offers), None)

    def _smaller(self, terms: Terms, latest: Instant) -> Iterator[Offer]:
        most, resize = narrowing(terms.demand)

        def attempt(width: int) -> Offer | None:
            return self._lesser(replace(terms, demand=resize(width)), latest)

        for _ in range(_MOST_SMALLER):
            most, offer = _largest(most - 1, attempt)
            if offer is None:
                return
            yield offer
            latest = offer.start - 1

    def _shorter(self, terms: Terms, latest: Instant) -> Offer | None:
        if terms.restartable:
            return None
        request = self._admit(terms)
        duration = terms.duration or (request.duration if request else 0)
        step = MINUTE if duration > 10 * MINUTE else 1
        most = (duration - 1) // step
        return _largest(most, lambda n: self._lesser(replace(terms, duration=n * step), latest))[1]

    def _lesser(self, terms: Terms, latest: Instant) -> Offer | None:
        """Less than was asked for is of no use if it misses the deadline as well."""
        offer = self._offer(terms, latest)
        margin = self._plan.island.planning.overhead + (terms.spare_time or 0)
        return offer if offer and offer.end + margin <= (terms.deadline or FOREVER) else None

    def _admit(self, terms: Terms) -> Request | None:
        try:
            request = admit(self._plan, self._id, self._user, terms, self._now)
        except CcsError:
            return None
        self._plan.queries.forget(request, False)
        if terms.at is None:
            self._place_those_ahead(request)
        elif not can_be_promised(self._plan, request):
            return None
        return request if terms.inside is None or terms.inside in self._plan.booked else None

    def _offer(self, terms: Terms, latest: Instant = FOREVER) -> Offer | None:
        request = self._admit(terms)
        if request is None:
            return None
        lead, query = request.lead, query_of(self._plan, request)
        slot = self._verified_slot(request, min(latest - lead, self._now + HORIZON))
        if slot is None:
            return None
        size, start = Size.of(slot.shares), slot.start + lead
        if query.is_moldable:
            end = slot.end - query.overhead + lead
        else:
            end = min(start + request.duration, slot.end)
        tasks = sum(share.tasks for share in slot.shares) if terms.demand.tasks else None
        nodes = size.nodes - terms.spare_nodes
        return Offer(start, end, nodes, size.cpus * nodes // size.nodes, size.gpus, tasks)

    def _place_those_ahead(self, request: Request) -> None:
        plan = self._plan
        order = order_of(plan, self._policy, self._now, request)
        position = order.index(request)
        del order[position]
        if self._pass.cursor.position > position or not self._pass.resume(order, self._now):
            self._pass = ReplanPass(plan, order, self._now)
        self._pass.go_on(self._is_urgent)
        self._pass.advance_to(position)
        self._pass.reach_all(parent for id in request.terms.parents for parent in plan.named(id))
        if self._pass.is_paused:
            raise Interrupted

    def _verified_slot(self, request: Request, latest: Instant) -> Slot | None:
        plan, inside = self._plan, request.terms.inside
        search, after = search_for(plan, request), soonest_start(plan, request, self._now)
        for _ in range(_MOST_TRIES):
            if request.terms.at is None or inside is not None:
                found = search.patiently(self._now, after, latest, FOREVER)
                if found is None and plan.island.planning.until:
                    found = search.best(after, latest, FOREVER)
            else:  # An offer keeps its length, not its end.
                found = search.query().best(after, latest, FOREVER)
            slot = found.slot if found else None
            if slot is None or (inside and not is_open(plan.requests[inside])):
                return slot
            verdict = self._verify(Schedule(bookings=[Booking.of(request, slot, False)]))
            if not verdict.conflicts:
                return slot
            after = verdict.conflicts[0].alternative
        return None


def _largest(most: int, attempt: Callable[[int], Offer | None]) -> tuple[int, Offer | None]:
    """Bisect for the largest number from 1 to `most` that gets an offer."""
    least, best = 0, None
    while least < most:
        middle = (least + most + 1) // 2
        if offer := attempt(middle):
            least, best = middle, offer
        else:
            most = middle - 1
    return least, best


def narrowing(demand: ResourceRequest) -> tuple[int, Callable[[int], ResourceRequest]]:
    """How wide a demand is, in the unit that its user counted in, and how to make it narrower."""
    if demand.tasks and not (demand.nodes and demand.gpus):
        nodes = demand.nodes
        return demand.tasks, lambda n: replace(demand, tasks=n, nodes=nodes and min(nodes, n))
    if demand.nodes:
        return demand.nodes, demand.on_nodes
    if demand.gpus:
        return demand.gpus, lambda n: replace(demand, gpus=n)
    return demand.cpus_per_task or 1, lambda n: replace(demand, cpus_per_task=n)
