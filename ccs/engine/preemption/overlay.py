"""Lays running preemptible jobs over the plan. Where a profile goes below zero, one must go."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ccs.engine.preemption.victims import Occupants
from ccs.model.time import Instant
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.plan import Plan
from ccs.planner.profile import Profile


@contextmanager
def overlay(plan: Plan, now: Instant, only: Iterable[Profile] | None = None) -> Iterator[Occupants]:
    """With `only`, just the jobs that use these profiles are laid over the plan."""
    uses, slots = plan.preemptible_uses(), {}
    for id in uses.claims if only is None else sorted(uses.users_of(only)):
        job = plan.requests[id]
        assert job.slot is not None
        # A job is there until its processes are gone, even if its time is over.
        end = max(job.slot.end, now + 1)
        slots[job] = slot = BookedSlot(now, end, job.slot.shares, uses.claims[id])
        slot.take()
    occupants = Occupants(plan, now, slots)
    try:
        yield occupants
    finally:
        occupants.lift(slots)
