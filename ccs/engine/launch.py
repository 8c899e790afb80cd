"""How work begins. It takes its slot at once, and is launched when its nodes are fit for it.

Mostly that is in the same cycle. Otherwise it is withheld: while the site's scripts deploy its
nodes, or until an evicted background job is gone. The scripts wait for that too.
"""

from collections.abc import Iterable
from dataclasses import replace

from ccs.engine.cycle import Cycle
from ccs.engine.events import Attempt, Chore, Start
from ccs.model.history import Happening
from ccs.model.hosts import fold_hosts
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.model.time import Instant
from ccs.planner.plan import Plan

SETUP, RESTORE = "setup", "restore"


def begin(cycle: Cycle, request: Request) -> None:
    plan, progress, slot = cycle.plan, request.progress, request.slot
    assert slot is not None
    progress.withheld = True
    plan.start(request)
    request.attempt += 1
    request.started = slot.start + progress.lead
    progress.metered = slot.start
    if request.is_reservation:
        request.duration = slot.end - progress.trail - request.started
    elif request.terms.inside is not None:
        request.duration = Start.of(request, plan.island.planning).limit
    if request.terms.inside is None and not (request.terms.background or request.terms.maintenance):
        progress.prepaid = request.size.cpus * request.duration
        cycle.charges.append((request.user, progress.prepaid, cycle.now))
    cycle.decisions.changed[request.id] = request


def launch_ready(cycle: Cycle) -> None:
    for request in list(cycle.plan.withheld.values()):
        if request.stopping or request.progress.chores:
            continue
        if request.terms.deploy and not _deploy(cycle, request):
            continue
        waits = launch_time(request) > cycle.now
        if not waits and not (cycle.plan.squatters and _is_squatted(cycle, request)):
            _launch(cycle, request)


def _deploy(cycle: Cycle, request: Request) -> bool:
    """Order the setup, once no background job is left on the nodes. True if none is needed."""
    deploy, nodes = request.terms.deploy, nodes_of(request.placement)
    unready = [name for name in nodes if cycle.plan.state_of(name).deployed != deploy]
    if not unready:
        return True
    if has_squatters_on_its_nodes(cycle, request):
        return False
    order_chores(cycle, request, SETUP, unready)
    if request.progress.chores:
        cycle.note(request, Happening.DEPLOYING, f"Deploying {deploy} on {fold_hosts(unready)}.")
    return not request.progress.chores


def launch_time(request: Request) -> Instant:
    """A job may start as soon as its nodes are deployed. A reservation's window is exact."""
    terms = request.terms
    return request.started or 0 if request.is_reservation else terms.at or terms.not_before or 0


def order_chores(cycle: Cycle, request: Request, step: str, nodes: Iterable[str]) -> None:
    if request.terms.deploy in cycle.plan.deployments:
        request.progress.chores = dict.fromkeys(nodes, step)
        # Whatever state they were in, they are in none until the script is done.
        state_of = cycle.plan.state_of
        cycle.set_nodes({n: replace(state_of(n), deployed=None) for n in request.progress.chores})
        cycle.decisions.chores += chores_of(cycle.plan, request)


def chores_of(plan: Plan, request: Request) -> Iterable[Chore]:
    deployment = plan.deployments.get(request.terms.deploy or "")
    for node, step in request.progress.chores.items() if deployment else ():
        assert deployment is not None
        script, limit = deployment.setup, deployment.setup_time
        if step == RESTORE:
            script, limit = deployment.restore or "true", max(deployment.restore_time, 1)
        yield Chore(chore_attempt(request, node), node, deployment.name, script, limit)


def chore_attempt(request: Request, node: str) -> Attempt:
    return Attempt(request.id, request.attempt, f"{request.progress.chores[node]}-{node}")


def has_squatters_on_its_nodes(cycle: Cycle, request: Request) -> bool:
    nodes = set(nodes_of(request.placement))
    return any(nodes.intersection(nodes_of(other.placement)) for other in _overdue(cycle))


def _is_squatted(cycle: Cycle, job: Request) -> bool:
    """Whether a background job that should be gone by now still has what this job may need."""
    if job.is_reservation or job.terms.background or not (overdue := _overdue(cycle)):
        return False
    licences = dict(job.terms.demand.licences).keys()
    shares_a_licence = any(licences & dict(other.terms.demand.licences) for other in overdue)
    return shares_a_licence or has_squatters_on_its_nodes(cycle, job)


def _overdue(cycle: Cycle) -> list[Request]:
    return [job for job in cycle.plan.squatters.values() if job.slot and job.slot.end <= cycle.now]


def _launch(cycle: Cycle, request: Request) -> None:
    request.progress.withheld = False
    del cycle.plan.withheld[request.id]
    if request.terms.deploy and not request.is_reservation:
        request.started = cycle.now
    nodes = nodes_of(request.placement)
    where = fold_hosts(nodes) if len(nodes) > 1 else "".join(nodes)
    is_chosen = request.terms.is_diffuse or request.terms.restartable
    how_long = f", for {format_duration(request.duration)}" if is_chosen else ""
    cycle.note(request, Happening.STARTED, f"Started on {where}{how_long}.")
    if not request.is_reservation:
        cycle.decisions.starts.append(Start.of(request, cycle.plan.island.planning))
    elif request.terms.deploy:
        cycle.freed = True  # Its jobs can start.
