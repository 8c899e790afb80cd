"""What happens to the machine: work ends, nodes come and go, and time passes."""

from ccs.engine.cycle import Cycle
from ccs.engine.events import Attempt, Finished, NodesDown, NodesUp, Outcome
from ccs.model.history import Happening
from ccs.model.hosts import fold_hosts
from ccs.model.request import Request
from ccs.model.slot import Size, nodes_of
from ccs.model.states import State
from ccs.model.time import MINUTE

_MOST_PATIENCE = 5 * MINUTE


def on_finished(cycle: Cycle, event: Finished) -> None:
    job = cycle.plan.requests.get(event.id)
    if job is None or job.started is None or job.attempt != event.attempt:
        cycle.decisions.forgets.append(Attempt(event.id, event.attempt))  # Heard before.
        return
    if job.stopping:
        state, reason = job.stopping, job.reason
    elif event.outcome is Outcome.LOST:
        state, reason = _after_loss(job), event.reason or "its processes were lost"
    elif event.outcome is Outcome.TIMED_OUT:
        state, reason = State.TIMEOUT, event.reason or "it reached its time limit"
    else:
        state, reason = State.FAILED if event.exit_code else State.COMPLETED, event.reason
    if state is not State.PLANNED:
        job.exit_code = event.exit_code
        job.ended = (
            cycle.now if event.ended is None else min(max(event.ended, job.started), cycle.now)
        )
    _release(cycle, job, state, reason)


def on_nodes_down(cycle: Cycle, event: NodesDown) -> None:
    plan = cycle.plan
    lost = frozenset(event.names).intersection(plan.space.nodes).difference(plan.down)
    if not lost:
        return
    plan.set_down(lost, event.reason)
    cycle.decisions.nodes |= dict.fromkeys(sorted(lost), event.reason)
    cycle.damage = f"{fold_hosts(sorted(lost))} went down"
    cycle.freed = True  # The repair leaves gaps.
    running = [plan.requests[id] for _, id in plan.ends]
    for request in sorted(running, key=lambda r: (r.is_reservation, r.id)):  # From the inside out.
        gone = lost.intersection(nodes_of(request.placement))
        if gone and request.state is State.RUNNING:
            _lose_nodes(cycle, request, gone)


def on_nodes_up(cycle: Cycle, event: NodesUp) -> None:
    if back := frozenset(event.names).intersection(cycle.plan.down):
        cycle.plan.set_down(back, None)
        cycle.decisions.nodes |= dict.fromkeys(sorted(back))
        cycle.freed = True


def on_clock(cycle: Cycle) -> None:
    """End the reservations that are over. Reaching its limit does not release a job."""
    plan, now = cycle.plan, cycle.now
    for end, id in list(plan.ends.irange(maximum=(now + 1, 0))):
        request = plan.requests.get(id)
        if request and request.is_reservation and not request.stopping:
            request.ended = end
            cycle.stop(request, State.COMPLETED, None)
        if request and request.state is State.RUNNING and end < now:
            _overstay(cycle, request)
    for request in list(plan.asking.values()):
        at = request.terms.at
        if request.is_reservation and at is not None and at + request.duration <= now:
            cycle.stop(request, State.FAILED, "its time passed before it could begin")


def _overstay(cycle: Cycle, request: Request) -> None:
    """Nobody knows how long it will take, so each guess doubles the last, to repair seldom."""
    slot = request.slot
    assert slot is not None
    late = cycle.now - (slot.start + request.duration + cycle.plan.island.planning.overhead)
    end = cycle.now + min(max(late, 2), _MOST_PATIENCE)
    cycle.rebook_running(request, slot._replace(end=end), request.placement)
    cycle.damage = cycle.damage or f"{request.id} was late in releasing its resources"


def _lose_nodes(cycle: Cycle, request: Request, gone: frozenset[str]) -> None:
    reason = f"{fold_hosts(sorted(gone))} went down"
    nodes = nodes_of(request.placement)
    if request.is_reservation and len(gone) == len(nodes):
        cycle.stop(request, State.FAILED, reason)
    elif not request.is_reservation and nodes[0] in gone:  # Nobody is left to confirm its end.
        if request.stopping:
            _release(cycle, request, request.stopping, request.reason)
        else:
            _release(cycle, request, _after_loss(request), reason)
    else:
        _shrink(cycle, request, gone)
        if request.is_reservation:
            assert request.slot is not None
            request.size = Size.of(request.slot.shares)
            cycle.note(request, Happening.DEGRADED, f"Goes on with fewer nodes: {reason}.")
        elif not request.stopping:
            cycle.stop(request, _after_loss(request), reason)


def _shrink(cycle: Cycle, request: Request, gone: frozenset[str]) -> None:
    assert request.slot is not None
    shares, placement = [], []
    for share, place in zip(request.slot.shares, request.placement, strict=True):
        if nodes := tuple(node for node in place.nodes if node not in gone):
            tasks = share.tasks * len(nodes) // share.nodes
            shares.append(share._replace(nodes=len(nodes), tasks=tasks))
            placement.append(place._replace(nodes=nodes))
    cycle.rebook_running(request, request.slot._replace(shares=tuple(shares)), tuple(placement))


def _after_loss(job: Request) -> State:
    return State.PLANNED if job.attempt <= job.terms.requeue else State.FAILED


def _release(cycle: Cycle, job: Request, state: State, reason: str | None) -> None:
    """A job that runs again goes straight back to waiting: no client sees it final in between."""
    if state is not State.PLANNED:
        cycle.end(job, state, reason)
        return
    cycle.withdraw(job)
    cycle.wait_anew(job, State.PLANNED)
    cycle.note(job, Happening.REQUEUED, f"Will run again: {reason}.")
    cycle.damage = cycle.damage or f"{job.id} has to run again"
