"""How work ends. It is told to stop, its processes go, its nodes are restored, and then it is gone.

`withheld` running work has no process: not yet, or no longer.
"""

from ccs.engine.applications import Restart
from ccs.engine.cycle import Cycle
from ccs.engine.events import Attempt
from ccs.engine.launch import RESTORE, chore_attempt, has_squatters_on_its_nodes, order_chores
from ccs.model.history import Cause, Happening
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.model.states import BLOCKED, PLANNED, RUNNING, State
from ccs.model.time import stamp
from ccs.planner.search import time_left

IN_THE_BACKGROUND = "it runs in the background, whenever resources are idle"
_CAUSES = {State.CANCELLED: Cause.CANCEL, State.FAILED: Cause.FAILURE, PLANNED: Cause.REQUEUE}


def stop(cycle: Cycle, request: Request, state: State, reason: str | None) -> None:
    """End a request as soon as it can be. With the state PLANNED, it runs again afterwards."""
    if request.state is not RUNNING:
        end(cycle, request, state, reason)
        return
    first_time = request.stopping is None
    if first_time or (request.stopping is PLANNED and state is not PLANNED):
        request.stopping, request.reason = state, reason
        cycle.decisions.changed[request.id] = request
    if not first_time:
        return
    request.progress.stopped = cycle.now
    cycle.decisions.stops += (chore_attempt(request, node) for node in request.progress.chores)
    if request.is_reservation:
        _clear(cycle, request)
    elif not request.progress.withheld:
        cycle.decisions.stops.append(Attempt(request.id, request.attempt))
    if request.state is RUNNING and _is_busy(cycle, request):
        text = f"Stopping: {reason or 'its time is over'}."
        cycle.note(request, Happening.STOPPING, text, _CAUSES.get(state, Cause.LIMIT))
    wind_up(cycle, request)


def evict(cycle: Cycle, job: Request, gone_by: int, reason: str) -> None:
    """A background job has until `gone_by`, which can be brought forward again later."""
    assert job.slot is not None
    if gone_by < job.slot.end:
        cycle.change_running(job, job.slot._replace(end=gone_by), job.placement)
        cycle.tell_agent(job)
    stop(cycle, job, PLANNED, reason)


def survives_loss(job: Request) -> bool:
    """Whether it runs again if it loses a node now. A node that is cut off ends only such a job."""
    terms = job.terms
    always = terms.restartable or terms.background or terms.deadline is not None
    return always or job.progress.losses < terms.requeue


def after_loss(job: Request, reason: str) -> tuple[State, str]:
    state = PLANNED if survives_loss(job) else State.FAILED
    job.progress.losses += 1
    job.progress.failure = "node-lost"
    return state, reason


def processes_are_gone(cycle: Cycle, job: Request, state: State, reason: str | None) -> None:
    job.progress.withheld = True
    job.stopping, job.reason = state, reason
    cycle.decisions.changed[job.id] = job
    wind_up(cycle, job)


def wind_up(cycle: Cycle, request: Request) -> None:
    """Take the next step, if the request is stopping and the last step is done."""
    if request.state is not RUNNING or not request.stopping or _is_busy(cycle, request):
        return
    plan, progress = cycle.plan, request.progress
    if request.ended is None:
        request.ended = cycle.now
    deployment = plan.deployments.get(request.terms.deploy or "")
    if deployment and deployment.restore and request.slot and not progress.restored:
        progress.restored = progress.withheld = True
        if not has_squatters_on_its_nodes(cycle, request):  # Or else its setup has not begun.
            order_chores(cycle, request, RESTORE, nodes_of(request.placement))
        if progress.chores:
            end_at = min(cycle.now + progress.trail + plan.island.planning.launch, request.slot.end)
            cycle.change_running(request, request.slot._replace(end=end_at), request.placement)
            cycle.note(request, Happening.DEPLOYING, "Restoring its nodes.")
            cycle.freed = True
            return
    if request.stopping is PLANNED:
        _run_again(cycle, request)
    else:
        end(cycle, request, request.stopping, request.reason)


def end(cycle: Cycle, request: Request, state: State, reason: str | None) -> None:
    """Also cancels what can now never run, and so on down the chain."""
    host = cycle.plan.requests.get(request.within or 0)
    ending = [(request, state, reason)]
    while ending:
        request, state, reason = ending.pop()
        if request.state.is_final:
            continue
        if request.ended is None:
            request.ended = cycle.now
        was_running = request.state is RUNNING
        withdraw(cycle, request)
        request.become(state, reason)
        if not was_running or (request.started or 0) > request.ended:
            request.started, request.placement = None, ()
        cycle.ended.append(request)
        request.slot = request.stopping = request.progress.lapses = None
        if request.terms.deadline is not None:
            _judge_agreement(request, had_started=request.started is not None)
        cycle.note(request, Happening.ENDED, _epitaph(request))
        if state is not State.COMPLETED or cycle.plan.dependants or request.terms.lend:
            ending += ((other, State.CANCELLED, why) for other, why in _doomed_by(cycle, request))
    if host:
        _job_has_left(cycle, host)


def withdraw(cycle: Cycle, request: Request) -> None:
    """Take a request out of the plan, with its slot."""
    progress = request.progress
    if request.is_firm:
        mapping = cycle.decisions.mapping
        mapping.released.append(request.id)
        if mapping.bookings:
            mapping.bookings = [booking for booking in mapping.bookings if booking.id != request.id]
    if request.state is RUNNING:
        cycle.meter(request)
        if progress.prepaid:
            cycle.charges.append((request.user, -progress.prepaid, request.started or cycle.now))
        progress.metered, progress.prepaid = None, 0
    cycle.plan.remove(request)
    cycle.facts.pop(request.id, None)
    dependants = cycle.plan.dependants
    has_dependants = request.id in dependants or request.array_id in dependants
    cycle.freed |= has_dependants or not request.terms.background


def wait_anew(cycle: Cycle, request: Request, state: State) -> None:
    """Put a withdrawn request back, with neither slot nor promise."""
    request.become(state)
    request.slot = request.promise = request.started = request.ended = request.stopping = None
    request.placement, request.exit_code = (), None
    if state is PLANNED and request.terms.background:
        request.become(BLOCKED, IN_THE_BACKGROUND)
    elif state is PLANNED:
        cycle.unplaced.append(request)
    cycle.plan.add(request)


def _run_again(cycle: Cycle, request: Request) -> None:
    """Straight back to waiting: no client sees it final between two attempts."""
    plan, progress, terms, reason = cycle.plan, request.progress, request.terms, request.reason
    host = plan.requests.get(request.within or 0)
    if terms.inside is not None and host and host.stopping:
        end(cycle, request, State.CANCELLED, f"reservation {host.id} ended")
        return
    withdraw(cycle, request)
    progress.host = progress.cut_short = progress.stopped = progress.idle_since = None
    progress.failure = None
    progress.withheld = progress.warned = progress.restored = False
    if not terms.work:
        request.duration = time_left(plan, request)
    wait_anew(cycle, request, PLANNED)
    cycle.note(request, Happening.REQUEUED, f"Will run again: {reason}.")
    if terms.has_bounded_end and plan.dependants:
        cycle.harm(f"{request.id} has to run again")
    if terms.deadline is not None or terms.at is not None:
        cycle.harm(reason or f"{request.id} has to run again")
        cycle.admissions.append(Restart([request], lambda _: _too_late(cycle, request, reason)))
    if host:
        _job_has_left(cycle, host)


def _too_late(cycle: Cycle, request: Request, reason: str | None) -> None:
    """An agreement runs again only while its deadline can be met, unless it has --requeue."""
    if request.terms.deadline is not None:
        request.progress.breach = f"{reason}, and too little time was left to run it again"
        if request.progress.losses > request.terms.requeue:
            end(cycle, request, State.FAILED, request.progress.breach)


def _job_has_left(cycle: Cycle, reservation: Request) -> None:
    if reservation.terms.release_idle and not reservation.state.is_final:
        reservation.progress.idle_since = None  # The clock looks at it again.
        cycle.decisions.changed[reservation.id] = reservation
    wind_up(cycle, reservation)


def _is_busy(cycle: Cycle, request: Request) -> bool:
    if request.progress.chores:
        return True
    if request.is_reservation:
        return any(job.state is RUNNING for job in cycle.plan.contents(request))
    return not request.progress.withheld


def _clear(cycle: Cycle, reservation: Request) -> None:
    """Stop the jobs in a reservation. Those that wait stay if it is to begin again."""
    reason = f"reservation {reservation.id} ended"
    for job in cycle.plan.contents(reservation):
        if job.state.is_final or reservation.state is not RUNNING:
            continue
        if job.terms.background:
            evict(cycle, job, cycle.now, reason)
        elif job.state is RUNNING:
            timed_out = reservation.stopping is State.COMPLETED
            stop(cycle, job, State.TIMEOUT if timed_out else State.CANCELLED, reason)
        elif reservation.stopping is not PLANNED:
            end(cycle, job, State.CANCELLED, reason)


def _doomed_by(cycle: Cycle, request: Request) -> list[tuple[Request, str]]:
    plan = cycle.plan
    doomed = [(job, f"reservation {request.id} ended") for job in plan.contents(request)]
    if request.state is not State.COMPLETED:
        for id in filter(None, (request.id, request.array_id)):
            if id not in cycle.failed:
                cycle.failed.add(id)
                dependants = plan.dependants.get(id, {}).values()
                for other in dependants:
                    if other.terms.deadline and id in other.terms.after:
                        fault = request.progress.breach or request.progress.cut_short
                        other.progress.breach = other.progress.breach or fault
                doomed += [
                    (r, f"it needed {id} to complete") for r in dependants if id in r.terms.after
                ]
    return doomed


def _judge_agreement(request: Request, had_started: bool) -> None:
    """It is met if the job had its time before the deadline, whatever it made of that."""
    deadline, progress = request.terms.deadline, request.progress
    if deadline is None or request.ended is None:
        return
    by_itself = request.state in (State.COMPLETED, State.FAILED) and had_started
    if request.ended > deadline and had_started:
        progress.breach = progress.breach or "it ended after its deadline"
    elif by_itself:
        progress.breach = None


def _epitaph(request: Request) -> str:
    text = "Timed out" if request.state is State.TIMEOUT else request.state.capitalize()
    if request.exit_code:
        text += f" with exit code {request.exit_code}"
    text = f"{text}: {request.reason}." if request.reason else f"{text}."
    if request.terms.deadline is None:
        return text
    breach = request.progress.breach
    outcome = "withdrawn" if request.state is State.CANCELLED else "met"
    outcome = f"violated: {breach}" if breach else outcome
    return f"{text} The agreement to end by {stamp(request.terms.deadline)} was {outcome}."
