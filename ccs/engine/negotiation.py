"""The paper's loop: plan, let the mapper verify, accept its alternatives, and plan again.

The loop narrows so that it ends. At first anything may change from round to round. Then only what
the last round proposed may, and not to an earlier time. At last whatever still conflicts is left
out for this cycle: verified slots stand, and a new fixed request is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from ccs.engine.cycle import Cycle
from ccs.model.errors import DoesNotFit
from ccs.model.request import Request
from ccs.model.schedule import Booking, Conflict, Schedule, Verdict
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant, stamp
from ccs.planner.plan import Plan
from ccs.planner.policies import Policy
from ccs.planner.promises import (
    book_fixed,
    can_be_promised,
    dependants_start,
    grant_promises,
    repair,
)
from ccs.planner.replan import Pass, parents_first
from ccs.planner.why import why_not_at

Verify: TypeAlias = Callable[[Schedule], Verdict]

_FREE_ROUNDS = 3
_MOST_ROUNDS = 8


@dataclass(slots=True)
class Agreement:
    """A plan that the mapper has verified. The plan itself holds its slots."""

    replan: Pass
    starts: list[Request] = field(default_factory=list)
    schedule: Schedule = field(default_factory=Schedule)
    verdict: Verdict = field(default_factory=Verdict)
    renewed: set[int] = field(default_factory=set)
    """Their owners have given up the old promise, by an alter."""
    displaced: dict[int, str] = field(default_factory=dict)


class _Declined(Exception):
    def __init__(self, request: Request, message: str) -> None:
        self.request = request
        self.message = message


class Negotiation:
    def __init__(self, cycle: Cycle, policy: Policy, verify: Verify) -> None:
        self._cycle = cycle
        self._plan = cycle.plan
        self._policy = policy
        self._verify = verify
        self._round = 0
        self._only: dict[int, Instant] | None = None
        self._displaced: dict[int, str] = {}
        self._renewed: set[int] = set()

    def run(self, last_pass: Pass | None) -> Agreement:
        """`last_pass` is taken up again if it is still true."""
        while True:
            try:
                replan = self._replan(last_pass)
            except _Declined as declined:
                self._plan.undo()
                self._decline(declined.request, declined.message)
            else:
                starts = _due(self._plan, self._cycle.now)
                schedule = self._schedule(starts)
                verdict = self._verify(schedule) if schedule else Verdict()
                if not verdict.conflicts:
                    return Agreement(
                        replan, starts, schedule, verdict, self._renewed, self._displaced
                    )
                self._accept(verdict.conflicts, schedule)
                self._plan.undo()
            last_pass = None

    def _replan(self, last_pass: Pass | None) -> Pass:
        cycle, plan, now = self._cycle, self._plan, self._cycle.now
        order = parents_first(self._policy.order(list(plan.waiting), now), plan)
        damaged = bool(cycle.damage or self._displaced)
        undisturbed = not (damaged or cycle.freed or cycle.applications)
        if last_pass and undisturbed and last_pass.resume(order, now):
            replan = last_pass
        else:
            plan.release_ordinary()
            if damaged:
                repair(plan, now, self._displaced, self._only)
            self._admit_applicants()
            replan = Pass(plan, order, now, lift=cycle.freed or damaged, only=self._only)
            if cycle.freed or damaged:
                for request in list(plan.firm.values()):
                    replan.reach(request)
        for request in (*cycle.unplaced, *plan.touched.values()):
            if request.id in plan.requests and request.state in (State.PLANNED, State.BLOCKED):
                replan.reach(request)
        replan.reach_starts()
        grant_promises(replan, self._only)
        return replan

    def _admit_applicants(self) -> None:
        plan, now = self._plan, self._cycle.now
        self._renewed = set()
        for request in self._applicants():
            old = plan.release(request)
            deadline = dependants_start(plan, request)
            allowed = self._only is None or request.id in self._only
            if request.terms.at is not None:
                self._renewed.add(request.id)
                self._book_fixed(request, max(request.terms.at, now), allowed)
            elif old and allowed and can_be_promised(plan, request):
                slot = plan.earliest_slot(request, old.start, old.start)
                if slot:
                    plan.book(request, slot, firm=True)
            end = plan.booked[request.id].slot.end if request.id in plan.booked else FOREVER
            if end > deadline:
                raise _Declined(
                    request,
                    f"What waits for {request.id} is to start at {stamp(deadline)}, and has a "
                    "promise. Hold that first, or ask for less.",
                )
            if end == FOREVER:  # It no longer fits its slot, so it is admitted anew.
                self._renewed.add(request.id)

    def _applicants(self) -> list[Request]:
        requests = (r for application in self._cycle.applications for r in application.requests)
        return [r for r in dict.fromkeys(requests) if r.state in (State.PLANNED, State.BLOCKED)]

    def _book_fixed(self, request: Request, start: Instant, allowed: bool) -> None:
        plan, now = self._plan, self._cycle.now
        if allowed and book_fixed(plan, request, start, now, push=False):
            return
        message = why_not_at(plan, request, start)
        if not (self._round < _MOST_ROUNDS and book_fixed(plan, request, start, now, push=True)):
            raise _Declined(request, message)

    def _decline(self, request: Request, message: str) -> None:
        cycle, decisions = self._cycle, self._cycle.decisions
        application = next(a for a in reversed(cycle.applications) if request in a.requests)
        cycle.applications.remove(application)
        application.undo()
        decisions.answers[application.event_index] = DoesNotFit(message)
        untrue = set(application.notes)
        decisions.notes = [note for note in decisions.notes if note not in untrue]

    def _schedule(self, starts: list[Request]) -> Schedule:
        """What starts now, and what is newly promised or has moved."""
        cycle, plan = self._cycle, self._plan
        down = frozenset(plan.down) if cycle.decisions.nodes or cycle.recovering else None
        schedule = Schedule(
            list(cycle.decisions.mapping.released), list(cycle.facts.values()), down
        )
        void = {*self._displaced, *(request.id for request in self._applicants())}
        # Slots that only move up keep their old nodes until they have new ones. Others cannot.
        only_up = not (void or cycle.damage)
        starting = {request.id: request for request in starts}
        for id, request in (plan.touched | starting).items():
            slot = plan.booked[id].slot if id in plan.firm or id in starting else None
            old = request.slot if request.promise is not None else None
            changed = slot != old or id in void
            if old and changed and not only_up:
                schedule.released.append(id)
            if slot and (changed or id in starting):
                schedule.bookings.append(Booking.of(request, slot, id in starting))
        return schedule

    def _accept(self, conflicts: list[Conflict], schedule: Schedule) -> None:
        plan, only = self._plan, self._only
        proposed = {b.id: b.slot for b in schedule.bookings if not b.placement}
        starts = {id: slot.start for id, slot in proposed.items()}
        applicants = self._applicants()
        self._round += 1
        for conflict in conflicts:
            id, request = conflict.id, plan.requests[conflict.id]
            plan.bounds[id] = conflict
            starts[id] = conflict.alternative
            old, new = request.slot if request.promise is not None else None, proposed.get(id)
            stayed = old and new and new.end == old.end and request not in applicants
            if conflict.displaced or stayed or (old and only is not None and id not in only):
                self._displaced[id] = conflict.reason
            if self._round >= _MOST_ROUNDS:
                del starts[id]
        if self._round >= _MOST_ROUNDS and only is not None:
            self._only = {id: start for id, start in starts.items() if id in only}
        elif self._round >= _FREE_ROUNDS:
            self._only = starts


def _due(plan: Plan, now: Instant) -> list[Request]:
    """The requests that start now. One waits if work that ends just now is not yet gone."""
    booked = plan.booked
    due = [r for r in (plan.firm | plan.ordinary).values() if booked[r.id].slot.start == now]
    lingering = plan.ends.irange(maximum=(now + 1, 0))
    in_use = {profile for _, id in lingering for profile, _ in booked[id].claims}
    starts: dict[int, Request] = {}
    for request in sorted(due, key=lambda request: request.id):
        inside = request.terms.inside
        if inside and inside not in starts and plan.requests[inside].state is not State.RUNNING:
            continue
        contested = any(profile in in_use for profile, _ in booked[request.id].claims)
        if not contested and not any(plan.awaited(request)):
            starts[request.id] = request
    return list(starts.values())
