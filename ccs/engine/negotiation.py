"""The paper's loop: plan, let the mapper verify, accept its alternatives, and plan again.

The loop narrows so that it ends. At first anything may change from round to round. Then only what
the last round proposed may, and not to an earlier time. At last whatever still conflicts is left
out for this cycle: verified slots stand, and a new fixed request is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from ccs.engine.applications import Admission, Declined, Rebooking, Restart, Round
from ccs.engine.cycle import Cycle
from ccs.engine.proposal import propose, starting
from ccs.model.request import Request
from ccs.model.schedule import Booking, Conflict, Schedule, Verdict
from ccs.model.slot import Slot
from ccs.model.states import RUNNING
from ccs.model.time import Instant
from ccs.planner.background import idle_slots
from ccs.planner.grants import grant_promises
from ccs.planner.order import best_order, order_of
from ccs.planner.plan import Plan
from ccs.planner.policies import Policy, TriesOrders
from ccs.planner.promises import Repair
from ccs.planner.replan import Pass

Verify: TypeAlias = Callable[[Schedule], Verdict]
_Borrowers: TypeAlias = dict[Request, tuple[Slot, int | None]]
"""Background jobs that start, each with its slot and its lender."""

_FREE_ROUNDS = 3
_MOST_ROUNDS = 8
_MOST_SWEEPS = 4


@dataclass(slots=True)
class Agreement:
    """A plan that the mapper has verified. The plan itself holds its slots."""

    replan: Pass
    starts: list[Request] = field(default_factory=list)
    borrowers: _Borrowers = field(default_factory=dict)
    schedule: Schedule = field(default_factory=Schedule)
    verdict: Verdict = field(default_factory=Verdict)
    renewed: set[int] = field(default_factory=set)
    displaced: dict[int, str] = field(default_factory=dict)


class Negotiation:
    def __init__(
        self, cycle: Cycle, policy: Policy, tries_orders: TriesOrders | None, verify: Verify
    ) -> None:
        self._cycle = cycle
        self._plan = cycle.plan
        self._policy = policy
        self._tries_orders = tries_orders
        self._verify = verify
        self._round = 0
        self._only: dict[int, Instant] | None = None
        self._displaced: dict[int, str] = {}
        self._renewed: set[int] = set()

    def run(self, last_pass: Pass | None) -> Agreement:
        """`last_pass` is taken up again if it is still true."""
        plan, now = self._plan, self._cycle.now
        while True:
            try:
                replan, starts = self._replan(last_pass), starting(plan, now)
                borrowers = idle_slots(plan, now) if plan.background else {}
                schedule = self._schedule(starts, borrowers)
                verdict = self._verify(schedule) if schedule else Verdict()
                if not verdict.conflicts:
                    return Agreement(
                        replan, starts, borrowers, schedule, verdict, self._renewed, self._displaced
                    )
                self._accept(verdict.conflicts, schedule)
                plan.undo()
            except Declined as declined:
                plan.undo()
                self._decline(declined.request, declined.message)
            last_pass = None

    def _replan(self, last_pass: Pass | None) -> Pass:
        cycle, plan, now = self._cycle, self._plan, self._cycle.now
        damaged = bool(cycle.damage or self._displaced)
        lift = cycle.freed or damaged
        order = order_of(plan, self._policy, now)
        undisturbed = not (lift or cycle.admissions or cycle.rebookings or self._tries_orders)
        if last_pass and undisturbed and last_pass.resume(order, now):
            replan, touched = last_pass, list(plan.touched.values())
        else:
            plan.release_ordinary()
            self._renewed = set()
            if damaged or cycle.admissions or cycle.rebookings:
                self._book_applications(Repair(plan, now, self._only) if damaged else None)
            if self._tries_orders and self._only is None:
                order = best_order(plan, self._tries_orders, now, lift)
            # One that goes first may be held up by a promise that moves only after its turn.
            for _ in range(_MOST_SWEEPS if plan.has_priorities else 1):
                replan = Pass(plan, order, now, lift=lift, only=self._only)
                touched = list(plan.touched.values())
                if lift:
                    replan.reach_all(list(plan.firm.values()))
                if not replan.has_moved:
                    break
        replan.reach_all([*cycle.unplaced, *touched])
        replan.reach_starts()
        grant_promises(replan, self._only)
        for admission in cycle.admissions:
            admission.check(plan)
        return replan

    def _book_applications(self, repair: Repair | None) -> None:
        """In the order of their rights: force, promises kept, losses made good, and what is new."""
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
        for application in others:
            if application not in forced and application not in urgent:
                application.book(round)

    def _rebookings(self) -> list[Rebooking]:
        return [it for it in self._cycle.rebookings.values() if not it.is_moot]

    def _applicants(self) -> list[Request]:
        return [request for admission in self._cycle.admissions for request in admission.waiting]

    def _decline(self, request: Request, message: str) -> None:
        cycle = self._cycle
        # Some alternatives were accepted only because it was in the way.
        ids = {it.id for it in self._plan.named(request.array_id or request.id)}
        bounds = self._plan.bounds
        self._plan.bounds = {id: it for id, it in bounds.items() if ids.isdisjoint(it.blockers)}
        if request.state is RUNNING:
            cycle.rebookings.pop(request.id).decline(message)
        else:
            admission = next(it for it in reversed(cycle.admissions) if request in it.requests)
            cycle.admissions.remove(admission)
            admission.decline(message)

    def _schedule(self, starts: list[Request], borrowers: _Borrowers) -> Schedule:
        """What starts now, and what is newly promised or has moved."""
        cycle, plan, mapping = self._cycle, self._plan, self._cycle.decisions.mapping
        running, void = dict(cycle.facts), set(self._displaced)
        rebookings = self._rebookings() if cycle.rebookings else ()
        for it in rebookings:
            running[it.request.id] = it.booking(plan.booked[it.request.id].slot)
        if cycle.admissions:
            void.update(request.id for request in self._applicants())
        schedule = Schedule(mapping.released.copy(), list(running.values()), mapping.down)
        only_up = not (void or cycle.damage or rebookings)
        propose(schedule, plan, starts, void, only_up)
        for job, (slot, host) in borrowers.items():
            schedule.bookings.append(Booking.of(job, slot, True)._replace(inside=host))
        return schedule

    def _accept(self, conflicts: list[Conflict], schedule: Schedule) -> None:
        plan, only = self._plan, self._only
        self._blame_a_rebooking(conflicts)
        proposed = {b.id: b.slot for b in schedule.bookings if not b.placement}
        starts = {id: slot.start for id, slot in proposed.items()}
        applicants = self._applicants()
        forced = [r for it in self._cycle.admissions if it.force for r in it.requests]
        self._round += 1
        for conflict in conflicts:
            id, request = conflict.id, plan.requests[conflict.id]
            losers = [
                other
                for other in conflict.blockers
                if other in plan.firm and other not in self._displaced
            ]
            if request in forced and losers:
                self._displaced |= dict.fromkeys(losers, f"maintenance {id} was forced")
                continue
            plan.bounds[id] = conflict
            starts[id] = conflict.alternative
            old, new = request.slot if request.promise is not None else None, proposed.get(id)
            if new and new.start == self._cycle.now and not conflict.displaced:
                _bound_its_like(plan, request, conflict)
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

    def _blame_a_rebooking(self, conflicts: list[Conflict]) -> None:
        """Running work may not take a node from a promise."""
        rebookings = {it.request.id: it for it in self._rebookings() if it.more or it.duration}
        for conflict in conflicts:
            suspects = [conflict.id]
            if conflict.displaced:
                suspects += (
                    conflict.blockers if self._cycle.damage else (*conflict.blockers, *rebookings)
                )
            if culprit := next((rebookings[id] for id in suspects if id in rebookings), None):
                raise Declined(culprit.request, culprit.refusal())


def _bound_its_like(plan: Plan, request: Request, conflict: Conflict) -> None:
    """They would meet the same conflict, one round after another."""
    want = plan.wants.get(request.id)
    for id in plan.wants.of_all_with(want):
        if id not in plan.bounds and plan.requests[id].promise is None:
            plan.bounds[id] = conflict._replace(id=id)
