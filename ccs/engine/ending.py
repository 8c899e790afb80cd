"""How work ends. It is told to stop, its processes go, its nodes are restored, and then it is gone.

The phases that it passes are in `ccs.model.attempt`.
"""

from dataclasses import replace

from ccs.engine.cycle import Cycle
from ccs.engine.events import AttemptId
from ccs.engine.launch import run_scripts, script_id
from ccs.engine.plan_changes import Restart
from ccs.engine.preemption.overdue import Overdue
from ccs.model.attempt import (
    ENDED,
    NO_AGENT,
    Aborting,
    Attempt,
    Ending,
    Executing,
    Restoring,
    Stopping,
    Waiting,
)
from ccs.model.charge import Charge
from ccs.model.history import Cause, EventKind
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.model.states import BLOCKED, HELD, PLANNED, RUNNING, State
from ccs.model.time import Instant, stamp
from ccs.planner.search import time_left

IN_THE_BACKGROUND = "it runs in the background, whenever resources are idle"
BY_ITS_CLASS = "it is preemptible, and runs whenever resources are idle"
_CAUSES = {State.CANCELLED: Cause.CANCEL, State.FAILED: Cause.FAILURE, PLANNED: Cause.REQUEUE}


def stop(cycle: Cycle, request: Request, state: State, reason: str | None) -> None:
    """End a request as soon as it can be. With the state PLANNED, it runs again afterwards."""
    if request.state is not RUNNING:
        end(cycle, request, state, reason)
        return
    attempt, phase = request.current, request.current.phase
    if isinstance(phase, Ending):
        if phase.outcome is PLANNED and state is not PLANNED:  # An end overrides a requeue.
            _enter(cycle, request, replace(phase, outcome=state), reason)
        return
    if isinstance(phase, Executing):
        _enter(cycle, request, Stopping(state, cycle.now), reason)
    else:
        _enter(cycle, request, Aborting(state, attempt.script_nodes), reason)
    cycle.decisions.stops += (script_id(request, node) for node in attempt.script_nodes)
    if request.is_reservation:
        _stop_contents(cycle, request)
    elif request.has_processes:
        cycle.decisions.stops.append(AttemptId(request.id, request.attempt))
    if request.state is RUNNING and _is_busy(cycle, request):
        text = f"Stopping: {reason or 'its time is over'}."
        cycle.note(request, EventKind.STOPPING, text, _CAUSES.get(state, Cause.LIMIT))
    continue_ending(cycle, request)


def _enter(cycle: Cycle, request: Request, phase: Ending, reason: str | None) -> None:
    request.current.enter(phase)
    request.reason = reason
    cycle.decisions.changed[request.id] = request


def bring_end_forward(cycle: Cycle, job: Request, gone_by: Instant) -> None:
    """Have a running job's nodes kill what is left of it at `gone_by`, if that is sooner."""
    assert job.slot is not None
    if gone_by < job.slot.end:
        cycle.change_running(job, job.slot._replace(end=gone_by), job.placement)
        cycle.tell_agent(job)


def survives_loss(job: Request) -> bool:
    """Whether the job runs again after losing a node. A cut-off node ends only such jobs."""
    terms = job.terms
    is_preemptible = job.preemptible and not job.current.borrowed
    always = terms.restartable or is_preemptible or terms.deadline is not None
    return always or job.losses < terms.requeue


def after_loss(job: Request, reason: str) -> tuple[State, str]:
    state = PLANNED if survives_loss(job) else State.FAILED
    job.losses += 1
    job.current.failure = "node-lost"
    return state, reason


def processes_are_gone(cycle: Cycle, job: Request, state: State, reason: str | None) -> None:
    job.reason = reason
    cycle.decisions.changed[job.id] = job
    _give_nodes_back(cycle, job, state)


def continue_ending(cycle: Cycle, request: Request) -> None:
    """If the request is ending and nothing of it runs any more, take it to its next phase."""
    if (outcome := request.stopping) and not _is_busy(cycle, request):
        _give_nodes_back(cycle, request, outcome)


def _give_nodes_back(cycle: Cycle, request: Request, outcome: State) -> None:
    attempt, slot = request.current, request.slot
    if attempt.ended is None:
        attempt.ended = cycle.now
    if slot and _end_is_unknown(request):  # Otherwise it would be charged for the backup's age.
        attempt.ended = min(attempt.ended, slot.end)
    if slot and _needs_restore(cycle, request):
        run_scripts(cycle, request, Restoring(outcome, tuple(nodes_of(request.placement))))
        end_at = min(cycle.now + request.trail + cycle.plan.island.planning.launch, slot.end)
        cycle.change_running(request, slot._replace(end=end_at), request.placement)
        cycle.note(request, EventKind.DEPLOYING, "Restoring its nodes.")
        cycle.freed = True
    elif outcome is PLANNED:
        _run_again(cycle, request)
    else:
        end(cycle, request, outcome, request.reason)


def _needs_restore(cycle: Cycle, request: Request) -> bool:
    deployment = cycle.plan.deployments.get(request.terms.deploy or "")
    if not (deployment and deployment.restore) or isinstance(request.current.phase, Restoring):
        return False
    # While a preempted job is still on the nodes, the setup has not begun.
    is_blocked = Overdue(cycle.plan, cycle.now).is_on_nodes_of(request)
    return bool(nodes_of(request.placement)) and not is_blocked


def end(cycle: Cycle, request: Request, state: State, reason: str | None) -> None:
    """End the request at once, and cancel all that can now never run, however indirectly."""
    host = cycle.plan.requests.get(request.within or 0)
    ending = [(request, state, reason)]
    while ending:
        request, state, reason = ending.pop()
        if request.state.is_final:
            continue
        attempt = request.current
        if attempt.ended is None:
            attempt.ended = cycle.now
        withdraw(cycle, request)
        request.become(state, reason)
        attempt.enter(ENDED)
        if attempt.started is None or attempt.started > attempt.ended:
            attempt.started, request.placement = None, ()
        cycle.ended.append(request)
        request.slot = request.lapses = None
        if request.terms.deadline is not None:
            _judge_agreement(request, had_started=request.started is not None)
        cycle.note(request, EventKind.ENDED, _end_text(request))
        if state is not State.COMPLETED or cycle.plan.dependants or request.terms.lend:
            ending += (
                (other, State.CANCELLED, why) for other, why in _cancelled_with(cycle, request)
            )
    if host:
        _job_has_left(cycle, host)


def withdraw(cycle: Cycle, request: Request) -> None:
    """Take a request out of the plan, with its slot."""
    if request.is_firm:
        mapping = cycle.decisions.mapping
        mapping.released.append(request.id)
        if mapping.bookings:
            mapping.bookings = [booking for booking in mapping.bookings if booking.id != request.id]
    if request.state is RUNNING:
        cycle.meter(request)
        if prepaid := request.current.prepaid:
            cycle.charges.append(Charge.of(request, -prepaid, request.started or cycle.now))
    cycle.plan.remove(request)
    cycle.imposed.pop(request.id, None)
    dependants = cycle.plan.dependants
    has_dependants = request.id in dependants or request.array_id in dependants
    cycle.freed |= has_dependants or not request.preemptible


def wait_anew(cycle: Cycle, request: Request, state: State, held_by: str | None = None) -> None:
    """Put a withdrawn request back with a new attempt, and with neither slot nor promise."""
    request.become(state)
    request.current = Attempt(Waiting(held_by)) if held_by else Attempt()
    request.slot, request.promise, request.placement = None, None, ()
    request.preemptible = cycle.plan.is_preemptible(request.terms)
    if state is PLANNED and request.preemptible:
        request.become(BLOCKED, IN_THE_BACKGROUND if request.terms.background else BY_ITS_CLASS)
    elif state is PLANNED:
        cycle.unplaced.append(request)
    cycle.plan.add(request)


def _run_again(cycle: Cycle, request: Request) -> None:
    """Requeue the request directly, so that no client sees it final between two attempts."""
    plan, terms, reason = cycle.plan, request.terms, request.reason
    host = plan.requests.get(request.within or 0)
    if terms.inside is not None and host and host.stopping:
        end(cycle, request, State.CANCELLED, f"reservation {host.id} ended")
        return
    may_have_ended, had_bounded_end = _end_is_unknown(request), request.has_bounded_end
    lacks_agent = request.current.failure == NO_AGENT
    withdraw(cycle, request)
    if not terms.work:
        request.duration = time_left(plan, request)
    if may_have_ended:
        request.become(PLANNED)
        wait_anew(cycle, request, HELD)
        text = "Held: it may have ended or been cancelled since the backup that was restored."
        cycle.note(request, EventKind.HELD, text)
    elif lacks_agent:  # It would otherwise be started again at once, and keep others waiting.
        request.become(PLANNED)
        wait_anew(cycle, request, HELD, held_by=NO_AGENT)
        cycle.note(request, EventKind.HELD, f"Held: {reason}. `ccs up` there lets it go on.")
    else:
        wait_anew(cycle, request, PLANNED)
        cycle.note(request, EventKind.REQUEUED, f"Will run again: {reason}.")
    if had_bounded_end and plan.dependants:
        cycle.needs_repair(f"{request.id} has to run again")
    if request.state is not HELD and (terms.deadline is not None or terms.at is not None):
        cycle.needs_repair(reason or f"{request.id} has to run again")
        cycle.admissions.append(
            Restart([request], lambda _: _on_restart_declined(cycle, request, reason))
        )
    if host:
        _job_has_left(cycle, host)


def _end_is_unknown(job: Request) -> bool:
    """Whether the attempt is known only from a backup, and no node has told how it ended."""
    attempt = job.current
    return attempt.is_from_backup and (attempt.exit_code is None or attempt.failure == "node-lost")


def _on_restart_declined(cycle: Cycle, request: Request, reason: str | None) -> None:
    """An agreement runs again only while its deadline can be met, unless it has --requeue."""
    if request.terms.deadline is not None:
        request.breach = f"{reason}, and too little time was left to run it again"
        if request.losses > request.terms.requeue:
            end(cycle, request, State.FAILED, request.breach)


def _job_has_left(cycle: Cycle, reservation: Request) -> None:
    if reservation.terms.release_idle and not reservation.state.is_final:
        if isinstance(reservation.current.phase, Executing):
            reservation.current.enter(Executing(idle_since=None))  # The clock looks at it again.
        cycle.decisions.changed[reservation.id] = reservation
    continue_ending(cycle, reservation)


def _is_busy(cycle: Cycle, request: Request) -> bool:
    if request.current.script_nodes:
        return True
    if request.is_reservation:
        return any(job.state is RUNNING for job in cycle.plan.contents(request))
    return request.has_processes


def _stop_contents(cycle: Cycle, reservation: Request) -> None:
    """Stop the jobs in a reservation. Waiting jobs stay if the reservation is to begin again."""
    reason = f"reservation {reservation.id} ended"
    for job in cycle.plan.contents(reservation):
        if job.state.is_final or reservation.state is not RUNNING:
            continue
        if job.terms.background:
            bring_end_forward(cycle, job, cycle.now)
            stop(cycle, job, PLANNED, reason)
        elif job.state is RUNNING:
            timed_out = reservation.stopping is State.COMPLETED
            stop(cycle, job, State.TIMEOUT if timed_out else State.CANCELLED, reason)
        elif reservation.stopping is not PLANNED:
            end(cycle, job, State.CANCELLED, reason)


def _cancelled_with(cycle: Cycle, request: Request) -> list[tuple[Request, str]]:
    plan = cycle.plan
    to_cancel = [(job, f"reservation {request.id} ended") for job in plan.contents(request)]
    if request.state is not State.COMPLETED:
        for id in filter(None, (request.id, request.array_id)):
            if id not in cycle.failed:
                cycle.failed.add(id)
                dependants = plan.dependants.get(id, {}).values()
                for other in dependants:
                    if id in other.terms.after_failure:
                        other.terms = other.terms.given_failure_of({id})
                        cycle.decisions.changed[other.id] = other
                    if other.terms.deadline and id in other.terms.after:
                        fault = request.breach or request.current.cut_short
                        other.breach = other.breach or fault
                to_cancel += [
                    (r, f"it needed {id} to complete") for r in dependants if id in r.terms.after
                ]
    else:
        for id in filter(None, (request.id, request.array_id)):
            if id not in plan.arrays:  # Another element could still fail.
                others = plan.dependants.get(id, {}).values()
                to_cancel += [
                    (r, f"it needed {id} to fail") for r in others if id in r.terms.after_failure
                ]
    return to_cancel


def _judge_agreement(request: Request, had_started: bool) -> None:
    """The agreement is met if the job had its time before the deadline, even if it failed."""
    deadline = request.terms.deadline
    if deadline is None or request.ended is None:
        return
    by_itself = request.state in (State.COMPLETED, State.FAILED) and had_started
    if request.ended > deadline and had_started:
        request.breach = request.breach or "it ended after its deadline"
    elif by_itself:
        request.breach = None


def _end_text(request: Request) -> str:
    text = "Timed out" if request.state is State.TIMEOUT else request.state.capitalize()
    if request.exit_code:
        text += f" with exit code {request.exit_code}"
    text = f"{text}: {request.reason}." if request.reason else f"{text}."
    if request.terms.deadline is None:
        return text
    breach = request.breach
    outcome = "withdrawn" if request.state is State.CANCELLED else "met"
    outcome = f"violated: {breach}" if breach else outcome
    return f"{text} The agreement to end by {stamp(request.terms.deadline)} was {outcome}."
