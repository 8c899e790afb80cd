"""How work begins. It takes its slot at once, and is launched when its nodes are fit for it.

Mostly both happen in the same cycle. Otherwise the launch waits until preempted jobs are
gone, and then until the site's scripts have deployed the nodes.
"""

from collections.abc import Iterator
from dataclasses import replace

from ccs.engine.cycle import Cycle
from ccs.engine.events import AttemptId, DeployScript
from ccs.engine.preemption.overdue import Overdue
from ccs.engine.time_limits import start_order
from ccs.model.attempt import AWAITING_LAUNCH, EXECUTING, AwaitingLaunch, Deploying, Restoring
from ccs.model.charge import Charge
from ccs.model.history import EventKind
from ccs.model.hosts import fold_hosts
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.model.time import Instant
from ccs.planner.plan import Plan

SETUP, RESTORE = "setup", "restore"


def begin(cycle: Cycle, request: Request) -> None:
    plan, attempt, slot = cycle.plan, request.current, request.slot
    assert slot is not None
    attempt.enter(AWAITING_LAUNCH)
    plan.start(request)
    request.attempt += 1
    attempt.started = slot.start + request.lead
    attempt.metered = slot.start
    if request.is_reservation:
        request.duration = slot.end - request.trail - attempt.started
    elif request.terms.inside is not None:
        request.duration = start_order(plan, request).limit
    if request.terms.inside is None and not (request.terms.background or request.terms.maintenance):
        attempt.prepaid = request.size.cpus * request.duration
        cycle.charges.append(Charge.of(request, attempt.prepaid, cycle.now))
    cycle.decisions.changed[request.id] = request


def launch_ready(cycle: Cycle) -> None:
    overdue = Overdue(cycle.plan, cycle.now)
    for request in list(cycle.plan.unlaunched.values()):
        if not isinstance(request.current.phase, AwaitingLaunch):
            continue
        if request.terms.deploy and not _deploy(cycle, request, overdue):
            continue
        if launch_time(request) <= cycle.now and not overdue.holds_back(request):
            _launch(cycle, request)


def _deploy(cycle: Cycle, request: Request, overdue: Overdue) -> bool:
    """Order the setup once no preempted job is on the nodes. Return True if none is needed."""
    deploy, nodes = request.terms.deploy, nodes_of(request.placement)
    unready = [name for name in nodes if cycle.plan.state_of(name).deployed != deploy]
    if not unready:
        return True
    if overdue.is_on_nodes_of(request):
        return False
    if deploy not in cycle.plan.deployments:
        return True
    run_scripts(cycle, request, Deploying(tuple(unready)))
    cycle.note(request, EventKind.DEPLOYING, f"Deploying {deploy} on {fold_hosts(unready)}.")
    return False


def launch_time(request: Request) -> Instant:
    """A job may start as soon as its nodes are deployed. A reservation's window is exact."""
    terms = request.terms
    return request.started or 0 if request.is_reservation else terms.at or terms.not_before or 0


def run_scripts(cycle: Cycle, request: Request, phase: Deploying | Restoring) -> None:
    request.current.enter(phase)
    # Whatever was deployed on the nodes, nothing counts as deployed until the script is done.
    state_of = cycle.plan.state_of
    cycle.set_nodes({name: replace(state_of(name), deployed=None) for name in phase.nodes})
    cycle.decisions.deploy_scripts += script_orders(cycle.plan, request)


def script_orders(plan: Plan, request: Request) -> Iterator[DeployScript]:
    if (deployment := plan.deployments.get(request.terms.deploy or "")) is None:
        return
    script, limit = deployment.setup, deployment.setup_time
    if script_step(request) == RESTORE:
        script, limit = deployment.restore or "true", max(deployment.restore_time, 1)
    for node in request.current.script_nodes:
        yield DeployScript(script_id(request, node), node, deployment.name, script, limit)


def script_step(request: Request) -> str:
    return RESTORE if isinstance(request.current.phase, Restoring) else SETUP


def script_id(request: Request, node: str) -> AttemptId:
    return AttemptId(request.id, request.attempt, f"{script_step(request)}-{node}")


def _launch(cycle: Cycle, request: Request) -> None:
    request.current.enter(EXECUTING)
    del cycle.plan.unlaunched[request.id]
    if request.terms.deploy and not request.is_reservation:
        request.current.started = cycle.now
    nodes = nodes_of(request.placement)
    where = fold_hosts(nodes) if len(nodes) > 1 else "".join(nodes)
    is_chosen = request.terms.is_diffuse or request.terms.restartable
    how_long = f", for {format_duration(request.duration)}" if is_chosen else ""
    cycle.note(request, EventKind.STARTED, f"Started on {where}{how_long}.")
    if not request.is_reservation:
        cycle.decisions.starts.append(start_order(cycle.plan, request))
    elif request.terms.deploy:
        cycle.freed = True  # The reservation's jobs can start.
