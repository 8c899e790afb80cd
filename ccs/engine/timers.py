"""What the passing of time brings: lapses, ends, extensions, warnings, and late releases."""

from collections.abc import Iterable, Iterator

from sortedcontainers import SortedList

from ccs.engine import ending, nodes
from ccs.engine.cycle import Cycle
from ccs.engine.events import NodesDown
from ccs.engine.extensions import extend_or_warn, notice_for
from ccs.engine.launch import launch_ready, launch_time
from ccs.engine.maintenance import under_maintenance
from ccs.engine.time_limits import extended_end
from ccs.model.attempt import Ending, Executing
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.states import RUNNING, State
from ccs.model.time import FOREVER, MINUTE, Instant
from ccs.planner.plan import Plan

_LONGEST_DELAY_GUESS = 5 * MINUTE


class Timers:
    """When each request is next due. The timers are derived, and so are never stored."""

    def __init__(self) -> None:
        self._due: dict[int, Instant] = {}
        self._queue: SortedList[tuple[Instant, int]] = SortedList()

    @property
    def first(self) -> Instant:
        return self._queue[0][0] if self._due else FOREVER

    def update(self, plan: Plan, requests: Iterable[Request], now: Instant) -> None:
        for request in requests:
            if request.id in self._due:
                self._queue.remove((self._due.pop(request.id), request.id))
            if request.current.started is None and request.terms.at is None and not request.lapses:
                continue  # Nearly all waiting requests have no timer.
            if request.id in plan.requests and (times := [*_due_times(plan, request, now)]):
                due = min(times)
                self._due[request.id] = due
                self._queue.add((due, request.id))

    def due(self, now: Instant) -> list[int]:
        if not self._due or self.first > now:
            return []
        return [id for _, id in self._queue.irange(maximum=(now + 1, 0))]


def _due_times(plan: Plan, request: Request, now: Instant) -> Iterator[Instant]:
    terms, phase = request.terms, request.current.phase
    if isinstance(phase, Ending):
        return
    if request.lapses is not None:
        yield request.lapses
    if request.started is None:
        if request.is_reservation and terms.at is not None:
            yield terms.at + request.duration
        return
    limit_at = request.started + request.duration
    if request.is_reservation:
        yield limit_at
    if not isinstance(phase, Executing):
        if launch_time(request) > now:
            yield launch_time(request)
        return
    if terms.release_idle and phase.idle_since is not None:
        yield phase.idle_since + terms.release_idle
    if not request.current.preemption and (notice := notice_for(plan, request)):
        last_look = limit_at - max(min(notice // 2, 10), 1)
        if not request.current.warned:
            yield limit_at - notice
        elif terms.is_open_ended and last_look > now:  # Whoever needed its resources may be gone.
            yield last_look


def on_clock(cycle: Cycle, due: Iterable[int]) -> None:
    """Act on what is due. If anything is, the caller must first plan all ordinary slots."""
    plan, now = cycle.plan, cycle.now
    requests = [plan.requests[id] for id in due if id in plan.requests]
    for request in requests:
        cycle.decisions.changed[request.id] = request
        if not request.state.is_final:
            _on_due(cycle, request)
    if requests:
        extend_or_warn(cycle, requests)
    for end, id in plan.ending_before(now):
        _prolong_overdue(cycle, plan.requests[id], end)
    if plan.away and (over := plan.away.keys() - under_maintenance(plan)):
        reason = min(plan.away.pop(name) for name in over)
        nodes.on_nodes_down(cycle, NodesDown(tuple(over), reason))
    if plan.unlaunched:
        launch_ready(cycle)


def watch_idleness(cycle: Cycle) -> None:
    for request in cycle.decisions.changed.values():
        if not request.terms.release_idle or request.current.phase != Executing(idle_since=None):
            continue
        if request.shown_state is RUNNING and _is_idle(cycle.plan, request):
            request.current.enter(Executing(idle_since=cycle.now))


def _is_idle(plan: Plan, reservation: Request) -> bool:
    return all(job.terms.background for job in plan.contents(reservation))


def _on_due(cycle: Cycle, request: Request) -> None:
    plan, now, terms, phase = cycle.plan, cycle.now, request.terms, request.current.phase
    if isinstance(phase, Ending):
        return
    if request.lapses is not None and request.lapses <= now:
        ending.stop(cycle, request, State.CANCELLED, "it was not confirmed in time")
    elif request.started is None:
        if request.is_reservation and terms.at is not None and terms.at + request.duration <= now:
            ending.stop(cycle, request, State.FAILED, "its time passed before it could begin")
    elif request.is_reservation and request.started + request.duration <= now:
        request.current.ended = request.started + request.duration
        ending.stop(cycle, request, State.COMPLETED, None)
    elif terms.release_idle and isinstance(phase, Executing):
        if now - (phase.idle_since or now) < terms.release_idle:
            return
        if _is_idle(plan, request):
            idle = format_duration(terms.release_idle)
            ending.stop(cycle, request, State.COMPLETED, f"it stood unused for {idle}")
        else:
            request.current.enter(Executing(idle_since=None))


def _prolong_overdue(cycle: Cycle, request: Request, end: Instant) -> None:
    """Prolong the slot of work that is still there at its end.

    Each guess at the delay is twice the last, so that the plan is seldom repaired.
    """
    assert request.slot is not None
    late = cycle.now - min(extended_end(cycle.plan, request, request.duration), end)
    slot = request.slot._replace(end=cycle.now + min(max(late, 2), _LONGEST_DELAY_GUESS))
    cycle.change_running(request, slot, request.placement)
    cycle.needs_repair(f"{request.id} was late in releasing its resources")
