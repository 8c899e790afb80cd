"""How long running work may go on, and the limits that its nodes are given."""

from ccs.engine.events import Start
from ccs.model.request import Request
from ccs.model.time import HOUR, Instant, Seconds
from ccs.planner.admission import asked_cpu_hours
from ccs.planner.plan import Plan
from ccs.planner.search import max_time


def start_order(plan: Plan, job: Request) -> Start:
    planning = plan.island.planning
    limit, grace = job.duration, planning.kill_grace
    if job.terms.inside is not None and job.slot is not None:
        # To be gone by the reservation's end, the job gives up at most a tenth of its time.
        room = max(job.slot.end - job.slot.start - (planning.overhead - grace), 1)
        grace = min(grace, max(room - limit, room // 10))
        limit = min(limit, room - grace)
    overtime = longest_limit(plan, job)[0] - job.duration if runs_until_told(job) else 0
    return Start(job, limit, grace, planning.epilog, overtime)


def runs_until_told(job: Request) -> bool:
    """Whether the job's node lets it pass its limit.

    A job without a time limit of its own is stopped only once the planner has found that its
    resources are needed. Otherwise every outage of the head would kill such jobs for nobody's sake.
    """
    terms, attempt = job.terms, job.current
    return terms.is_open_ended and not (terms.background or attempt.warned or attempt.cut_short)


def extended_end(plan: Plan, request: Request, duration: Seconds) -> Instant:
    """Where the slot of running work would end with that limit."""
    overhead = 0 if request.is_reservation else plan.island.planning.overhead
    return (request.started or 0) + duration + overhead + request.trail


def longest_limit(plan: Plan, request: Request) -> tuple[Seconds, str]:
    """The longest limit that running work could have if it were alone, and what sets it."""
    terms, (most, whom) = request.terms, max_time(plan, request)
    bounds = [(most, f"that is all that {whom} allows")]
    shortest_slot_end = extended_end(plan, request, 0)
    if terms.deadline is not None:
        end = terms.deadline + request.trail
        bounds.append((end - shortest_slot_end, "its deadline comes then"))
    if until := plan.island.planning.until:
        bounds.append((until - shortest_slot_end, "the island ends then"))
    if terms.inside is not None:
        end = plan.window(plan.requests[terms.inside])[1]
        bounds.append((end - shortest_slot_end, f"reservation {terms.inside} ends then"))
    if terms.restartable and terms.duration:
        bounds.append((terms.duration - request.usage.run_time, "that is all of its --time"))
    for scope in plan.quotas.scopes(request) if request.is_reservation else ():
        if (hours := scope[0].max_promised_cpu_hours) is not None:
            others = (r for r in plan.quotas.members[scope].values() if r is not request)
            left = (hours - sum(asked_cpu_hours(plan, other) for other in others)) * HOUR
            cause = f"{scope[1]} has the limit max_promised_cpu_hours = {hours}"
            bounds.append((int(left // request.size.cpus), cause))
    most, cause = min(bounds)
    return max(most, request.duration), cause
