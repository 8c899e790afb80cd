"""A job that borrows gets a slot of its own, and is safe, as soon as its quota has room."""

from ccs.engine.cycle import Cycle
from ccs.engine.preemption.needs import on_hardware_of
from ccs.engine.preemption.overdue import is_overdue
from ccs.engine.preemption.victims import is_leaving
from ccs.model.history import EventKind
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.planner.profile import Profile
from ccs.planner.promises import is_intact


def promote(cycle: Cycle) -> bool:
    """The oldest go first, and before any waiting job: that one would only preempt them.

    Return whether they have to wait for the next cycle.
    """
    plan, now = cycle.plan, cycle.now
    jobs = [job for job in plan.running_preemptible.values() if job.current.borrowed]
    jobs = [it for it in jobs if it.has_processes and not (is_leaving(it) or is_overdue(it, now))]
    if not jobs:
        return False
    plan.release_ordinary()
    if cycle.repair_cause and _repair_may_need_room(cycle):
        return True
    pinned = {
        job
        for job, owner in on_hardware_of(jobs, plan.firm.values())
        if job.slot and plan.booked[owner.id].start < job.slot.end
    }
    # Work whose slot ends just now is not gone yet, and keeps its share if it is late.
    ending = (plan.booked[id] for _, id in plan.ending_before(now + 1))
    still_held = {profile for slot in ending for profile, _ in slot.claims}
    for job in sorted(jobs, key=lambda job: (job.started, job.id)):
        assert job.slot is not None
        if job not in pinned and _fits_as_its_own(cycle, job, still_held):
            plan.remove(job)
            job.preemptible = job.current.borrowed = False
            plan.add(job)
            cycle.change_running(job, job.slot, job.placement)
            text = "Runs within its quota now, and will not be preempted."
            cycle.note(job, EventKind.CONFIRMED, text)
    return bool(still_held)


def _repair_may_need_room(cycle: Cycle) -> bool:
    """A promise that has to move comes first, and may take what a borrower uses."""
    plan = cycle.plan
    return bool(cycle.admissions or cycle.rebookings) or not all(
        is_intact(plan, request, cycle.now) and plan.down.isdisjoint(nodes_of(request.placement))
        for request in plan.waiting
        if request.promise is not None
    )


def _fits_as_its_own(cycle: Cycle, job: Request, still_held: set[Profile]) -> bool:
    assert job.slot is not None
    job.preemptible = False  # Only then does it count against its quota.
    plan, slot = cycle.plan, job.slot._replace(start=cycle.now)
    claims = plan.claims(job, slot) if still_held else ()
    fits = still_held.isdisjoint(profile for profile, _ in claims) and plan.is_free(job, slot)
    job.preemptible = True
    return fits
