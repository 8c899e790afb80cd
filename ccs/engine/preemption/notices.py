"""Gives preemptible jobs notice when their resources are needed, and stops them in time."""

from ccs.engine import ending
from ccs.engine.cycle import Cycle
from ccs.engine.extensions import send_warning_signal
from ccs.engine.preemption.needs import Need, needs, next_notice, signal_lead
from ccs.model.attempt import Preemption
from ccs.model.history import EventKind
from ccs.model.request import Request
from ccs.model.states import PLANNED, RUNNING
from ccs.model.time import FOREVER, Instant, stamp
from ccs.planner.transaction import Transaction


def preempt(cycle: Cycle) -> Instant:
    """Do what is due, and return when to look again."""
    plan, now = cycle.plan, cycle.now
    begun = [request for request in cycle.decisions.changed.values() if request.state is RUNNING]
    with Transaction(plan) as trial:
        trial.free(plan.requests[id] for id in plan.ordinary_starts.at(now))  # These did not start.
        needed = needs(plan, now, begun, everywhere=bool(cycle.repair_cause))
    for job, need in needed.items():
        _give_notice(cycle, job, need)
    next_stop = FOREVER
    for job in list(plan.running_preemptible.values()):
        if (notice := job.current.preemption) and not job.stopping:
            if notice.stop_at <= now:
                ending.stop(cycle, job, PLANNED, notice.reason)
            else:
                next_stop = min(next_stop, notice.stop_at)
    return min(next_stop, next_notice(plan, now))


def _give_notice(cycle: Cycle, job: Request, need: Need) -> None:
    """A later need can only bring an earlier notice forward."""
    attempt, planning, now = job.current, cycle.plan.island.planning, cycle.now
    earlier = attempt.preemption
    if job.slot is None or (earlier and earlier.needed_at <= need.at):
        return
    gone_by = min(_gone_by(cycle, need), job.slot.end)
    kill_at = gone_by - planning.epilog
    stop_at = max(kill_at - planning.kill_grace, now)
    if job.has_processes and not (attempt.warned or (need.by and need.by.has_processes)):
        # On short notice the signal comes now, and takes up to half of the grace.
        stop_at = max(stop_at, now + min(signal_lead(cycle.plan, job), (kill_at - now) // 2))
    if earlier:
        stop_at = min(stop_at, earlier.stop_at)
    attempt.preemption = Preemption(need.at, stop_at, _reason(job, need))
    cycle.decisions.changed[job.id] = job
    ending.bring_end_forward(cycle, job, gone_by)
    if stop_at > now and not job.stopping:
        text = f"Will be stopped at {stamp(stop_at)}: {attempt.preemption.reason}."
        cycle.note(job, EventKind.WARNED, text)
        if not attempt.warned and job.has_processes:
            send_warning_signal(cycle, job)
        attempt.warned = True


def _gone_by(cycle: Cycle, need: Need) -> Instant:
    """Work that starts unforeseen waits out the grace, which its own slot has to spare.

    It waits less if it would then miss a time that it was given.
    """
    planning, now, by = cycle.plan.island.planning, cycle.now, need.by
    if need.at > now or by is None:
        return max(need.at - planning.launch, now)
    promise = now if by.terms.at is not None else by.promise
    is_told = by.terms.at is not None or (promise is not None and promise > now)
    return min(now + planning.kill_grace + planning.epilog, promise or now if is_told else FOREVER)


def _reason(job: Request, need: Need) -> str:
    if need.by is None and job.current.lender:
        return f"reservation {job.current.lender} ends, or takes back what it has lent"
    if job.current.borrowed:
        why = "it had borrowed beyond its quota"
    elif job.terms.background:
        why = "it runs in the background"
    else:
        why = f"its class {job.terms.qos} is preemptible"
    who = f"{need.by.label} needs its resources" if need.by else "its resources are needed"
    return f"{who}, and {why}"
