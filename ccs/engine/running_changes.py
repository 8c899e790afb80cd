"""Changes to running work: more time, other nodes, or less of either."""

from dataclasses import replace

from ccs.engine.alter import on_alter
from ccs.engine.cycle import Cycle
from ccs.engine.events import Alter, Extend, Resize
from ccs.engine.plan_changes import Rebooking
from ccs.engine.time_limits import extended_end, longest_limit
from ccs.model.errors import DoesNotFit, InvalidInput, Refused
from ccs.model.history import Cause, EventKind
from ccs.model.hosts import fold_hosts
from ccs.model.limits import MAX_COUNT
from ccs.model.machine import Topology
from ccs.model.notation import count, format_duration
from ccs.model.request import Request
from ccs.model.slot import Size, nodes_of
from ccs.model.states import State
from ccs.model.time import Seconds, stamp
from ccs.planner.plan import Plan
from ccs.planner.search import like_its_nodes


def on_extend(cycle: Cycle, event: Extend) -> None:
    request = _one(cycle, event.id)
    if event.duration <= request.duration:
        return
    if request.state is not State.RUNNING:
        if request.terms.is_diffuse or request.terms.restartable:
            raise Refused(
                f"The planner chooses the duration of {event.id}. Use `ccs alter --time`."
            )
        on_alter(cycle, Alter(event.id, lambda terms: replace(terms, duration=event.duration)))
        if cycle.admissions and cycle.admissions[-1].requests == [request]:
            cycle.admissions[-1].ahead_of_own = True
        return
    _check_can_change(cycle, request)
    most, cause = longest_limit(cycle.plan, request)
    if event.duration > most:
        raise DoesNotFit(f"{event.id} can run for {format_duration(most)} at most: {cause}.")
    if request.preemptible:
        extend_unbooked(cycle, request, event.duration, Cause.ASKED)
    else:
        _rebook(cycle, extension(cycle, request, event.duration))


def extend_unbooked(cycle: Cycle, job: Request, duration: Seconds, cause: Cause) -> None:
    """Extend a preemptible job. It has no slot in the plan, so the plan is not asked."""
    assert job.slot is not None
    end = max(extended_end(cycle.plan, job, duration), job.slot.end)
    cycle.change_running(job, job.slot._replace(end=end), job.placement)
    extension(cycle, job, duration, cause=cause).granted()
    cycle.tell_agent(job)


def extension(
    cycle: Cycle, request: Request, duration: Seconds, push: bool = True, cause: Cause = Cause.ASKED
) -> Rebooking:
    def granted() -> None:
        by, request.duration = duration - request.duration, duration
        request.current.warned = False
        until = stamp((request.started or 0) + duration)
        text = f"Extended by {format_duration(by)}, to {until}."
        cycle.note(request, EventKind.EXTENDED, text, cause)

    return Rebooking(request, duration, push=push, ahead_of_own=not push, granted=granted)


def on_resize(cycle: Cycle, event: Resize) -> None:
    plan, request = cycle.plan, _one(cycle, event.id)
    if request.state is not State.RUNNING:
        raise Refused(f"{event.id} has not started. `ccs alter {event.id} --nodes N` changes it.")
    _check_can_change(cycle, request)
    if request.terms.deploy or request.preemptible or request.spare_nodes:
        raise Refused("Preemptible work, and work with --deploy or --spare-nodes, keeps its nodes.")
    nodes = nodes_of(request.placement)
    wanted = len(nodes) - len(event.drop) if event.nodes is None else event.nodes
    if unknown := event.drop.difference(nodes):
        raise Refused(f"{event.id} has {fold_hosts(nodes)}, not {fold_hosts(sorted(unknown))}.")
    if wanted < 1:
        raise InvalidInput(f"It must keep a node. `ccs cancel {event.id}` gives all of them back.")

    jobs = plan.contents(request) if request.is_reservation else [request]
    running = (job for job in jobs if job.state is State.RUNNING and not job.terms.background)
    in_use = {
        n for job in running for n in nodes_of(job.placement)[: 1 if job is request else None]
    }
    idle = [name for name in reversed(nodes) if name not in in_use and name not in event.drop]
    surplus = max(len(nodes) - len(event.drop) - wanted, 0)
    if busy := in_use & event.drop or (in_use if surplus > len(idle) else None):
        what = "jobs of it run" if request.is_reservation else "its command runs"
        raise Refused(f"{event.id} cannot do without {fold_hosts(sorted(busy))}: {what} there.")
    drop = event.drop.union(idle[:surplus])
    more = wanted - len(nodes) + len(drop)
    if more and request.terms.demand.gpu_fraction:
        raise Refused("A job with a part of a GPU keeps its one node.")
    if more and not can_grow(plan, request):
        raise Refused("In a partition with a topology, running work can only give nodes back.")
    if more:
        _check_could_have(plan, request, more, wanted)
    if drop or more:
        _rebook(cycle, resizing(cycle, request, more, drop))


def _check_could_have(plan: Plan, request: Request, more: int, wanted: int) -> None:
    assert request.slot is not None
    others = frozenset(nodes_of(request.placement))
    demand = like_its_nodes(request.terms, request.slot, min(more, MAX_COUNT), others)
    if plan.space_of(request).search(demand).size is None:
        where = (
            f"Reservation {request.within}" if request.within else f"Partition {demand.partition}"
        )
        raise Refused(f"{where} does not have {count(more, 'more suitable node')}.")
    size = Size._make(amount * wanted // len(others) for amount in request.size)
    for meter in (*plan.quotas.meters(request), *plan.quotas.caps(request)):
        if meter.amount(size) > meter.capacity:
            raise Refused(f"That would make {meter.in_words(size)}, but {meter.text}.")


def can_grow(plan: Plan, request: Request) -> bool:
    return plan.partitions[request.terms.demand.partition or ""].topology is Topology.ANY


def resizing(cycle: Cycle, request: Request, more: int, drop: frozenset[str]) -> Rebooking:
    def granted() -> None:
        nodes = nodes_of(request.placement)
        text = f"Now has {count(len(nodes), 'node')}: {fold_hosts(nodes)}."
        cycle.note(request, EventKind.RESIZED, text)

    if drop:
        cycle.freed = True
        if request.is_reservation:
            cycle.needs_repair(f"reservation {request.id} gave nodes back")
    return Rebooking(request, more=more, drop=drop, granted=granted)


def _rebook(cycle: Cycle, rebooking: Rebooking) -> None:
    index = cycle.event_index

    def decline(message: str) -> None:
        cycle.decisions.answers[index] = DoesNotFit(message)

    rebooking.decline = decline
    cycle.rebookings[rebooking.request.id] = rebooking


def _one(cycle: Cycle, id: int) -> Request:
    if id in cycle.plan.arrays:
        raise InvalidInput(f"{id} is an array. Name one of its elements, as {id}_INDEX.")
    if id not in cycle.plan.requests:
        raise Refused(f"{id} has ended.")
    return cycle.plan.requests[id]


def _check_can_change(cycle: Cycle, request: Request) -> None:
    if request.stopping or cycle.now >= (request.started or 0) + request.duration:
        raise Refused(f"{request.id} is already being stopped.")
    if notice := request.current.preemption:
        raise Refused(f"{request.id} is about to be stopped: {notice.reason}.")
    if request.id in cycle.rebookings or request.is_preparing:
        raise Refused(f"{request.id} is being set up or changed just now. Try again in a moment.")
