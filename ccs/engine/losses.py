"""Who would lose what by a change. Nothing here changes the plan."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ccs.engine.events import Drain, Event, Expedite
from ccs.model.history import EventKind, Note
from ccs.model.hosts import fold_hosts
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.time import stamp
from ccs.planner.plan import Plan

_HARMFUL = (
    *(EventKind.STOPPING, EventKind.REQUEUED, EventKind.ENDED, EventKind.SHORTENED),
    *(EventKind.DEGRADED, EventKind.RESIZED, EventKind.PROMISE_BROKEN),
)


class Loss(NamedTuple):
    request_id: int
    what: EventKind
    text: str


def of_trial(before: Plan, after: Plan, event: Event, notes: Iterable[Note]) -> list[Loss]:
    """`after` is a copy of the plan on which the event was tried, and `notes` are what it said."""
    losses: dict[int, Loss] = {}
    to_cancel: list[Request] = []
    for note in notes:
        request = before.requests.get(note.request_id)
        if request is None or request.id in losses:
            continue
        if request.preemptible and not isinstance(event, Drain | Expedite):
            continue  # A preemptible job makes way for anything in the plan, which is no loss.
        if request.preemptible and note.what is EventKind.WARNED:
            losses[request.id] = _stopped(request, runs_again=True)
        elif note.what not in _HARMFUL:
            continue
        elif request.state is State.RUNNING and note.what in (EventKind.STOPPING, EventKind.ENDED):
            left = after.requests.get(request.id)
            losses[request.id] = _stopped(request, left is not None and _runs_again(left))
        elif note.what is EventKind.REQUEUED:
            losses[request.id] = _stopped(request, runs_again=True)
        elif note.what is EventKind.ENDED:
            to_cancel.append(request)
        else:
            losses[request.id] = Loss(request.id, note.what, note.text)
        if note.what is EventKind.SHORTENED and request.is_reservation:
            # The jobs that no longer fit into it are cancelled at its end.
            to_cancel += (job for job in after.contents(request) if job.slot is None)
    for request in before.waiting:
        if request.promise is None or (tried := after.requests.get(request.id)) is None:
            continue
        if tried.promise is None or tried.promise > request.promise:
            losses.setdefault(request.id, _promise_given_up(request, tried))
    # What waits for a job is cancelled only when that job's processes are gone.
    stopped = (after.requests[id] for id in losses if id in after.requests)
    ending = [request for request in stopped if request.stopping and not _runs_again(request)]
    to_cancel += list(_ended_with(after, ending + to_cancel))
    waiting = {job.id: job for job in to_cancel if job.state is not State.RUNNING}
    others = (loss for id, loss in losses.items() if id not in waiting)
    return [*others, *_cancelled(waiting.values())]


def of_cancelling(plan: Plan, ids: Iterable[int]) -> list[Loss]:
    named = [request for id in ids for request in plan.named(id)]
    return _cancelled([*named, *_ended_with(plan, named)])


def of_holding(plan: Plan, ids: Iterable[int]) -> list[Loss]:
    named = (request for id in ids for request in plan.named(id))
    waiting = (request for request in named if request.state is not State.RUNNING)
    return [_promise_given_up(request) for request in waiting if request.promise is not None]


def _runs_again(request: Request) -> bool:
    return request.state is not State.RUNNING or request.stopping is State.PLANNED


def _ended_with(plan: Plan, requests: list[Request]) -> Iterator[Request]:
    """The jobs in these reservations, the requests that need these to complete, and so on."""
    pending, seen, parents = list(requests), {request.id for request in requests}, set[int]()
    while pending:
        request = pending.pop()
        others = [job for job in plan.contents(request) if job.terms.inside == request.id]
        for id in {request.id, request.array_id or request.id} - parents:
            parents.add(id)
            others += (it for it in plan.dependants.get(id, {}).values() if id in it.terms.after)
        for other in others:
            if other.id not in seen:
                seen.add(other.id)
                pending.append(other)
                yield other


def _cancelled(requests: Iterable[Request]) -> list[Loss]:
    """Several elements of an array are one loss, which stays the same as they start and end."""
    groups: dict[int, list[Request]] = {}
    for request in requests:
        groups.setdefault(request.array_id or request.id, []).append(request)
    losses = []
    for id, group in groups.items():
        running = sum(request.state is State.RUNNING for request in group)
        if len(group) > 1:
            text = f"{running} running and {len(group) - running} waiting will be cancelled."
            losses.append(Loss(id, EventKind.STOPPING if running else EventKind.ENDED, text))
        elif running:
            losses.append(_stopped(group[0], runs_again=False))
        else:
            losses.append(Loss(group[0].id, EventKind.ENDED, "Will be cancelled before it starts."))
    return losses


def _stopped(request: Request, runs_again: bool) -> Loss:
    nodes = fold_hosts(nodes_of(request.placement))
    if request.is_reservation:
        return Loss(request.id, EventKind.STOPPING, f"Holds {nodes} now, and will be ended.")
    if runs_again:
        return Loss(request.id, EventKind.REQUEUED, f"Runs on {nodes}, and will have to run again.")
    return Loss(request.id, EventKind.STOPPING, f"Runs on {nodes}, and will be killed.")


def _promise_given_up(request: Request, tried: Request | None = None) -> Loss:
    assert request.promise is not None
    text = f"Gives up its promise to start by {stamp(request.promise + request.lead)}"
    if tried and tried.window:
        text += f", and would start at {stamp(tried.window[0])}"
    return Loss(request.id, EventKind.PROMISE_BROKEN, f"{text}.")
