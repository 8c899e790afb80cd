"""Tells a job's owner of its idle GPUs, and ends the job if the site wants that.

No timer ends a job. Only a new report does, so a job whose node is silent is left alone.
"""

from ccs.engine import ending
from ccs.engine.cycle import Cycle
from ccs.engine.events import GpusIdle
from ccs.model.attempt import Executing
from ccs.model.history import Cause, EventKind
from ccs.model.notation import format_duration
from ccs.model.operations import IDLE_GPU, IdleGpus
from ccs.model.request import Request
from ccs.model.states import State
from ccs.model.time import stamp
from ccs.model.use import Idleness


def is_watched(job: Request) -> bool:
    """A job that has GPUs only because they come with its whole nodes is not blamed for them."""
    it = job.terms.demand
    return bool(
        job.size.gpus and (it.gpus or it.gpus_per_node or it.gpu_model or it.gpu_memory_mib)
    )


def may_be_ended(job: Request) -> bool:
    """Ending a job inside a reservation would free nothing for others."""
    return job.terms.inside is None


def on_gpus_idle(cycle: Cycle, event: GpusIdle) -> None:
    job = cycle.plan.requests.get(event.id)
    if not (job and job.attempt == event.attempt and isinstance(job.current.phase, Executing)):
        return
    before, gpus = job.usage.idleness, min(event.gpus, job.size.gpus)
    if not (is_watched(job) and (before or gpus)):
        return
    site = cycle.plan.island.operations.idle_gpus or IdleGpus()
    idle = f"{_which(gpus, job.size.gpus)} had no load for {format_duration(site.tell_after)}"
    warned = before.warned if before and before.attempt == job.attempt else None
    if not (site.notice and gpus == job.size.gpus and may_be_ended(job)):
        warned = None
        if before is None:
            text = f"{idle}. If the job no longer needs what it holds: ccs cancel {job.label}"
            cycle.note(job, EventKind.WARNED, text, Cause.IDLE_GPU)
    elif warned is None:
        warned = cycle.now
        text = f"{idle}. If that goes on, the job is ended at {stamp(warned + site.notice)}."
        cycle.note(job, EventKind.WARNED, text, Cause.IDLE_END)
    elif cycle.now >= warned + site.notice:
        job.current.failure = IDLE_GPU
        limit = format_duration(site.tell_after + site.notice)
        its_gpus = "its GPU" if gpus == 1 else "its GPUs"
        reason = f"{its_gpus} had no load for {limit}, after which this island ends a job"
        ending.stop(cycle, job, State.FAILED, reason)
    if (idleness := Idleness(job.attempt, gpus, warned)) != before:
        job.usage = job.usage._replace(idleness=idleness)
        cycle.decisions.changed[job.id] = job


def _which(idle: int, held: int) -> str:
    if idle == held:
        return "Its GPU has" if held == 1 else f"Its {held} GPUs have"
    return f"{idle} of its {held} GPUs {'has' if idle == 1 else 'have'}"
