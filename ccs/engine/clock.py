"""What the passing of time brings: lapses, ends, extensions, warnings, and late releases."""

from collections.abc import Iterable, Iterator

from sortedcontainers import SortedList

from ccs.engine import endings, nodes
from ccs.engine.applications import extended_end
from ccs.engine.changes import extension, longest_limit
from ccs.engine.cycle import Cycle
from ccs.engine.events import Attempt, NodesDown, Notice
from ccs.engine.launch import launch_ready, launch_time
from ccs.engine.maintenance import under_maintenance
from ccs.model.history import Cause, Happening
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.states import RUNNING, State
from ccs.model.time import FOREVER, MINUTE, Instant, Seconds, stamp
from ccs.planner.plan import Plan
from ccs.planner.search import default_time

_MOST_PATIENCE = 5 * MINUTE
_SIGUSR1 = 10


class Agenda:
    """The next instant at which each request needs a look. It is derived, and so never stored."""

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
            if request.started is None and request.terms.at is None and not request.progress.lapses:
                continue  # As nearly all that wait.
            if request.id in plan.requests and (times := [*_appointments(plan, request, now)]):
                due = min(times)
                self._due[request.id] = due
                self._queue.add((due, request.id))

    def due(self, now: Instant) -> list[int]:
        if not self._due or self.first > now:
            return []
        return [id for _, id in self._queue.irange(maximum=(now + 1, 0))]


def _appointments(plan: Plan, request: Request, now: Instant) -> Iterator[Instant]:
    terms, progress = request.terms, request.progress
    if request.stopping:
        return
    if progress.lapses is not None:
        yield progress.lapses
    if request.started is None:
        if request.is_reservation and terms.at is not None:
            yield terms.at + request.duration
        return
    limit_at = request.started + request.duration
    if request.is_reservation:
        yield limit_at
    if progress.withheld:
        if launch_time(request) > now:
            yield launch_time(request)
        return
    if terms.release_idle and progress.idle_since is not None:
        yield progress.idle_since + terms.release_idle
    if notice := notice_for(plan, request):
        last_look = limit_at - max(min(notice // 2, 10), 1)
        if not progress.warned:
            yield limit_at - notice
        elif terms.is_open_ended and last_look > now:  # Whoever needed its resources may be gone.
            yield last_look


def notice_for(plan: Plan, request: Request) -> Seconds:
    """How long before its limit it is extended or warned, or 0 if it is neither."""
    terms = request.terms
    if terms.is_open_ended and not terms.background:
        return terms.warning or max(min(default_time(plan, request) // 4, 10 * MINUTE), 1)
    if terms.extend or terms.restartable or terms.warning or terms.warning_signal:
        shortest = min(request.duration, terms.extend or FOREVER)
        return terms.warning or max(min(shortest // 4, MINUTE), 1)
    return 0


def on_clock(cycle: Cycle, due: Iterable[int]) -> None:
    """The ordinary slots must be complete, if anything is due."""
    plan, now = cycle.plan, cycle.now
    for id in due:
        if request := plan.requests.get(id):
            cycle.decisions.changed[id] = request
            _keep_appointment(cycle, request)
    for end, id in plan.ending_before(now):
        _overstay(cycle, plan.requests[id], end)
    if plan.away and (over := plan.away.keys() - under_maintenance(plan)):
        reason = min(plan.away.pop(name) for name in over)
        nodes.on_nodes_down(cycle, NodesDown(tuple(over), reason))
    if plan.withheld:
        launch_ready(cycle)


def watch_idleness(cycle: Cycle) -> None:
    for request in cycle.decisions.changed.values():
        if not request.terms.release_idle or request.progress.idle_since is not None:
            continue
        if request.shown_state is RUNNING and _is_idle(cycle.plan, request):
            request.progress.idle_since = cycle.now


def _is_idle(plan: Plan, reservation: Request) -> bool:
    return all(job.terms.background for job in plan.contents(reservation))


def _keep_appointment(cycle: Cycle, request: Request) -> None:
    plan, now, terms, progress = cycle.plan, cycle.now, request.terms, request.progress
    if request.stopping:
        return
    if progress.lapses is not None and progress.lapses <= now:
        endings.stop(cycle, request, State.CANCELLED, "it was not confirmed in time")
    elif request.started is None:
        if request.is_reservation and terms.at is not None and terms.at + request.duration <= now:
            endings.stop(cycle, request, State.FAILED, "its time passed before it could begin")
    elif request.is_reservation and request.started + request.duration <= now:
        request.ended = request.started + request.duration
        endings.stop(cycle, request, State.COMPLETED, None)
    elif not progress.withheld:
        if terms.release_idle and now - (progress.idle_since or now) >= terms.release_idle:
            if _is_idle(plan, request):
                idle = format_duration(terms.release_idle)
                endings.stop(cycle, request, State.COMPLETED, f"it stood unused for {idle}")
                return
            progress.idle_since = None
        notice = notice_for(plan, request)
        if notice and now >= request.started + request.duration - notice:
            _extend_or_warn(cycle, request)


def _extend_or_warn(cycle: Cycle, request: Request) -> None:
    plan, terms, progress = cycle.plan, request.terms, request.progress
    if request.id in cycle.rebookings or (progress.warned and not terms.is_open_ended):
        return
    most = longest_limit(plan, request)[0]
    duration = request.duration
    if terms.background or cycle.now >= (request.started or 0) + duration:
        pass
    elif terms.extend and progress.extensions < (terms.extensions or 1):
        duration = min(duration + terms.extend, most)
    elif terms.is_open_ended or terms.restartable:
        step = most if terms.restartable else default_time(plan, request)
        duration = _unneeded_until(plan, request, min(duration + step, most))
    if duration <= request.duration:
        warn(cycle, request)
        return
    _try_extension(cycle, request, duration, push=bool(terms.extend))


def _try_extension(cycle: Cycle, request: Request, duration: Seconds, push: bool) -> None:
    rebooking = extension(cycle, request, duration, push, Cause.AUTOMATIC)
    extend = rebooking.granted

    def granted() -> None:
        request.progress.extensions += bool(request.terms.extend)
        extend()

    def decline(_: str) -> None:
        """The ordinary requests are out by now, so this is all that the promises leave."""
        less = _unneeded_until(cycle.plan, request, duration) if push else 0
        if less > request.duration:
            _try_extension(cycle, request, less, push=False)
        else:
            warn(cycle, request)

    rebooking.granted, rebooking.decline = granted, decline
    cycle.rebookings[request.id] = rebooking


def _unneeded_until(plan: Plan, request: Request, most: Seconds) -> Seconds:
    """The longest limit that moves no slot at all, except of what waits for this very job."""
    slot, claims = plan.booked[request.id].slot, plan.booked[request.id].claims
    heirs: dict[int, Request] = {}
    parents = [request]
    for parent in parents:
        for id in (parent.id, parent.array_id):
            new = {k: r for k, r in plan.dependants.get(id or 0, {}).items() if k not in heirs}
            heirs |= new
            parents += new.values()
    with plan.without(heirs.values()):
        shortages = (profile.first_short(amount, slot.end) for profile, amount in claims)
        needed = min(shortages, default=FOREVER)  # On drained nodes it has no claims.
    # They move with it, and must not be pushed into anyone either.
    ends = (plan.booked[id].end for id in heirs if id in plan.booked)
    needed -= max(max(ends, default=0) - slot.end, 0)
    return min(most, needed - extended_end(plan, request, 0))


def warn(cycle: Cycle, request: Request, at: Instant | None = None) -> None:
    terms = request.terms
    if request.progress.warned or request.stopping or request.started is None:
        return
    request.progress.warned = True
    text = f"Will be stopped at {stamp(at or request.started + request.duration)}"
    if at:
        text += ", when its resources are needed"
    elif terms.restartable:
        text += ", when its piece is over"
    elif terms.is_open_ended or request.progress.extensions < (
        terms.extensions or bool(terms.extend)
    ):
        text += ": it cannot be extended"
    cycle.note(request, Happening.WARNED, f"{text}.")
    if not request.is_reservation:
        number = terms.warning_signal or _SIGUSR1
        attempt = Attempt(request.id, request.attempt)
        cycle.decisions.signals.append(
            Notice(attempt, number, terms.if_caught or not terms.warning_signal)
        )


def _overstay(cycle: Cycle, request: Request, end: Instant) -> None:
    """Reaching the limit is not a release. Each guess at the delay doubles, to repair seldom."""
    assert request.slot is not None
    late = cycle.now - min(extended_end(cycle.plan, request, request.duration), end)
    slot = request.slot._replace(end=cycle.now + min(max(late, 2), _MOST_PATIENCE))
    cycle.change_running(request, slot, request.placement)
    cycle.harm(f"{request.id} was late in releasing its resources")
