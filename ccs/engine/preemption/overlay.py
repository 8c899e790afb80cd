"""Lays the running preemptible jobs over the plan. Where a profile goes below zero, one must go."""

from collections.abc import Iterator
from contextlib import contextmanager

from ccs.engine.preemption.victims import Occupants
from ccs.model.request import Request
from ccs.model.time import Instant
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.plan import Plan
from ccs.planner.pool import Claim


@contextmanager
def overlay(plan: Plan, now: Instant) -> Iterator[Occupants]:
    slots = {}
    for job in plan.running_preemptible.values():
        assert job.slot is not None
        # A job is there until its processes are gone, even if its time is over.
        slots[job] = BookedSlot(
            now, max(job.slot.end, now + 1), job.slot.shares, _claims(plan, job)
        )
        slots[job].take()
    occupants = Occupants(plan, now, slots)
    try:
        yield occupants
    finally:
        occupants.lift(slots)


def _claims(plan: Plan, job: Request) -> list[Claim]:
    assert job.slot is not None
    if job.current.lender:  # What its reservation has can change at any time.
        return plan.claims(job, job.slot) if plan.could_hold(job, job.slot) else []
    basis = job.slot.shares, plan.down
    if (known := plan.overlay_claims.get(job.id)) is None or known[0] != basis:
        known = plan.overlay_claims[job.id] = basis, plan.claims(job, job.slot)
    return known[1]
