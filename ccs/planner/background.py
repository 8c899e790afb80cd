"""Cycle stealing. Background jobs book nothing, so the plan is the same with or without them.

They are laid over the finished plan for a moment, to see until when each fits and which more would.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from ccs.model.request import Request
from ccs.model.slot import Place, Slot
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.planner.pool import Claim
from ccs.planner.promises import is_open
from ccs.planner.search import not_before, time_left, want_in, want_of
from ccs.planner.want import Want


class _Overlay:
    def __init__(self, plan: Plan, now: Instant) -> None:
        self._plan = plan
        self._now = now
        self.borrowed: list[tuple[list[Claim], Instant]] = []

    def borrow(self, claims: list[Claim], until: Instant) -> None:
        self.borrowed.append((claims, until))
        for profile, amount in claims:
            profile.add(self._now, until, -amount)

    def lay_squatters(self, needed: Mapping[int, Instant]) -> dict[int, Instant]:
        """The oldest first, so that the youngest has to go. Returns until when each may stay."""
        plan, now = self._plan, self._now
        stays = {}

        def seniority(job: Request) -> tuple[bool, Instant, int]:
            return bool(job.stopping or job.id in needed), job.started or 0, job.id

        for job in sorted(plan.squatters.values(), key=seniority):
            assert job.slot is not None
            host = plan.requests.get(job.progress.host or 0)
            if not plan.could_hold(job, job.slot):
                stays[job.id] = now
                continue
            claims = plan.claims(job, job.slot)
            until = stays[job.id] = min(
                needed.get(job.id, FOREVER),
                plan.window(host)[1] if host else FOREVER,
                *(profile.first_short(amount, now) for profile, amount in claims),
            )
            if min(until, job.slot.end) > now:
                self.borrow(claims, min(until, job.slot.end))
        return stays


@contextmanager
def _overlay(plan: Plan, now: Instant) -> Iterator[_Overlay]:
    overlay = _Overlay(plan, now)
    try:
        yield overlay
    finally:
        for claims, until in overlay.borrowed:
            for profile, amount in claims:
                profile.add(now, until, amount)


def needed_at(plan: Plan, now: Instant, begun: Iterable[Request]) -> dict[int, Instant]:
    """For each running background job, when the plan next needs what it has borrowed.

    `begun` has just been given hardware, which may be borrowed although the counts would do.
    """
    wanted: dict[str, list[tuple[Request, Place]]] = {}
    for owner in (*begun, *plan.firm.values()):
        for place in () if owner.terms.background else owner.placement:
            for node in place.nodes:
                wanted.setdefault(node, []).append((owner, place))
    needed: dict[int, Instant] = {}
    for job in plan.squatters.values():
        starts = [
            max(owner.slot.start, now)
            for place in job.placement
            for node in place.nodes
            for owner, other in wanted.get(node, ())
            if owner.slot and owner.id != job.progress.host and place.overlaps(other)
        ]
        if starts:
            needed[job.id] = min(starts)
    with _overlay(plan, now) as overlay:
        return overlay.lay_squatters(needed)


def idle_slots(plan: Plan, now: Instant) -> dict[Request, tuple[Slot, int | None]]:
    """The background jobs that can start now, each with its slot and its lender, if any."""
    starts: dict[Request, tuple[Slot, int | None]] = {}
    overdue = (job.slot and job.slot.end <= now for job in plan.squatters.values())
    if any(overdue) or (plan.ends and plan.ends[0][0] <= now):
        return starts  # What counts as idle is not, until they are gone.
    lenders = [reservation for reservation in plan.lenders.values() if is_open(reservation)]
    too_large: set[Want | None] = set()
    with _overlay(plan, now) as overlay:
        if now in overlay.lay_squatters({}).values():
            return starts
        for job in plan.background:
            if plan.wants.get(job.id) in too_large or plan.has_parents(job):
                continue
            if not_before(plan, job) > now:
                continue
            for host in (None, *lenders):
                want = want_in(plan, job, plan.inside(host)) if host else want_of(plan, job)
                if slot := want.best(now, now, plan.window(host)[1] if host else FOREVER):
                    if not job.terms.work:
                        slot = slot._replace(end=now + time_left(plan, job) + want.overhead)
                    starts[job] = slot, host.id if host else None
                    overlay.borrow(plan.claims(job, slot, want.space), slot.end)
                    break
            else:
                too_large.add(want_of(plan, job))
    return starts
