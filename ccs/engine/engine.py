"""The one way into the plan."""

from collections.abc import Iterable, Mapping
from typing import assert_never

from ccs.engine import commands, news
from ccs.engine.cycle import Cycle
from ccs.engine.events import (
    Alter,
    Answer,
    Cancel,
    Decisions,
    Event,
    Finished,
    Hold,
    NodesDown,
    NodesUp,
    Release,
    Signal,
    Submit,
)
from ccs.engine.negotiation import Agreement, Negotiation, Verify
from ccs.engine.offers import Offers
from ccs.engine.recovery import restore
from ccs.engine.settlement import settle
from ccs.model.errors import CcsError
from ccs.model.machine import Island
from ccs.model.request import Request, Terms
from ccs.model.schedule import Booking, Schedule
from ccs.model.slot import Offer
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant
from ccs.planner.admission import admit
from ccs.planner.check import check
from ccs.planner.plan import Plan
from ccs.planner.policies import Policy
from ccs.planner.replan import Pass, parents_first
from ccs.planner.why import Why, explain


class Engine:
    """After each call that returns decisions, the mapper must adopt their mapping."""

    def __init__(
        self,
        island: Island,
        policy: Policy,
        verify: Verify,
        *,
        requests: Iterable[Request] = (),
        next_id: int = 1,
        down: Mapping[str, str] | None = None,
    ) -> None:
        """To recover, pass what was stored, and let a new mapper adopt `whole_schedule()`."""
        self.plan = Plan(island)
        self.next_id = next_id
        self.now: Instant = -FOREVER
        self._policy = policy
        self._verify = verify
        self._pass: Pass | None = None
        self._newcomers: set[int] = set()
        self._first_firm_start = FOREVER
        self._wake_at = FOREVER

        by_reason: dict[str, list[str]] = {}
        for name, reason in (down or {}).items():
            by_reason.setdefault(reason, []).append(name)
        for reason, names in by_reason.items():
            self.plan.set_down(frozenset(names).intersection(self.plan.space.nodes), reason)
        self._homeless = restore(self.plan, requests)
        self._recovering = bool(self.plan.requests or self.plan.down)

    @property
    def wake_at(self) -> Instant | None:
        """When the next cycle is due even without events: a slot can begin where nothing ends."""
        return None if self._wake_at == FOREVER else self._wake_at

    @property
    def tail(self) -> int:
        """How many requests still await their turn. No start or promise depends on them."""
        return len(self._pass.order) - self._pass.position if self._pass else 0

    def cycle(self, events: Iterable[Event], now: Instant) -> Decisions:
        self.now = max(now, self.now)  # A clock can be set back, but a plan cannot.
        cycle = Cycle(self.plan, self.now)
        if self._recovering:
            self._recover(cycle)
        for event in events:
            cycle.decisions.answers.append(self._handle(cycle, event))
        news.on_clock(cycle)
        if self._first_firm_start < self.now:
            cycle.damage = cycle.damage or "the island could not start it on time"
        if cycle.freed:
            self.plan.bounds.clear()

        agreement = Negotiation(cycle, self._policy, self._verify).run(self._pass)
        self._pass = agreement.replan
        self._newcomers.update(request.id for request in cycle.unplaced)
        return self._settle(cycle, agreement)

    def extend_tail(self, steps: int = FOREVER) -> Decisions:
        """Bring up to `steps` more ordinary slots up to date."""
        assert self._pass is not None, "a cycle comes first"
        self._pass.advance(steps)
        return self._settle(Cycle(self.plan, self.now), Agreement(self._pass))

    def offers(self, user: str, terms: Terms) -> list[Offer]:
        """As of the last cycle. Raises the refusal if the island has nothing like it."""
        plan, now = self.plan, self.now
        offers = Offers(plan, self._policy, self._verify, user, self.next_id, now).near(terms)
        plan.undo()
        plan.wants.pop(self.next_id, None)
        self._pass = Pass(
            plan, parents_first(self._policy.order(list(plan.waiting), now), plan), now
        )
        if not offers:
            admit(plan, terms, now)
        return offers

    def why(self, id: int) -> Why:
        assert not self.tail, "the tail must be planned first"
        return explain(self.plan, self.plan.requests[id], self.now)

    def whole_schedule(self) -> Schedule:
        """All that a mapper has to adopt to take over."""
        bookings = [
            Booking.of(request, request.slot, request.state is State.RUNNING, request.placement)
            for request in self.plan.requests.values()
            if request.slot and request.is_firm and request not in self._homeless
        ]
        return Schedule(bookings=bookings, down=frozenset(self.plan.down))

    def check(self) -> None:
        """Raise AssertionError if the plan breaks a rule. This plans the tail first."""
        if self.tail:
            self.extend_tail()
        check(self.plan, self.now)

    def _handle(self, cycle: Cycle, event: Event) -> Answer:
        try:
            match event:
                case Submit():
                    id = self.next_id
                    self.next_id += commands.on_submit(cycle, event, id)
                    return id
                case Finished():
                    news.on_finished(cycle, event)
                case NodesDown():
                    news.on_nodes_down(cycle, event)
                    return None
                case NodesUp():
                    news.on_nodes_up(cycle, event)
                    return None
                case Cancel():
                    commands.on_cancel(cycle, event)
                case Hold():
                    commands.on_hold(cycle, event)
                case Release():
                    commands.on_release(cycle, event)
                case Alter():
                    commands.on_alter(cycle, event)
                case Signal():
                    commands.on_signal(cycle, event)
                case _:
                    assert_never(event)
        except CcsError as error:
            return error
        return event.id

    def _recover(self, cycle: Cycle) -> None:
        cycle.recovering = cycle.freed = True
        cycle.damage = "the island was down, or its config has changed"
        for request in reversed(self._homeless):
            cycle.end(request, State.FAILED, "its nodes are no longer in the config as they were")
        self._recovering, self._homeless = False, []

    def _settle(self, cycle: Cycle, agreement: Agreement) -> Decisions:
        plan = self.plan
        settle(cycle, agreement, self._newcomers if plan.ordinary else ())
        if not self.tail:
            self._newcomers.clear()
        elif len(self._newcomers) > len(plan.requests):
            self._newcomers.intersection_update(plan.requests)

        booked = plan.booked
        self._first_firm_start = min((booked[id].slot.start for id in plan.firm), default=FOREVER)
        due = [
            self._first_firm_start,
            min((booked[id].slot.start for id in plan.ordinary), default=FOREVER),
            agreement.replan.wake_at,
            plan.ends[0][0] if plan.ends else FOREVER,
            *(r.terms.at + r.duration for r in plan.asking.values() if r.terms.at and not r.slot),
        ]
        # What is due now waits for a release. If none comes, the next second repairs the plan.
        self._wake_at = max(min(due), self.now + 1)
        return cycle.decisions
