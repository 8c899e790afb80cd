"""The engine, through which all changes of the plan and all questions about it go."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Final

from ccs.engine import alter, commands, ending, extensions, job_exit, losses, nodes, running_changes
from ccs.engine import events as on
from ccs.engine.apply_plan import settle
from ccs.engine.cycle import Cycle
from ccs.engine.events import Answer, AttemptId, Decisions, Event
from ccs.engine.idle_gpus import on_gpus_idle
from ccs.engine.launch import launch_ready, script_id, script_orders
from ccs.engine.negotiation import Agreement, Negotiation, Verify
from ccs.engine.offers import Offers
from ccs.engine.preemption import urgent
from ccs.engine.preemption.idle_starts import next_candidate
from ccs.engine.preemption.notices import preempt
from ccs.engine.preemption.promotion import promote
from ccs.engine.recovery import restore
from ccs.engine.time_limits import start_order
from ccs.engine.timers import Timers, on_clock, watch_idleness
from ccs.engine.why import sooner
from ccs.engine.why.causes import Explanation, Wait, explain, placed_after
from ccs.model.attempt import Aborting, Stopping
from ccs.model.charge import Charge
from ccs.model.errors import CcsError, DoesNotFit, Refused
from ccs.model.finished_run import FinishedRun, run_of, total_of
from ccs.model.machine import Island, NodeState
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.schedule import Booking, Schedule
from ccs.model.slot import Offer
from ccs.model.states import State
from ccs.model.survivor import Survivor
from ccs.model.terms import Terms
from ccs.model.time import FOREVER, Instant
from ccs.planner.admission import admit
from ccs.planner.invariants import check
from ccs.planner.job_order import follow, order_of
from ccs.planner.plan import Plan
from ccs.planner.policies import (
    CountsUsage,
    Learns,
    Policy,
    SharesFairly,
    Surveys,
    TriesOrders,
)
from ccs.planner.replan import ReplanPass
from ccs.planner.transaction import Transaction

_WARM_STEPS: Final = 500
"""So many requests are still in the processor's cache when they have been placed."""
_TIMER_SLACK: Final = 2
_HANDLERS: Final[dict[type, Callable[[Cycle, Any], None]]] = {
    on.Cancel: commands.on_cancel,
    on.Confirm: commands.on_confirm,
    on.Hold: commands.on_hold,
    on.Release: commands.on_release,
    on.Signal: commands.on_signal,
    on.Requeue: commands.on_requeue,
    on.Expedite: urgent.on_expedite,
    on.Alter: alter.on_alter,
    on.Extend: running_changes.on_extend,
    on.Allowances: extensions.on_allowances,
    on.Resize: running_changes.on_resize,
    on.Finished: job_exit.on_finished,
    on.GpusIdle: on_gpus_idle,
    on.NodesDown: nodes.on_nodes_down,
    on.NodesUp: nodes.on_nodes_up,
    on.Drain: nodes.on_drain,
    on.Resume: nodes.on_resume,
    on.Checked: nodes.on_checked,
    on.AgentsBack: commands.on_agents_back,
    on.GpusOut: nodes.on_gpus_out,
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
        survivors: Iterable[Survivor] = (),
        must_pause: Callable[[bool], bool] | None = None,
    ) -> None:
        """To recover, pass what was stored, and let a new mapper adopt `whole_schedule()`.

        A long pass keeps asking `must_pause`, which it tells whether it has jobs to start.
        """
        self.plan = plan = Plan(island)
        self.next_id = next_id
        self._policy = policy
        self._tries_orders = policy if isinstance(policy, TriesOrders) else None
        self._counts_usage = policy if isinstance(policy, CountsUsage) else None
        self.shares = policy.shares if isinstance(policy, SharesFairly) else None
        """The use of accounts and users, if the policy orders by their shares."""
        if self.shares:
            self.shares.survey(island)
        self._learns = policy if isinstance(policy, Learns) else None
        follow(plan, policy)
        if isinstance(policy, Surveys):
            policy.survey(total_of(island.nodes))
        self._verify = verify
        self._must_pause = must_pause
        self._is_urgent = must_pause and partial(must_pause, False)
        self._pass: ReplanPass | None = None
        self._paused: Cycle | None = None
        self._timers = Timers()
        self._newcomers: set[int] = set()
        self._owes_promotion = False
        self._first_firm_start = FOREVER
        self._wake_at = FOREVER

        plan.set_nodes({n: state for n, state in (nodes or {}).items() if n in plan.space.nodes})
        plan.survivors = list(survivors)
        self._without_hardware = restore(plan, requests)
        # If the clock was set back, work that runs must not seem to lie in the future.
        self.now = max((r.slot.start for r in plan.running() if r.slot), default=-FOREVER)
        self._recovering = bool(plan.requests or plan.down or plan.gpus_out)
        for request in plan.requests.values():
            if request.terms.inside is None and not request.terms.background:
                self.charge(Charge.so_far(request))

    @property
    def wake_at(self) -> Instant | None:
        """When the next cycle is due even without events: a slot can begin where nothing ends."""
        return None if self._wake_at == FOREVER else self._wake_at

    @property
    def tail(self) -> int:
        """How many requests still await their turn."""
        return max(self._pass.cursor.left() if self._pass else 0, self.is_paused)

    @property
    def is_paused(self) -> bool:
        """Whether starts, promises or the slots of new requests may still depend on the tail."""
        return self._paused is not None

    @property
    def first_promise(self) -> Instant:
        """When the first promised or fixed slot begins."""
        return self._first_firm_start

    @property
    def counts_usage(self) -> bool:
        """Whether recovery should `charge` what finished requests have used."""
        return self._counts_usage is not None or self.shares is not None

    def charge(self, charge: Charge) -> None:
        if self.shares and charge.cpu_seconds:
            self.shares.charge(charge)
        elif self._counts_usage and charge.cpu_seconds:
            self._counts_usage.charge(charge.user, charge.cpu_seconds, charge.at)

    @property
    def learns(self) -> bool:
        """Whether recovery should call `learn` with the latest runs."""
        return self._learns is not None

    def learn(self, runs: Iterable[FinishedRun]) -> None:
        if self._learns:
            for run in runs:
                self._learns.learn(run)

    def cycle(self, events: Iterable[Event], now: Instant) -> Decisions:
        self.now = now = max(now, self.now)  # A clock can be set back, but a plan cannot.
        cycle, due = self._new_cycle(), self._timers.due(now)
        if self._recovering:
            due = self._recover(cycle)
        elif due and self._pass and any(not self.plan.requests[id].is_reservation for id in due):
            # An extension depends on whether anybody would mind, but can wait for a moment.
            ask = self._must_pause if now < self._timers.first + _TIMER_SLACK else None
            self._pass.go_on(ask and partial(ask, self._first_firm_start <= now))
            self._pass.advance(FOREVER)
            if self._pass.is_paused:
                due = [id for id in due if self.plan.requests[id].is_reservation]
        first_new_id = self.next_id
        for event in events:
            cycle.decisions.answers.append(self._handle(cycle, event))
        on_clock(cycle, due)
        if self._first_firm_start < now:
            cycle.needs_repair("the island could not start it on time")
        cycle.freed |= self._owes_promotion
        if cycle.freed:
            self.plan.bounds.clear()
            self._owes_promotion = promote(cycle)
        self._tell_policy(cycle)
        self._newcomers.update([request.id for request in cycle.unplaced])
        agreement = self._negotiate(cycle)
        # Nobody has heard of the ids of the last refused requests, so they can be used again.
        while self.next_id > first_new_id and self.next_id - 1 not in cycle.decisions.changed:
            self.next_id -= 1
        return self._settle(cycle, agreement)

    def extend_tail(self, steps: int = FOREVER) -> Decisions:
        """Go on with a paused cycle, or else bring up to `steps` more ordinary slots up to date."""
        assert self._pass is not None, "a cycle comes first"
        cycle = self._new_cycle()
        if self.is_paused:
            cycle.goes_on = True
            return self._settle(cycle, self._negotiate(cycle))
        self._pass.go_on(self._is_urgent)
        while steps > _WARM_STEPS and self.tail > _WARM_STEPS and not self._pass.is_paused:
            self._pass.advance(_WARM_STEPS)
            settle(cycle, Agreement(self._pass), self._newcomers)
            steps -= _WARM_STEPS
        self._pass.advance(steps)
        return self._settle(cycle, Agreement(self._pass))

    # Questions. They are answered as of the last cycle, which the mapper must have adopted.

    def offers(self, user: str, terms: Terms) -> list[Offer]:
        """Return the nearest offers, or raise the refusal if the island has nothing like them."""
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

    def rehearse(self, event: Event, within: Cycle | None = None) -> list[losses.Loss]:
        """Tell who would lose what by this event, between two cycles or `within` one.

        A whole cycle also changes the policy, the timers and any field of any request. So this asks
        a second engine, where a transaction would have to copy all of that and put it back too.
        """
        plan = self.plan
        requests = [commands.copy_of(request) for request in plan.requests.values()]
        trial = Engine(
            plan.island,
            deepcopy(self._policy),
            lambda schedule: self._verify(within.before(schedule) if within else schedule),
            requests=requests,
            next_id=self.next_id,
            nodes=plan.nodes,
            survivors=plan.survivors,
        )
        trial._recovering = False
        decisions = trial.cycle([event], self.now)
        if isinstance(answer := decisions.answers[0], CcsError):
            raise answer
        if isinstance(event, on.Expedite):
            urgent.check_start(trial.plan, event, self.now)
        trial.extend_tail()  # Requests that lose their slots may get new ones in the tail.
        return losses.of_trial(plan, trial.plan, event, decisions.notes)

    def why(self, id: int) -> Explanation:
        """Trying a change takes the ordinary slots out of the plan, so a tail may be left."""
        assert self._pass is not None, "a cycle comes first"
        assert not self.tail, "the tail must be planned first"
        plan, now, request = self.plan, self.now, self.plan.requests[id]
        behind = placed_after(plan, request, self._pass.cursor.given)
        with Transaction(plan) as trial:
            trial.free([request, *behind])
            wait = Wait(plan, request, now, frozenset(it.id for it in behind), self.shares)
            why, changes = explain(wait), sooner.hopeful_changes(wait)
        if changes and sooner.is_cheap_to_try(plan):
            rules = self._policy, self._tries_orders, self._verify, self._is_urgent
            with self._trying():
                changes = sooner.tried(wait, changes, lambda it: Negotiation(it, *rules).run(None))
        lines = [why.text, *(sooner.advice(wait, change) for change in changes)]
        return replace(why, text="\n".join(lines))

    def whole_schedule(self) -> Schedule:
        """All that a mapper has to adopt to take over."""
        bookings = [
            Booking.of(request, request.slot, request.state is State.RUNNING, request.placement)
            for request in self.plan.requests.values()
            if request.slot and request.is_firm and request not in self._without_hardware
        ]
        silent = frozenset(name for name, state in self.plan.nodes.items() if state.down)
        return Schedule([], bookings, self.plan.down, self.plan.gpus_out, silent)

    def standing_orders(self) -> Decisions:
        """All that the agents should be doing."""
        orders = Decisions()
        for request in self.plan.running():
            if request in self._without_hardware:
                continue
            orders.deploy_scripts += script_orders(self.plan, request)
            attempts = [script_id(request, node) for node in request.current.script_nodes]
            if request.has_processes:
                orders.starts.append(start_order(self.plan, request))
                attempts.append(AttemptId(request.id, request.attempt))
            if isinstance(request.current.phase, Stopping | Aborting):
                orders.stops += attempts
        return orders

    def check(self) -> None:
        """Raise AssertionError if the plan breaks a rule. This plans the tail first."""
        assert not self.is_paused, "the cycle must be over first"
        if self._pass and self.tail:
            self._pass.go_on(None)
            self._pass.advance(FOREVER)
            settle(Cycle(self.plan, self.now), Agreement(self._pass), ())
        check(self.plan, self.now)

    def _new_cycle(self) -> Cycle:
        cycle = Cycle(self.plan, self.now)
        if last := self._paused:
            cycle.unplaced, cycle.altered, cycle.owes_lift = (
                last.unplaced,
                last.altered,
                last.owes_lift,
            )
        return cycle

    def _negotiate(self, cycle: Cycle) -> Agreement:
        plan, ask = self.plan, self._must_pause

        def must_pause() -> bool:
            first = min(plan.firm_starts.first(), plan.ordinary_starts.first())
            return ask is not None and ask(first <= cycle.now)

        negotiation = Negotiation(cycle, self._policy, self._tries_orders, self._verify, must_pause)
        agreement = negotiation.run(self._pass)
        self._pass = replan = agreement.replan
        self._paused = cycle if replan.is_paused else None
        if replan.is_paused:
            owes_sweep = plan.has_priorities and replan.has_moved
            cycle.owes_lift = replan.lift and (
                owes_sweep or replan.cursor.awaits_any(plan.firm.values())
            )
        return agreement

    def _handle(self, cycle: Cycle, event: Event) -> Answer:
        try:
            if isinstance(event, on.Submit):
                id = self.next_id
                self.next_id += commands.on_submit(cycle, event, id)
                return id
            if isinstance(event, on.Expedite) and event.accepted is not None:
                found = self.rehearse(replace(event, accepted=None), cycle)
                urgent.check_losses(self.plan, event, found)
            _HANDLERS[type(event)](cycle, event)
        except CcsError as error:
            return error
        return getattr(event, "id", None)

    def _recover(self, cycle: Cycle) -> list[int]:
        """Return the ids that are due, except for extensions, which need a complete plan."""
        plan = self.plan
        cycle.tell_mapper_what_is_out()
        cycle.needs_repair("the island was down, or its config has changed")
        for request in reversed(self._without_hardware):
            if not request.is_reservation:
                cycle.decisions.forgets.append(AttemptId(request.id, request.attempt))
            reason = "its nodes are no longer in the config as they were"
            ending.end(cycle, request, State.FAILED, reason)
        alter.follow_classes(cycle)
        self._recovering, self._without_hardware = False, []
        self._timers.update(plan, plan.requests.values(), self.now)
        due = (plan.requests[id] for id in self._timers.due(self.now))
        return [r.id for r in due if r.is_reservation or r.state is not State.RUNNING]

    def _offers_for(
        self, user: str, terms: Terms, ask: Callable[[Offers, Terms], list[Offer]]
    ) -> list[Offer]:
        if self.plan.is_preemptible(terms):
            kind = "background" if terms.background else "preemptible"
            raise Refused(f"A {kind} job has no slot, so there are no offers for it.")
        terms = commands.next_occurrence(self.plan, terms)
        with self._probing(user) as probe:
            offers = ask(probe, terms)
        if not offers:
            admit(self.plan, self.next_id, user, terms, self.now)
        return offers

    @contextmanager
    def _probing(self, user: str) -> Iterator[Offers]:
        rules = self._policy, self._verify, self._is_urgent
        with self._trying():
            yield Offers(self.plan, *rules, user, self.next_id, self.now)

    @contextmanager
    def _trying(self) -> Iterator[None]:
        """Take back what the block does to the plan, and begin a new pass for ordinary slots."""
        plan, now = self.plan, self.now
        try:
            with Transaction(plan, replans=True):
                yield
        finally:
            plan.queries.searches.pop(self.next_id, None)
            if plan.user_turns is not None:
                plan.user_turns.update(now)
            order = self._pass.cursor.given if self._pass else order_of(plan, self._policy, now)
            self._pass = ReplanPass(plan, order, now)

    def _tell_policy(self, cycle: Cycle) -> None:
        has_news = (self.counts_usage and cycle.charges) or (self._learns and cycle.ended)
        if has_news and self._pass and self.plan.patience:
            self._pass.valid_until = -FOREVER
        while cycle.charges and self.counts_usage:
            self.charge(cycle.charges.pop())
        if self._learns:
            self.learn(filter(None, map(run_of, cycle.ended)))
            cycle.ended.clear()

    def _settle(self, cycle: Cycle, agreement: Agreement) -> Decisions:
        plan = self.plan
        settle(cycle, agreement, self._newcomers if plan.ordinary else ())
        has_borrowed = any(job.current.borrowed for job in agreement.idle_starts)
        waiting = len(plan.waiting)
        next_look = preempt(cycle) if plan.running_preemptible else FOREVER
        if plan.unlaunched:
            launch_ready(cycle)
        if has_borrowed or len(plan.waiting) > waiting:
            # Borrowers have left their slots within the quotas, and victims need new ones.
            self._pass = ReplanPass(plan, order_of(plan, self._policy, self.now), self.now)
            next_look = self.now
        watch_idleness(cycle)
        cycle.order_updates()
        self._tell_policy(cycle)
        self._timers.update(plan, cycle.decisions.changed.values(), self.now)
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
            self._timers.first,
            self.now if self._owes_promotion else next_look,
            next_candidate(plan, self.now),
        )
        for survivor in plan.survivors:  # A preemptible job that awaits a survivor has no slot.
            if self.now < survivor.until < due:
                due = survivor.until
        # What is due now waits for a release. If none comes, the next second repairs the plan.
        self._wake_at = max(due, self.now + 1)
        return cycle.decisions
