"""A job that borrows gets a slot of its own, and is safe, as soon as its quota has room."""

from ccs.engine.cycle import Cycle
from ccs.engine.preemption.needs import on_hardware_of
from ccs.engine.preemption.overdue import is_overdue
from ccs.engine.preemption.victims import is_leaving
from ccs.model.history import EventKind
from ccs.model.request import Request


def promote(cycle: Cycle) -> None:
    """The oldest go first, and before any waiting job: that one would only preempt them."""
    plan, now = cycle.plan, cycle.now
    jobs = [job for job in plan.running_preemptible.values() if job.current.borrowed]
    jobs = [it for it in jobs if it.has_processes and not (is_leaving(it) or is_overdue(it, now))]
    if not jobs or cycle.repair_cause:  # A promise that needs a repair may need these resources.
        return
    plan.release_ordinary()
    pinned = {
        job
        for job, owner in on_hardware_of(jobs, plan.firm.values())
        if job.slot and plan.booked[owner.id].start < job.slot.end
    }
    for job in sorted(jobs, key=lambda job: (job.started, job.id)):
        assert job.slot is not None
        if job not in pinned and _fits_as_its_own(cycle, job):
            plan.remove(job)
            job.preemptible = job.current.borrowed = False
            plan.add(job)
            cycle.change_running(job, job.slot, job.placement)
            text = "Runs within its quota now, and will not be preempted."
            cycle.note(job, EventKind.CONFIRMED, text)


def _fits_as_its_own(cycle: Cycle, job: Request) -> bool:
    assert job.slot is not None
    job.preemptible = False  # Only then does it count against its quota.
    fits = cycle.plan.is_free(job, job.slot._replace(start=cycle.now))
    job.preemptible = True
    return fits
