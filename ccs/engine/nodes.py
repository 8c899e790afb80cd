"""Nodes come and go: their agents fall silent, operators drain them, and health checks fail."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ccs.engine import ending
from ccs.engine.cycle import Cycle
from ccs.engine.events import AttemptId, Checked, Drain, GpusOut, NodesDown, NodesUp, Resume
from ccs.engine.launch import script_id
from ccs.engine.maintenance import under_maintenance
from ccs.engine.running_changes import can_grow, resizing
from ccs.model.errors import InvalidInput, Refused
from ccs.model.history import EventKind
from ccs.model.hosts import fold_hosts
from ccs.model.limits import MAX_NAME_LENGTH
from ccs.model.request import Request
from ccs.model.slot import Slot, nodes_of, without_nodes
from ccs.model.states import State
from ccs.model.survivor import Survivor
from ccs.model.time import FOREVER, Instant
from ccs.planner.block_reasons import gpu_trouble


def on_nodes_down(cycle: Cycle, event: NodesDown) -> None:
    plan = cycle.plan
    known = frozenset(event.names).intersection(plan.space.nodes)
    lost = frozenset(name for name in known if not plan.state_of(name).down)
    excused = lost & under_maintenance(plan)
    plan.away |= dict.fromkeys(sorted(excused), event.reason)
    if lost := lost - excused:
        cause = f"{fold_hosts(sorted(lost))} went down"
        unleased = [
            (job, Survivor(job.id, job.array_id, nodes, _gone_by(job, job.slot)))
            for job in plan.running()
            if job.slot and job.has_processes
            if (nodes := lost.intersection(nodes_of(job.placement)))
            if not ending.survives_loss(job)
        ]
        lose(cycle, lost, cause, down=event.reason, deployed=None)
        plan.survivors += (it for job, it in unleased if job.state.is_final or job.stopping)
        _forget_survivors(cycle)


def _gone_by(job: Request, slot: Slot) -> Instant:
    """A job without a time limit runs until it is told to stop, and its node hears nothing."""
    return FOREVER if job.terms.is_open_ended else slot.end


def _forget_survivors(cycle: Cycle) -> None:
    """Forget survivors on nodes that are up again, or that an operator has drained."""
    plan = cycle.plan
    silent = {name for name, state in plan.nodes.items() if state.down and not state.drained}
    before = plan.survivors
    plan.survivors = [
        it._replace(nodes=it.nodes & silent)
        for it in before
        if it.nodes & silent and it.until > cycle.now
    ]
    cycle.freed |= len(plan.survivors) < len(before)


def on_nodes_up(cycle: Cycle, event: NodesUp) -> None:
    for name in event.names:
        cycle.plan.away.pop(name, None)
    change(cycle, event.names, down=None)


def on_drain(cycle: Cycle, event: Drain) -> None:
    _check_known(cycle, event.names)
    if not 0 < len(event.reason.strip()) <= MAX_NAME_LENGTH:
        raise InvalidInput(f"Give a --reason, of up to {MAX_NAME_LENGTH} characters.")
    if event.now:
        cause = f"an operator took {fold_hosts(sorted(event.names))} down ({event.reason})"
        lose(cycle, frozenset(event.names), cause, drained=event.reason)
    else:
        change(cycle, event.names, drained=event.reason)
        vacate(cycle)


def on_resume(cycle: Cycle, event: Resume) -> None:
    _check_known(cycle, event.names)
    for name in event.names:
        state = cycle.plan.state_of(name)
        if state.out and not state.drained:
            until = "its agent answers" if state.down else "it passes its health check"
            raise Refused(f"{name} is not drained. It comes back by itself, once {until}.")
    change(cycle, event.names, drained=None)


def on_checked(cycle: Cycle, event: Checked) -> None:
    change(cycle, [event.node], unwell=event.problem)
    vacate(cycle)


def on_gpus_out(cycle: Cycle, event: GpusOut) -> None:
    """A job that runs on such a GPU goes on. A node that is only given whole is out altogether."""
    plan, before = cycle.plan, cycle.plan.gpus_out
    change(cycle, [event.node], gpus_out=event.gpus)
    if plan.gpus_out - before:
        cycle.needs_repair(gpu_trouble(plan, [event.node]))
    elif plan.gpus_out != before:
        cycle.needs_repair(f"{event.node} has its GPUs back")
    vacate(cycle)


def change(cycle: Cycle, names: Iterable[str], **fields: Any) -> None:
    """Change the state of nodes. Running work goes on, but promises may need a repair."""
    plan, down = cycle.plan, cycle.plan.down
    states = {name: plan.state_of(name) for name in sorted(names) if name in plan.space.nodes}
    new = {name: replace(state, **fields) for name, state in states.items()}
    cycle.set_nodes({name: state for name, state in new.items() if state != states[name]})
    if plan.survivors:
        _forget_survivors(cycle)
    if gone := sorted(plan.down - down):
        cycle.needs_repair(_drained(cycle, gone))


def vacate(cycle: Cycle) -> None:
    """Work that has yet to begin leaves drained nodes, and a reservation swaps its idle ones."""
    plan = cycle.plan
    for request in plan.running() if plan.down else ():
        out = plan.down.intersection(nodes_of(request.placement))
        if not out or request.state is not State.RUNNING:
            continue
        if request.stopping or request.terms.maintenance:
            continue
        if request.is_preparing:
            cycle.needs_repair(cause := _drained(cycle, sorted(out)))
            ending.stop(cycle, request, State.PLANNED, cause)
        elif request.is_reservation:
            busy = (job for job in plan.contents(request) if job.state is State.RUNNING)
            if idle := out.difference(*(nodes_of(job.placement) for job in busy)):
                cycle.needs_repair(cause := _drained(cycle, sorted(idle)))
                _take_from(cycle, [request], idle, cause)


def _drained(cycle: Cycle, names: list[str]) -> str:
    state = cycle.plan.state_of(names[0])
    return f"{fold_hosts(names)} was drained ({state.out or state.gpu_trouble})"


def _check_known(cycle: Cycle, names: Iterable[str]) -> None:
    if unknown := set(names).difference(cycle.plan.space.nodes):
        raise InvalidInput(f"There is no node {min(unknown)[:100]!r}. `ccs nodes` lists all.")


def lose(cycle: Cycle, lost: frozenset[str], cause: str, **fields: str | None) -> None:
    """Change the state of nodes, and take them from the work that runs there."""
    cycle.needs_repair(cause)
    change(cycle, lost, **fields)
    hit = [r for r in cycle.plan.running() if lost.intersection(nodes_of(r.placement))]
    _take_from(cycle, hit, lost, cause)


def _take_from(cycle: Cycle, hit: list[Request], lost: frozenset[str], cause: str) -> None:
    # All requests lose their nodes before any is ended, so that no script is sent to a lost node.
    losses = [(r, nodes_of(r.placement), r.slot) for r in sorted(hit, key=_jobs_first)]
    for request, _, slot in losses:
        assert slot is not None
        if (earlier := cycle.rebookings.get(request.id)) and not earlier.like:
            cycle.rebookings.pop(request.id).decline(f"{cause}. Try again.")
        cycle.change_running(request, *without_nodes(slot, request.placement, lost))
        for node in lost.intersection(request.current.script_nodes):
            cycle.decisions.forgets.append(script_id(request, node))
            request.current.end_script(node)
    # A script that this cycle has ordered would outlive its own forget, with nobody to await it.
    scripts, forgotten = cycle.decisions.deploy_scripts, set(cycle.decisions.forgets)
    scripts[:] = [script for script in scripts if script.attempt not in forgotten]
    for request, nodes, slot in losses:
        if request.state is State.RUNNING and _goes_on_without(cycle, request, nodes, lost, cause):
            _replace_nodes(cycle, request, len(lost.intersection(nodes)), slot, cause)


def _replace_nodes(
    cycle: Cycle, request: Request, nodes: int, like: Slot | None, cause: str
) -> None:
    if earlier := cycle.rebookings.get(request.id):
        nodes, like = nodes + earlier.more, earlier.like
    swap = cycle.rebookings[request.id] = resizing(cycle, request, nodes, frozenset())
    swap.like, swap.decline = like, lambda _: _on_no_replacement(cycle, request, cause)


def _jobs_first(request: Request) -> tuple[bool, int]:
    return request.is_reservation, request.id


def _goes_on_without(
    cycle: Cycle, request: Request, nodes: list[str], lost: frozenset[str], cause: str
) -> bool:
    """Deal with the loss of some of `nodes`. Return True if replacements are to be found."""
    gone, has_process = len(lost.intersection(nodes)), request.has_processes
    spare, request.spare_nodes = request.spare_nodes, max(request.spare_nodes - gone, 0)
    is_requeued = request.stopping is State.PLANNED and request.current.failure != "node-lost"
    if has_process and is_requeued and not ending.survives_loss(request):
        # The node may never have heard of the requeue, and no lease ends the job there.
        ending.stop(cycle, request, *ending.after_loss(request, cause))
    if has_process and request.placement:
        cycle.tell_agent(request)  # Its end is then not awaited from the nodes that are gone.
    if has_process and not request.placement:  # Nobody is left to confirm its end.
        cycle.decisions.forgets.append(AttemptId(request.id, request.attempt))
        state, reason = request.stopping, request.reason
        ending.processes_are_gone(
            cycle, request, *((state, reason) if state else ending.after_loss(request, cause))
        )
    elif request.stopping:
        ending.continue_ending(cycle, request)
    elif request.is_preparing:  # The request has not begun, so it loses nothing but time.
        ending.stop(cycle, request, State.PLANNED, cause)
    elif has_process and nodes[0] in lost:  # Its command has gone, but its tasks may not have.
        _on_no_replacement(cycle, request, cause)
    elif gone <= spare:
        cycle.note(request, EventKind.RESIZED, f"Goes on with a spare node: {cause}.")
    elif _can_replace_nodes(cycle, request) and not spare:
        return True
    else:
        _on_no_replacement(cycle, request, cause)
    return False


def _can_replace_nodes(cycle: Cycle, request: Request) -> bool:
    terms = request.terms
    is_owed = request.is_reservation or terms.deadline is not None
    return is_owed and not (terms.deploy or terms.maintenance) and can_grow(cycle.plan, request)


def _on_no_replacement(cycle: Cycle, request: Request, cause: str) -> None:
    if not request.is_reservation:
        ending.stop(cycle, request, *ending.after_loss(request, cause))
    elif request.placement:
        text = f"Goes on with fewer nodes: {cause}, and no other is free."
        cycle.note(request, EventKind.DEGRADED, text)
    else:
        ending.stop(cycle, request, State.FAILED, cause)
