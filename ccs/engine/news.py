"""What happens to the machine: processes end, and nodes come and go."""

from dataclasses import replace

from ccs.engine import endings
from ccs.engine.changes import can_grow, resizing
from ccs.engine.cycle import Cycle
from ccs.engine.events import Attempt, Finished, NodesDown, NodesUp, Outcome
from ccs.engine.launch import SETUP, chore_attempt
from ccs.engine.maintenance import under_maintenance
from ccs.model.errors import Refused
from ccs.model.history import Happening
from ccs.model.hosts import fold_hosts
from ccs.model.machine import NodeState
from ccs.model.request import Request
from ccs.model.slot import Slot, nodes_of, without_nodes
from ccs.model.states import State


def on_finished(cycle: Cycle, event: Finished) -> None:
    cycle.decisions.forgets.append(Attempt(event.id, event.attempt, event.chore))
    job = cycle.plan.requests.get(event.id)
    if job is None or job.started is None or job.attempt != event.attempt:
        return  # Heard before.
    if event.chore:
        _on_chore_done(cycle, job, event)
    elif not job.progress.withheld:
        job.ended = min(max(event.ended or cycle.now, job.started), cycle.now)
        job.exit_code = event.exit_code
        _processes_are_gone(cycle, job, *_verdict(job, event))


def _verdict(job: Request, event: Finished) -> tuple[State, str | None]:
    """PLANNED if it is to run again."""
    progress, terms = job.progress, job.terms
    ran = (job.ended or 0) - (job.started or 0)
    ended_by_itself = event.outcome is Outcome.EXITED and (job.ended or 0) < (progress.stopped or 0)
    if job.stopping and not ended_by_itself:
        if job.stopping is State.PLANNED and terms.restartable:
            progress.used = min(progress.used + ran, (terms.duration or 0) - 1)
        return job.stopping, job.reason
    if event.outcome is Outcome.LOST:
        return _after_loss(job, event.reason or "its processes were lost")
    timed_out = event.outcome is Outcome.TIMED_OUT
    if terms.restartable and (timed_out or (progress.warned and event.exit_code)):
        progress.used += job.duration if timed_out else max(ran, 1)
        if progress.used < (terms.duration or 0):
            return State.PLANNED, "its piece is over"
        return State.TIMEOUT, "it has used up its time"
    if timed_out and progress.cut_short and (terms.deadline or progress.losses < terms.requeue):
        return _after_loss(job, progress.cut_short)
    if timed_out:
        return State.TIMEOUT, progress.cut_short or event.reason or "it reached its time limit"
    return State.FAILED if event.exit_code else State.COMPLETED, event.reason


def _after_loss(job: Request, reason: str) -> tuple[State, str]:
    """Some jobs are made to run again, and an agreement tries to."""
    job.progress.losses += 1
    terms = job.terms
    always = terms.restartable or terms.background or terms.deadline
    return State.PLANNED if always or job.progress.losses <= terms.requeue else State.FAILED, reason


def _processes_are_gone(cycle: Cycle, job: Request, state: State, reason: str | None) -> None:
    job.progress.withheld = True
    job.stopping, job.reason = state, reason
    cycle.decisions.changed[job.id] = job
    endings.wind_up(cycle, job)


def _on_chore_done(cycle: Cycle, request: Request, event: Finished) -> None:
    chores = request.progress.chores
    node = next((n for n in chores if chore_attempt(request, n).chore == event.chore), None)
    if node is None:
        return
    step = chores.pop(node)
    cycle.decisions.changed[request.id] = request
    if event.outcome is Outcome.EXITED and not event.exit_code:
        deployed = request.terms.deploy if step == SETUP else None
        cycle.set_nodes({node: NodeState(deployed=deployed)})
    elif step != SETUP or not request.stopping:  # A setup that was told to stop has not failed.
        how = "took too long" if event.outcome is Outcome.TIMED_OUT else "failed"
        reason = f"the {step} of {request.terms.deploy} {how}"
        _take_out(cycle, frozenset({node}), NodeState(reason, faulty=True), f"{reason} on {node}")
    endings.wind_up(cycle, request)


def on_nodes_down(cycle: Cycle, event: NodesDown) -> None:
    plan = cycle.plan
    lost = frozenset(event.names).intersection(plan.space.nodes) - plan.down
    excused = lost & under_maintenance(plan)
    plan.away |= dict.fromkeys(sorted(excused), event.reason)
    if lost := lost - excused:
        _take_out(cycle, lost, NodeState(event.reason), f"{fold_hosts(sorted(lost))} went down")


def on_nodes_up(cycle: Cycle, event: NodesUp) -> None:
    plan = cycle.plan
    if event.by_operator and (unknown := set(event.names).difference(plan.space.nodes)):
        raise Refused(f"There is no node {min(unknown)!r}.")
    down = {name: plan.nodes[name] for name in event.names if name in plan.down}
    if event.by_operator and (silent := [n for n, state in down.items() if not state.faulty]):
        raise Refused(f"{fold_hosts(silent)} comes back by itself, once its agent answers.")
    for name in event.names:
        plan.away.pop(name, None)
    back = {n: state for n, state in down.items() if state.faulty == event.by_operator}
    cycle.set_nodes({n: replace(state, down=None, faulty=False) for n, state in back.items()})


def _take_out(cycle: Cycle, lost: frozenset[str], state: NodeState, cause: str) -> None:
    cycle.set_nodes(dict.fromkeys(sorted(lost), state))
    cycle.harm(cause)
    hit = [r for r in cycle.plan.running() if lost.intersection(nodes_of(r.placement))]
    # All lose their nodes before any is ended, so that none is sent a chore for a lost one.
    losses = [(r, nodes_of(r.placement), r.slot) for r in sorted(hit, key=_inside_out)]
    for request, _, slot in losses:
        assert slot is not None
        if (earlier := cycle.rebookings.get(request.id)) and not earlier.like:
            cycle.rebookings.pop(request.id).decline(f"{cause}. Try again.")
        cycle.change_running(request, *without_nodes(slot, request.placement, lost))
        for node in lost.intersection(request.progress.chores):
            cycle.decisions.forgets.append(chore_attempt(request, node))
            del request.progress.chores[node]
    for request, nodes, slot in losses:
        if request.state is State.RUNNING and _goes_on_without(cycle, request, nodes, lost, cause):
            _swap(cycle, request, len(lost.intersection(nodes)), slot, cause)


def _swap(cycle: Cycle, request: Request, nodes: int, like: Slot | None, cause: str) -> None:
    if earlier := cycle.rebookings.get(request.id):
        nodes, like = nodes + earlier.more, earlier.like
    swap = cycle.rebookings[request.id] = resizing(cycle, request, nodes, frozenset())
    swap.like, swap.decline = like, lambda _: _no_swap(cycle, request, cause)


def _inside_out(request: Request) -> tuple[bool, int]:
    return request.is_reservation, request.id


def _goes_on_without(
    cycle: Cycle, request: Request, nodes: list[str], lost: frozenset[str], cause: str
) -> bool:
    """Deal with the loss of some of `nodes`, or say that others are to be found for them."""
    progress, gone = request.progress, len(lost.intersection(nodes))
    has_process = not (request.is_reservation or progress.withheld)
    spare, progress.spare_nodes = progress.spare_nodes, max(progress.spare_nodes - gone, 0)
    if has_process and nodes[0] in lost:  # Nobody is left to confirm its end.
        cycle.decisions.forgets.append(Attempt(request.id, request.attempt))
        state, reason = request.stopping, request.reason
        _processes_are_gone(
            cycle, request, *((state, reason) if state else _after_loss(request, cause))
        )
    elif request.stopping:
        endings.wind_up(cycle, request)
    elif progress.withheld:  # It has not begun, so it loses nothing but time.
        endings.stop(cycle, request, State.PLANNED, cause)
    elif gone <= spare:
        cycle.note(request, Happening.RESIZED, f"Goes on with a spare node: {cause}.")
        cycle.tell_agent(request)
    elif _can_swap(cycle, request) and not spare:
        return True
    else:
        _no_swap(cycle, request, cause)
    return False


def _can_swap(cycle: Cycle, request: Request) -> bool:
    terms = request.terms
    is_owed = request.is_reservation or terms.deadline is not None
    return is_owed and not (terms.deploy or terms.maintenance) and can_grow(cycle.plan, request)


def _no_swap(cycle: Cycle, request: Request, cause: str) -> None:
    if not request.is_reservation:
        endings.stop(cycle, request, *_after_loss(request, cause))
    elif request.placement:
        text = f"Goes on with fewer nodes: {cause}, and no other is free."
        cycle.note(request, Happening.DEGRADED, text)
    else:
        endings.stop(cycle, request, State.FAILED, cause)
