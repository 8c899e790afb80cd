"""Maintenance: forcing a window in, and nodes that fall silent during theirs."""

from ccs.engine import endings
from ccs.engine.cycle import Cycle
from ccs.model.errors import Refused
from ccs.model.history import Happening
from ccs.model.hosts import fold_hosts
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.time import Instant, stamp
from ccs.planner.plan import Plan


def cut_short_for(cycle: Cycle, window: Request) -> None:
    """Whatever runs on its nodes must be gone by its start. Promises are left to the repair."""
    plan, nodes, at = cycle.plan, window.terms.demand.on, window.terms.at or 0
    if down := nodes & plan.down:
        raise Refused(f"{fold_hosts(sorted(down))} is down already. Leave it out.")
    cause = f"maintenance {window.id} was forced"
    cycle.harm(cause)
    for request in plan.running():
        if request.within is None and nodes.intersection(nodes_of(request.placement)):
            _cut_short(cycle, request, at, cause)


def under_maintenance(plan: Plan) -> set[str]:
    windows = (request for request in plan.running() if request.terms.maintenance)
    return {node for window in windows for node in nodes_of(window.placement)}


def _cut_short(cycle: Cycle, request: Request, gone_by: Instant, cause: str) -> None:
    slot, progress = request.slot, request.progress
    if request.state is not State.RUNNING or not slot or slot.end <= gone_by:
        return
    if request.terms.background:
        return  # It is evicted in time, as for anything else.
    ends = max(gone_by - progress.trail, cycle.now)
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
    progress.cut_short = cause
    progress.breach = cause if request.terms.deadline else None
    stops_at = max(ends - overhead, cycle.now)
    cycle.note(request, Happening.SHORTENED, f"Will be stopped at {stamp(stops_at)}: {cause}.")
    request.duration = max(limit, 1)
    cycle.tell_agent(request)
    if stops_at == cycle.now or limit < 1:
        terms = request.terms
        again = terms.restartable or terms.deadline or progress.losses < terms.requeue
        progress.losses += 1
        endings.stop(cycle, request, State.PLANNED if again else State.CANCELLED, cause)
