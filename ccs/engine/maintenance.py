"""Maintenance: forcing a window in, and nodes that fall silent during theirs."""

from ccs.engine import ending
from ccs.engine.cycle import Cycle
from ccs.engine.plan_changes import forced_by
from ccs.model.errors import Refused
from ccs.model.history import EventKind
from ccs.model.hosts import fold_hosts
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.time import Instant, stamp
from ccs.planner.plan import Plan


def cut_short_for(cycle: Cycle, window: Request) -> None:
    """Have running work leave the window's nodes by its start. The repair moves the promises."""
    plan, nodes, at = cycle.plan, window.terms.demand.on, window.terms.at or 0
    if down := nodes & plan.down:
        raise Refused(f"{fold_hosts(sorted(down))} is down already. Leave it out.")
    cause = forced_by(window)
    cycle.needs_repair(cause)
    for request in plan.running():
        if request.within is None and nodes.intersection(nodes_of(request.placement)):
            _cut_short(cycle, request, at, cause)


def under_maintenance(plan: Plan) -> set[str]:
    windows = (request for request in plan.running() if request.terms.maintenance)
    return {node for window in windows for node in nodes_of(window.placement)}


def _cut_short(cycle: Cycle, request: Request, gone_by: Instant, cause: str) -> None:
    slot = request.slot
    if request.state is not State.RUNNING or not slot or slot.end <= gone_by:
        return
    if request.preemptible:
        return  # The job is preempted in time, as it is for any other booking.
    ends = max(gone_by - request.trail, cycle.now)
    for job in cycle.plan.contents(request):
        _cut_short(cycle, job, ends, cause)
    if request.state is not State.RUNNING:
        return
    cycle.change_running(request, slot._replace(end=gone_by), request.placement)
    cycle.freed = True
    overhead = 0 if request.is_reservation else cycle.plan.island.planning.overhead
    limit = ends - overhead - (request.started or 0)
    if request.stopping or limit >= request.duration:
        cycle.tell_agent(request)
        return
    request.current.cut_short = cause
    request.breach = cause if request.terms.deadline else None
    stops_at = max(ends - overhead, cycle.now)
    cycle.note(request, EventKind.SHORTENED, f"Will be stopped at {stamp(stops_at)}: {cause}.")
    request.duration = max(limit, 1)
    cycle.tell_agent(request)
    if stops_at == cycle.now or limit < 1:
        terms = request.terms
        again = terms.restartable or terms.deadline or request.losses < terms.requeue
        request.losses += 1
        ending.stop(cycle, request, State.PLANNED if again else State.CANCELLED, cause)
