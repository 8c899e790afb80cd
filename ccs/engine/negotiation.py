"""The paper's loop: plan, let the mapper verify, accept its alternatives, and plan again.

The loop narrows so that it ends. At first anything may change from round to round. Then only what
the last round proposed may, and not to an earlier time. At last whatever still conflicts is left
out for this cycle: verified slots stand, and a new fixed request is refused.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ccs.engine.cycle import Cycle
from ccs.engine.plan_changes import Admission, Declined, Rebooking, Restart, Round, forced_by
from ccs.engine.preemption.idle_starts import IdleStarts, idle_starts
from ccs.engine.preemption.needs import coming_needs, needs
from ccs.engine.preemption.sparing import spare_preemptible
from ccs.engine.proposal import propose, starting
from ccs.model.notation import listing
from ccs.model.request import Request
from ccs.model.schedule import Booking, Conflict, Schedule, Verdict
from ccs.model.states import RUNNING
from ccs.model.time import FOREVER, Instant
from ccs.planner.job_order import best_order, order_of
from ccs.planner.plan import Plan
from ccs.planner.policies import Policy, TriesOrders
from ccs.planner.promise_quota import grant_promises
from ccs.planner.promises import Repair, is_intact, promises_giving_way
from ccs.planner.replan import ReplanPass
from ccs.planner.slot_search import query_of
from ccs.planner.transaction import Transaction

Verify: TypeAlias = Callable[[Schedule], Verdict]

_FREE_ROUNDS = 3
_MOST_ROUNDS = 8
_MOST_SWEEPS = 4


@dataclass(slots=True)
class Agreement:
    """A plan that the mapper has verified. The plan itself holds its slots."""

    replan: ReplanPass
    starts: list[Request] = field(default_factory=list)
    idle_starts: IdleStarts = field(default_factory=dict)
    schedule: Schedule = field(default_factory=Schedule)
    verdict: Verdict = field(default_factory=Verdict)
    renewed: set[int] = field(default_factory=set)
    displaced: dict[int, str] = field(default_factory=dict)
    """By the id of a promised request: why its slot may have had to move back."""
    gave_way: Container[int] = ()
    """The displaced requests that wait for an extension of their owner's other work."""


class Negotiation:
    def __init__(
        self,
        cycle: Cycle,
        policy: Policy,
        tries_orders: TriesOrders | None,
        verify: Verify,
        must_pause: Callable[[], bool] | None,
    ) -> None:
        self._must_pause = must_pause
        self._cycle = cycle
        self._plan = cycle.plan
        self._policy = policy
        self._tries_orders = tries_orders
        self._verify = verify
        self._round = 0
        self._may_spare, self._has_spared = True, False
        """Whether slots may change nodes to spare preemptible jobs, and whether any has."""
        self._only: dict[int, Instant] | None = None
        self._displaced: dict[int, str] = {}
        self._renewed: set[int] = set()
        self._may_give_way: set[int] = set()
        self._gave_way: dict[int, str] = {}

    def run(self, last_pass: ReplanPass | None) -> Agreement:
        """Negotiate until no conflict is left. `last_pass` is resumed if it is still valid."""
        while True:
            try:
                with Transaction(self._plan, replans=True) as round:
                    agreement = self._propose(last_pass)
                    if not agreement.verdict.conflicts:
                        round.commit()
                        return agreement
                    if not self._has_spared:  # Otherwise the planner's own choice may yet do.
                        self._accept(agreement.verdict.conflicts, agreement.schedule)
                    self._may_spare = self._has_spared = False
            except Declined as declined:
                self._decline(declined.request, declined.message)
            last_pass = None

    def _propose(self, last_pass: ReplanPass | None) -> Agreement:
        """Plan, and hear the mapper's verdict."""
        plan, now = self._plan, self._cycle.now
        replan = self._replan(last_pass)
        if self._spare({now} | coming_needs(plan, now)) and not replan.is_paused:
            known = len(plan.ordinary_starts.at(now))
            replan.reach_starts()  # What a slot has left may be of use to another.
            if len(plan.ordinary_starts.at(now)) > known:
                self._spare({now})
        if self._has_spared:
            replan.valid_until = -FOREVER
        starts = starting(plan, now)
        rebooks = bool(self._cycle.rebookings)
        leaving = self._leaving() if starts or rebooks else []
        idle = {} if leaving else self._idle_starts(replan)
        if rebooks and plan.running_preemptible:
            # A reservation that gets other nodes lends none until their preempted jobs have left.
            idle = {job: it for job, it in idle.items() if it[1] not in self._cycle.rebookings}
        schedule = self._schedule(starts, idle)
        # The mapper takes hardware from preemptible jobs last, unless it is told that they leave.
        asked = replace(schedule, released=schedule.released + leaving) if leaving else schedule
        verdict = self._verify(asked) if schedule else Verdict()
        displaced = self._displaced | self._gave_way
        return Agreement(
            replan,
            starts,
            idle,
            schedule,
            verdict,
            self._renewed,
            displaced,
            self._gave_way,
        )

    def _spare(self, instants: set[Instant]) -> bool:
        if not (self._may_spare and self._plan.running_preemptible):
            return False
        has_spared = spare_preemptible(self._plan, self._cycle.now, instants)
        self._has_spared |= has_spared
        return has_spared

    def _leaving(self) -> list[int]:
        """List the preemptible jobs that must make way for what starts now."""
        now = self._cycle.now
        return [job.id for job, need in needs(self._plan, now).items() if need.at <= now]

    def _idle_starts(self, replan: ReplanPass) -> IdleStarts:
        plan, now = self._plan, self._cycle.now
        if replan.is_paused or not (found := idle_starts(plan, now)):
            return {}
        if not replan.cursor.left():
            return found
        replan.advance(FOREVER)  # A slot in the tail could preempt the job again at once.
        return {} if replan.is_paused else idle_starts(plan, now)

    def _replan(self, last_pass: ReplanPass | None) -> ReplanPass:
        """Plan as far as starts and promises depend on it, unless the pass pauses before."""
        cycle, plan = self._cycle, self._plan
        replan = last_pass if last_pass and cycle.goes_on else self._begin_pass(last_pass)
        touched = list(plan.touched.values())
        # A request that has lost its promised slot or may be refused must hear of it in this cycle.
        told = (it for it in (*touched, *self._applicants()) if it.id not in plan.firm)
        may_pause = not (self._round or any(it.promise or it.terms.deadline for it in told))
        # A request that goes first may be held up by a promise that moves only after its turn.
        for sweeps_left in range(_MOST_SWEEPS if plan.has_priorities else 1, 0, -1):
            replan.go_on(self._must_pause if may_pause else None)
            replan.reach_all(list(plan.firm.values()) if replan.lift else ())
            if replan.is_paused or not (replan.lift and replan.has_moved and sweeps_left > 1):
                break
            touched = list(plan.touched.values())
            replan = ReplanPass(plan, replan.cursor.given, cycle.now, lift=True, only=self._only)
        replan.reach_all([*cycle.unplaced, *touched])
        replan.reach_starts()
        grant_promises(replan, self._only)
        for admission in cycle.admissions:
            admission.check(plan)
        return replan

    def _begin_pass(self, last_pass: ReplanPass | None) -> ReplanPass:
        cycle, plan, now = self._cycle, self._plan, self._cycle.now
        needs_repair = bool(cycle.repair_cause or self._displaced)
        lift = cycle.freed or cycle.owes_lift or needs_repair
        order = order_of(plan, self._policy, now, lift=lift)
        undisturbed = not (lift or cycle.admissions or cycle.rebookings or self._tries_orders)
        coming = coming_needs(plan, now)
        if last_pass and undisturbed and not coming and last_pass.resume(order, now):
            return last_pass
        plan.release_ordinary()
        for id in plan.bounds:  # A slot that was to be promised is ordinary if the mapper objects.
            if id in plan.firm and plan.firm[id].promise is None:
                plan.release(plan.firm[id])
        self._renewed, self._may_give_way, self._gave_way = set(), set(), {}
        if needs_repair:
            self._book_applications(Repair(plan, now, self._only, self._in_doubt()))
        elif cycle.admissions or cycle.rebookings:
            self._book_applications(None)
        if coming:  # A promised slot has the most choice of nodes before the others are placed.
            self._spare(coming)
        if self._tries_orders and self._only is None:
            order = best_order(plan, self._tries_orders, now, lift)
        return ReplanPass(plan, order, now, lift=lift, only=self._only)

    def _in_doubt(self) -> list[Request]:
        """List the promised requests that a repair must look at. Forced work may displace any."""
        plan, now = self._plan, self._cycle.now
        promised = [request for request in plan.waiting if request.promise is not None]
        if any(it.force for it in self._cycle.admissions):
            return promised
        return [it for it in promised if it.id in self._displaced or not is_intact(plan, it, now)]

    def _book_applications(self, repair: Repair | None) -> None:
        """Book by rank: forced windows, promises that still fit, lost nodes, and then the rest."""
        admissions, rebookings = self._cycle.admissions, self._rebookings()
        push = self._round < _MOST_ROUNDS
        round = Round(self._plan, self._cycle.now, push, self._only, self._renewed)
        forced = [it for it in admissions if it.force]
        urgent: list[Admission | Rebooking] = [
            *(it for it in rebookings if it.like or it.drop),
            *(it for it in admissions if isinstance(it, Restart)),
        ]
        for admission in forced:
            admission.book(round)
        if repair:
            repair.keep_what_fits(self._displaced)
        for application in urgent:
            application.book(round)
        if repair:
            repair.place_the_rest()
        others: list[Admission | Rebooking] = [*rebookings, *admissions]
        ahead_of_own: dict[str, list[Admission | Rebooking]] = {}
        for application in others:
            if application.ahead_of_own:
                ahead_of_own.setdefault(application.requests[0].user, []).append(application)
            elif application not in forced and application not in urgent:
                application.book(round)
        # What gives way is placed last, or it could take what another user's extension counts on.
        for own in [self._book_ahead_of_own(round, *each) for each in ahead_of_own.items()]:
            own.place_the_rest()

    def _book_ahead_of_own(
        self, round: Round, user: str, extensions: list[Admission | Rebooking]
    ) -> Repair:
        """Book one user's extensions, and keep what still fits of that user's unasked promises."""
        extended = [request for extension in extensions for request in extension.requests]
        own = promises_giving_way(self._plan, user, set(extended))
        repair = Repair(self._plan, round.now, self._only, own)
        for extension in extensions:
            extension.book(round)
        repair.keep_what_fits(self._displaced, in_order=True)
        ids = listing([request.label for request in extended])
        cause = f"it waits for your own work, which was extended ({ids})"
        self._may_give_way.update(request.id for request in own)
        self._gave_way |= {it.id: cause for it in own if it.id not in self._plan.firm}
        return repair

    def _rebookings(self) -> list[Rebooking]:
        return [it for it in self._cycle.rebookings.values() if not it.is_obsolete]

    def _applicants(self) -> list[Request]:
        return [request for admission in self._cycle.admissions for request in admission.waiting]

    def _decline(self, request: Request, message: str) -> None:
        cycle = self._cycle
        # Some alternatives were accepted only because this request was in the way.
        ids = {it.id for it in self._plan.named(request.array_id or request.id)}
        bounds = self._plan.bounds
        self._plan.bounds = {id: it for id, it in bounds.items() if ids.isdisjoint(it.blockers)}
        if request.state is RUNNING:
            rebooking = cycle.rebookings[request.id]
            if rebooking.duration and not rebooking.ahead_of_own:
                rebooking.ahead_of_own = True  # Slack was tried first, as it breaks no promise.
            else:
                cycle.rebookings.pop(request.id).decline(message)
        else:
            admission = next(it for it in reversed(cycle.admissions) if request in it.requests)
            cycle.admissions.remove(admission)
            admission.decline(message)

    def _schedule(self, starts: list[Request], idle: IdleStarts) -> Schedule:
        """List for the mapper what starts now, and what is newly promised or has moved."""
        cycle, plan, mapping = self._cycle, self._plan, self._cycle.decisions.mapping
        running, void = dict(cycle.imposed), set(self._displaced)
        rebookings = self._rebookings() if cycle.rebookings else ()
        for it in rebookings:
            running[it.request.id] = it.booking(plan.booked[it.request.id].slot)
        if cycle.admissions:
            void.update(request.id for request in self._applicants())
        schedule = Schedule(
            mapping.released.copy(), [*running.values()], mapping.down, mapping.gpus_out
        )
        only_up = not (void or cycle.repair_cause or rebookings)
        propose(schedule, plan, starts, void, only_up)
        for job, (slot, host) in idle.items():
            booking = Booking.of(job, slot, True)
            schedule.bookings.append(booking._replace(inside=host, preemptible=True))
        return schedule

    def _accept(self, conflicts: list[Conflict], schedule: Schedule) -> None:
        """Turn the mapper's conflicts into constraints for the next round.

        The obvious way is to plan again with each alternative as a lower bound, until none is
        left. That fails in three ways, and each has its remedy here:

        - A promised request would stay in the very slot that the mapper has rejected, since a
          replan only moves such slots up. So it is marked as displaced, and the repair moves it.
        - Forced work would be the one to move. So the promises in its way are displaced.
        - Each round can open gaps into which other requests move, with new conflicts, for ever.
          So after a few rounds only the proposed requests may change, and only to later times. In
          the end, those that still conflict are left out of this cycle.
        """
        plan, only = self._plan, self._only
        self._decline_conflicting_rebooking(conflicts)
        proposed = {b.id: b.slot for b in schedule.bookings if not b.placement}
        starts = {id: slot.start for id, slot in proposed.items()}
        applicants = self._applicants()
        forced = [r for it in self._cycle.admissions if it.force for r in it.requests]
        self._round += 1
        assert self._round < 100 * _MOST_ROUNDS, f"the negotiation does not end: {conflicts}"
        for conflict in conflicts:
            id, request = conflict.id, plan.requests[conflict.id]
            losers = [
                other
                for other in conflict.blockers
                if other in plan.firm and other not in self._displaced
            ]
            if request in forced and losers:
                self._displaced |= dict.fromkeys(losers, forced_by(request))
                continue
            plan.bounds[id] = conflict
            starts[id] = conflict.alternative
            old, new = request.slot if request.promise is not None else None, proposed.get(id)
            if new and new.start == self._cycle.now and not conflict.displaced:
                _bound_same_shape(plan, request, conflict)
            stayed = old and new and new.end == old.end and new.start >= old.start
            stayed = (
                stayed and old and new and new.shares == old.shares and request not in applicants
            )
            if conflict.displaced or stayed or (old and only is not None and id not in only):
                self._displaced[id] = conflict.reason
            if self._round >= _MOST_ROUNDS:
                del starts[id]
        if self._round >= _MOST_ROUNDS and only is not None:
            self._only = {id: start for id, start in starts.items() if id in only}
        elif self._round >= _FREE_ROUNDS:
            self._only = starts

    def _decline_conflicting_rebooking(self, conflicts: list[Conflict]) -> None:
        """Running work may not take a node from a promise, unless the promise gives way to it."""
        rebookings = {it.request.id: it for it in self._rebookings() if it.more or it.duration}
        for conflict in conflicts:
            involved = [conflict.id]
            if conflict.displaced and conflict.id not in self._may_give_way:
                involved += conflict.blockers
                if not self._cycle.repair_cause:
                    involved += rebookings
            if rebooking := next((rebookings[id] for id in involved if id in rebookings), None):
                raise Declined(rebooking.request, rebooking.refusal())


def _bound_same_shape(plan: Plan, request: Request, conflict: Conflict) -> None:
    """Bound all requests of the same shape, or each would meet this conflict in its own round."""
    query, terms = query_of(plan, request), request.terms
    for other in plan.waiting:
        is_open = other.promise is None and other.id not in plan.bounds
        if is_open and other.terms.inside == terms.inside and query_of(plan, other) is query:
            plan.bounds[other.id] = conflict._replace(id=other.id)
