"""The one way into the plan."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any, Final

from ccs.engine import alter, changes, commands, endings, news, nodes
from ccs.engine import events as on
from ccs.engine.clock import Agenda, on_clock, watch_idleness
from ccs.engine.cycle import Cycle
from ccs.engine.events import Answer, Attempt, Decisions, Event, Start
from ccs.engine.launch import chore_attempt, chores_of
from ccs.engine.negotiation import Agreement, Negotiation, Verify
from ccs.engine.offers import Offers
from ccs.engine.recovery import restore
from ccs.engine.settlement import launch_and_evict, settle
from ccs.model.errors import CcsError, DoesNotFit, Refused
from ccs.model.history import Happening, Note
from ccs.model.machine import Island, NodeState
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.run import Run, run_of, total_of
from ccs.model.schedule import Booking, Schedule
from ccs.model.slot import Offer
from ccs.model.states import State
from ccs.model.terms import Terms
from ccs.model.time import FOREVER, Instant
from ccs.planner.admission import admit
from ccs.planner.check import check
from ccs.planner.order import order_of
from ccs.planner.plan import Plan
from ccs.planner.policies import CountsUsage, Defers, Learns, Policy, Surveys, TriesOrders
from ccs.planner.replan import Pass
from ccs.planner.why import Why, explain

_WARM_STEPS: Final = 500
"""So many requests are still in the processor's cache when they have been placed."""
_HANDLERS: Final[dict[type, Callable[[Cycle, Any], None]]] = {
    on.Cancel: commands.on_cancel,
    on.Confirm: commands.on_confirm,
    on.Hold: commands.on_hold,
    on.Release: commands.on_release,
    on.Signal: commands.on_signal,
    on.Requeue: commands.on_requeue,
    on.Alter: alter.on_alter,
    on.Extend: changes.on_extend,
    on.Resize: changes.on_resize,
    on.Finished: news.on_finished,
    on.NodesDown: nodes.on_nodes_down,
    on.NodesUp: nodes.on_nodes_up,
    on.Drain: nodes.on_drain,
    on.Resume: nodes.on_resume,
    on.Checked: nodes.on_checked,
}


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
        nodes: Mapping[str, NodeState] | None = None,
    ) -> None:
        """To recover, pass what was stored, and let a new mapper adopt `whole_schedule()`."""
        self.plan = plan = Plan(island)
        self.next_id = next_id
        self._policy = policy
        self._tries_orders = policy if isinstance(policy, TriesOrders) else None
        self._counts_usage = policy if isinstance(policy, CountsUsage) else None
        self._learns = policy if isinstance(policy, Learns) else None
        plan.patience = policy.patience if isinstance(policy, Defers) else None
        if isinstance(policy, Surveys):
            policy.survey(total_of(island.nodes))
        self._verify = verify
        self._pass: Pass | None = None
        self._agenda = Agenda()
        self._newcomers: set[int] = set()
        self._first_firm_start = FOREVER
        self._wake_at = FOREVER

        plan.set_nodes({n: state for n, state in (nodes or {}).items() if n in plan.space.nodes})
        self._homeless = restore(plan, requests)
        # If the clock was set back, work that runs must not seem to lie in the future.
        self.now = max((r.slot.start for r in plan.running() if r.slot), default=-FOREVER)
        self._recovering = bool(plan.requests or plan.down)
        for request in plan.requests.values():
            if request.terms.inside is None and not request.terms.background:
                used = request.progress.cpu_seconds + request.progress.prepaid
                self.charge(request.user, used, request.started or request.submitted)

    @property
    def wake_at(self) -> Instant | None:
        """When the next cycle is due even without events: a slot can begin where nothing ends."""
        return None if self._wake_at == FOREVER else self._wake_at

    @property
    def tail(self) -> int:
        """How many requests still await their turn. No start or promise depends on them."""
        return len(self._pass.order) - self._pass.position if self._pass else 0

    @property
    def counts_usage(self) -> bool:
        """Whether recovery should `charge` what finished requests have used."""
        return self._counts_usage is not None

    def charge(self, user: str, cpu_seconds: int, at: Instant) -> None:
        if self._counts_usage and cpu_seconds:
            self._counts_usage.charge(user, cpu_seconds, at)

    @property
    def learns(self) -> bool:
        """Whether recovery should have it `learn` from the latest runs."""
        return self._learns is not None

    def learn(self, runs: Iterable[Run]) -> None:
        if self._learns:
            for run in runs:
                self._learns.learn(run)

    def cycle(self, events: Iterable[Event], now: Instant) -> Decisions:
        self.now = now = max(now, self.now)  # A clock can be set back, but a plan cannot.
        cycle, due = Cycle(self.plan, now), self._agenda.due(now)
        if self._recovering:
            due = self._recover(cycle)
        elif due and self._pass and any(not self.plan.requests[id].is_reservation for id in due):
            self._pass.advance(FOREVER)  # An extension depends on whether anybody would mind.
        first_new_id = self.next_id
        for event in events:
            cycle.decisions.answers.append(self._handle(cycle, event))
        on_clock(cycle, due)
        if self._first_firm_start < now:
            cycle.harm("the island could not start it on time")
        if cycle.freed:
            self.plan.bounds.clear()
        self._tell_policy(cycle)

        negotiation = Negotiation(cycle, self._policy, self._tries_orders, self._verify)
        agreement = negotiation.run(self._pass)
        self._pass = agreement.replan
        for request in cycle.unplaced:
            self._newcomers.add(request.id)
        # Nobody has heard of the ids of the last refused requests, so they can be used again.
        while self.next_id > first_new_id and self.next_id - 1 not in cycle.decisions.changed:
            self.next_id -= 1
        return self._settle(cycle, agreement)

    def extend_tail(self, steps: int = FOREVER) -> Decisions:
        """Bring up to `steps` more ordinary slots up to date."""
        assert self._pass is not None, "a cycle comes first"
        cycle, steps = Cycle(self.plan, self.now), min(steps, self.tail)
        while steps > _WARM_STEPS:
            self._pass.advance(_WARM_STEPS)
            settle(cycle, Agreement(self._pass), self._newcomers)
            steps -= _WARM_STEPS
        self._pass.advance(steps)
        return self._settle(cycle, Agreement(self._pass))

    # Questions. They are answered as of the last cycle, which the mapper must have adopted.

    def offers(self, user: str, terms: Terms) -> list[Offer]:
        """Raises the refusal if the island has nothing like it."""
        return self._offers_for(user, terms, lambda offers, terms: offers.near(terms))

    def start_intervals(self, user: str, terms: Terms, latest: Instant) -> list[Offer]:
        return self._offers_for(user, terms, lambda offers, terms: offers.intervals(terms, latest))

    def with_offers(self, event: Event, error: CcsError) -> CcsError:
        """The refusal of an event, with the nearest things that would be accepted."""
        request = self.plan.requests.get(getattr(event, "id", 0))
        if not isinstance(error, DoesNotFit):
            return error
        if isinstance(event, on.Extend) and request and request.window:
            with self._probing(request.user) as probe:
                offers = [] if request.stopping else probe.extension(request)
            more = offers[0].end - offers[0].start - request.duration if offers else 0
            most = f"The most is {format_duration(more)} more." if more else "It can have no more."
            return DoesNotFit(f"{error} {most}", offers)
        with suppress(CcsError):
            if isinstance(event, on.Submit) and not event.array:
                return DoesNotFit(str(error), self.offers(event.user, event.terms))
            if isinstance(event, on.Alter) and request:
                return DoesNotFit(
                    str(error), self.offers(request.user, event.change(request.terms))
                )
        return error

    def rehearse(self, event: on.Submit) -> list[Note]:
        """What others would lose by this submit. It is tried on a copy of the plan."""
        plan = self.plan
        requests = [commands.copy_of(request) for request in plan.requests.values()]
        trial = Engine(
            plan.island,
            deepcopy(self._policy),
            self._verify,
            requests=requests,
            next_id=self.next_id,
            nodes=plan.nodes,
        )
        trial._recovering = False
        decisions = trial.cycle([event], self.now)
        if isinstance(answer := decisions.answers[0], CcsError):
            raise answer
        losses = (Happening.PROMISE_BROKEN, Happening.SHORTENED)
        return [note for note in decisions.notes if note.what in losses]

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
        silent = frozenset(name for name, state in self.plan.nodes.items() if state.down)
        return Schedule(bookings=bookings, down=self.plan.down, silent=silent)

    def standing_orders(self) -> Decisions:
        """All that the agents should be doing."""
        orders = Decisions()
        for request in self.plan.running():
            if request in self._homeless:
                continue
            orders.chores += chores_of(self.plan, request)
            attempts = [chore_attempt(request, node) for node in request.progress.chores]
            if not (request.is_reservation or request.progress.withheld):
                orders.starts.append(Start.of(request, self.plan.island.planning))
                attempts.append(Attempt(request.id, request.attempt))
            if request.stopping and not request.progress.restored:
                orders.stops += attempts
        return orders

    def check(self) -> None:
        """Raise AssertionError if the plan breaks a rule. This plans the tail first."""
        if self._pass and self.tail:
            self._pass.advance(FOREVER)
            settle(Cycle(self.plan, self.now), Agreement(self._pass), ())
        check(self.plan, self.now)

    def _handle(self, cycle: Cycle, event: Event) -> Answer:
        try:
            if isinstance(event, on.Submit):
                id = self.next_id
                self.next_id += commands.on_submit(cycle, event, id)
                return id
            _HANDLERS[type(event)](cycle, event)
        except CcsError as error:
            return error
        return getattr(event, "id", None)

    def _recover(self, cycle: Cycle) -> list[int]:
        """Returns what is due, except for extensions: they wait for a complete plan."""
        plan = self.plan
        cycle.freed, cycle.decisions.mapping.down = True, plan.down
        cycle.harm("the island was down, or its config has changed")
        for request in reversed(self._homeless):
            if not request.is_reservation:
                cycle.decisions.forgets.append(Attempt(request.id, request.attempt))
            reason = "its nodes are no longer in the config as they were"
            endings.end(cycle, request, State.FAILED, reason)
        self._recovering, self._homeless = False, []
        self._agenda.update(plan, plan.requests.values(), self.now)
        due = (plan.requests[id] for id in self._agenda.due(self.now))
        return [r.id for r in due if r.is_reservation or r.state is not State.RUNNING]

    def _offers_for(
        self, user: str, terms: Terms, ask: Callable[[Offers, Terms], list[Offer]]
    ) -> list[Offer]:
        if terms.background:
            raise Refused("A background job has no slot, so there are no offers for it.")
        terms = commands.next_occurrence(self.plan, terms)
        with self._probing(user) as probe:
            offers = ask(probe, terms)
        if not offers:
            admit(self.plan, self.next_id, user, terms, self.now)
        return offers

    @contextmanager
    def _probing(self, user: str) -> Iterator[Offers]:
        plan, now = self.plan, self.now
        try:
            yield Offers(plan, self._policy, self._verify, user, self.next_id, now)
        finally:
            plan.undo()
            plan.wants.remove(self.next_id)
            order = self._pass.order if self._pass else order_of(plan, self._policy, now)
            self._pass = Pass(plan, order, now)

    def _tell_policy(self, cycle: Cycle) -> None:
        while self._counts_usage and cycle.charges:
            self.charge(*cycle.charges.pop())
        if self._learns:
            self.learn(filter(None, map(run_of, cycle.ended)))
            cycle.ended.clear()

    def _settle(self, cycle: Cycle, agreement: Agreement) -> Decisions:
        plan = self.plan
        settle(cycle, agreement, self._newcomers if plan.ordinary else ())
        next_eviction = launch_and_evict(cycle)
        watch_idleness(cycle)
        cycle.order_updates()
        self._tell_policy(cycle)
        self._agenda.update(plan, cycle.decisions.changed.values(), self.now)
        if not self.tail:
            self._newcomers.clear()
        elif len(self._newcomers) > len(plan.requests):
            self._newcomers.intersection_update(plan.requests)

        self._first_firm_start = plan.firm_starts.first()
        due = min(
            self._first_firm_start,
            plan.ordinary_starts.first(),
            agreement.replan.wake_at,
            plan.ends[0][0] if plan.ends else FOREVER,
            self._agenda.first,
            next_eviction,
        )
        for job in plan.background:
            if self.now < (job.terms.not_before or 0) < due:
                due = job.terms.not_before or 0
        # What is due now waits for a release. If none comes, the next second repairs the plan.
        self._wake_at = max(due, self.now + 1)
        return cycle.decisions
