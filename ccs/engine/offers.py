"""The nearest things to a request that the island would accept. Nothing is booked."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ccs.engine.negotiation import Verify
from ccs.model.errors import CcsError
from ccs.model.limits import HORIZON
from ccs.model.request import Demand, Request, Terms
from ccs.model.schedule import Booking, Schedule
from ccs.model.slot import Offer, Size, Slot
from ccs.model.states import State
from ccs.model.time import FOREVER, MINUTE, Instant
from ccs.planner.admission import admit
from ccs.planner.plan import Plan
from ccs.planner.policies import Policy
from ccs.planner.promises import can_be_promised
from ccs.planner.replan import Pass, parents_first

_MOST_SMALLER = 3
_MOST_TRIES = 8


class Offers:
    """Takes the ordinary requests out of the plan, so a new pass must follow."""

    def __init__(
        self, plan: Plan, policy: Policy, verify: Verify, user: str, id: int, now: Instant
    ) -> None:
        self._plan = plan
        self._policy = policy
        self._verify = verify
        self._user = user
        self._id = id
        self._now = now
        self._pass = Pass(plan, [], now)

    def near(self, terms: Terms) -> list[Offer]:
        """The whole of it as soon as may be; then less of it, sooner."""
        if terms.at is not None:
            terms = replace(terms, at=max(terms.at, self._now))
        whole = self._offer(terms)
        wanted = max(self._now, terms.at or terms.not_before or 0)
        if whole and whole.start == wanted:
            return [whole]
        # At a fixed time, less is of use only if it starts then.
        latest = wanted if whole and terms.at else whole.start - 1 if whole else FOREVER
        offers = [whole, self._earlier(terms), *self._smaller(terms, latest)]
        offers.append(self._shorter(terms, latest))
        return [offer for offer in offers if offer]

    def _earlier(self, terms: Terms) -> Offer | None:
        """The last chance before a fixed time ends just as some firm slot begins."""
        request = self._admit(terms)
        if request is None or terms.at is None:
            return None
        length = self._plan.want(request).length
        starts = {booked.slot.start - length for booked in self._plan.booked.values()}
        nearest = sorted((s for s in starts if self._now <= s < terms.at), reverse=True)
        offers = (self._offer(replace(terms, at=start), start) for start in nearest[:_MOST_TRIES])
        return next(filter(None, offers), None)

    def _smaller(self, terms: Terms, latest: Instant) -> Iterator[Offer]:
        most, resize = _scale(terms.demand)
        for _ in range(_MOST_SMALLER):
            most, offer = self._largest(
                most - 1, lambda n: replace(terms, demand=resize(n)), latest
            )
            if offer is None:
                return
            yield offer
            latest = offer.start - 1

    def _shorter(self, terms: Terms, latest: Instant) -> Offer | None:
        request = self._admit(terms)
        duration = terms.duration or (request.duration if request else 0)
        step = MINUTE if duration > 10 * MINUTE else 1
        most = (duration - 1) // step
        return self._largest(most, lambda n: replace(terms, duration=n * step), latest)[1]

    def _largest(
        self, most: int, terms_for: Callable[[int], Terms], latest: Instant
    ) -> tuple[int, Offer | None]:
        """Bisect for the largest number up to `most` whose terms can start by `latest`."""
        least, best = 0, None
        while least < most:
            middle = (least + most + 1) // 2
            if offer := self._offer(terms_for(middle), latest):
                least, best = middle, offer
            else:
                most = middle - 1
        return least, best

    def _admit(self, terms: Terms) -> Request | None:
        self._plan.wants.pop(self._id, None)
        try:
            request = Request(self._id, self._user, self._now, *admit(self._plan, terms, self._now))
        except CcsError:
            return None
        if terms.at is None:
            self._place_those_ahead(request)
        elif not can_be_promised(self._plan, request):
            return None
        return request if terms.inside is None or terms.inside in self._plan.booked else None

    def _offer(self, terms: Terms, latest: Instant = FOREVER) -> Offer | None:
        request = self._admit(terms)
        slot = self._verified_slot(request, min(latest, self._now + HORIZON)) if request else None
        self._plan.wants.pop(self._id, None)
        if request is None or slot is None:
            return None
        size = Size.of(slot.shares)
        end = min(slot.start + request.duration, slot.end)
        return Offer(slot.start, end, size.nodes, size.cpus, size.gpus, terms.demand.tasks)

    def _place_those_ahead(self, request: Request) -> None:
        plan = self._plan
        order = list(self._policy.order([*plan.waiting, request], self._now))
        position = order.index(request)
        del order[position]
        order = parents_first(order, plan)
        if self._pass.position > position or not self._pass.resume(order, self._now):
            self._pass = Pass(plan, order, self._now)
        self._pass.advance(position - self._pass.position)
        for id in request.terms.parents:
            for parent in plan.named(id):
                if parent.state in (State.PLANNED, State.BLOCKED):
                    self._pass.reach(parent)

    def _verified_slot(self, request: Request, latest: Instant) -> Slot | None:
        plan, inside = self._plan, request.terms.inside
        after = max(self._now, plan.not_before(request), plan.parents_end(request))
        for _ in range(_MOST_TRIES):
            if request.terms.at is None or inside is not None:
                slot = plan.search(request, after, latest)
            else:  # An offer keeps its length, not its end.
                slot = plan.want(request).earliest(after, latest)
            if slot is None or (inside and plan.requests[inside].state is not State.RUNNING):
                return slot
            verdict = self._verify(Schedule(bookings=[Booking.of(request, slot, False)]))
            if not verdict.conflicts:
                return slot
            after = verdict.conflicts[0].alternative
        return None


def _scale(demand: Demand) -> tuple[int, Callable[[int], Demand]]:
    """How wide a demand is, in the unit that its user counted in, and how to make it narrower."""
    if demand.tasks and not (demand.nodes and demand.gpus):
        return demand.tasks, lambda n: replace(
            demand, tasks=n, nodes=min(demand.nodes or 0, n) or None
        )
    if nodes := demand.nodes:
        return nodes, lambda n: replace(
            demand,
            nodes=n,
            tasks=demand.tasks and demand.tasks * n // nodes,
            gpus=demand.gpus and demand.gpus * n // nodes,
        )
    if demand.gpus:
        return demand.gpus, lambda n: replace(demand, gpus=n)
    return demand.cpus_per_task or 1, lambda n: replace(demand, cpus_per_task=n)
