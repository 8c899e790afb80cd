"""What the agents report of processes that have ended."""

from dataclasses import replace

from ccs.engine import ending, nodes
from ccs.engine.cycle import Cycle
from ccs.engine.events import AttemptId, Finished, Outcome
from ccs.engine.launch import SETUP, script_id, script_step
from ccs.model.attempt import Stopping
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.model.states import State


def on_finished(cycle: Cycle, event: Finished) -> None:
    cycle.decisions.forgets.append(AttemptId(event.id, event.attempt, event.chore))
    job = cycle.plan.requests.get(event.id)
    if job is None or job.started is None or job.attempt != event.attempt:
        if not event.id:  # An epilog has failed on a node that its job had given back.
            _drain_unfit(cycle, event)
        return  # The report is a repeat.
    if event.chore:
        _on_script_ended(cycle, job, event)
    elif job.has_processes:
        job.current.ended = min(max(event.ended or cycle.now, job.started), cycle.now)
        job.current.exit_code = event.exit_code
        _measure(job, event)
        if event.outcome is Outcome.UNFIT and job.within and _was_known(cycle, job, event):
            # The job's reservation would give it the same node again and again.
            event = replace(event, outcome=Outcome.LOST)
        ending.processes_are_gone(cycle, job, *_next_state(job, event))
    if event.unfit or cycle.plan.down:
        _drain_unfit(cycle, event)


def _was_known(cycle: Cycle, job: Request, event: Finished) -> bool:
    """Whether the unfit node was out of service already. A full spool names no node."""
    if event.unfit:
        return cycle.plan.down.issuperset(node for node, _ in event.unfit)
    return not cycle.plan.down.isdisjoint(nodes_of(job.placement))


def _drain_unfit(cycle: Cycle, event: Finished) -> None:
    for node, problem in event.unfit:
        nodes.change(cycle, [node], drained=problem)
    nodes.vacate(cycle)


def _measure(job: Request, event: Finished) -> None:
    job.current.failure = job.current.failure or event.failure
    if event.cpu_time_ms is not None:
        cpu_time_ms = (job.usage.cpu_time_ms or 0) + event.cpu_time_ms
        job.usage = job.usage._replace(cpu_time_ms=cpu_time_ms)
    if event.peak_memory_mib is not None:
        peak = max(job.usage.peak_memory_mib or 0, event.peak_memory_mib)
        job.usage = job.usage._replace(peak_memory_mib=peak)
    if totals := event.gpu_totals:
        job.usage = job.usage._replace(gpu_totals=totals.plus(job.usage.gpu_totals))


def _next_state(job: Request, event: Finished) -> tuple[State, str | None]:
    """The state that the job takes, and why. With PLANNED, it runs again."""
    attempt, phase, terms = job.current, job.current.phase, job.terms
    if event.outcome is Outcome.EXITED and not (job.stopping or terms.restartable):
        if attempt.preemption and terms.asks_for_signal:
            # A program that saves its work and exits on the signal is not done.
            return State.PLANNED, attempt.preemption.reason
        return _state_after_exit(event)
    ran = (job.ended or 0) - (job.started or 0)
    if isinstance(phase, Stopping):
        was_first = not event.stopped and (job.ended or 0) < phase.since
        ended_by_itself = event.outcome is Outcome.EXITED and was_first
        ended_by_itself &= terms.restartable or not (attempt.preemption and terms.asks_for_signal)
        if attempt.failure == "node-lost" or not ended_by_itself:
            if phase.outcome is State.PLANNED and terms.restartable:
                run_time = min(job.usage.run_time + ran, (terms.duration or 0) - 1)
                job.usage = job.usage._replace(run_time=run_time)
            return phase.outcome, job.reason
    if event.outcome is Outcome.UNFIT:
        return State.PLANNED, event.reason or "a node was not fit for it"
    if event.outcome is Outcome.LOST:
        return ending.after_loss(job, event.reason or "its processes were lost")
    timed_out = event.outcome is Outcome.TIMED_OUT
    if terms.restartable and (timed_out or (attempt.warned and event.exit_code)):
        run_time = job.usage.run_time + (job.duration if timed_out else max(ran, 1))
        job.usage = job.usage._replace(run_time=run_time)
        if run_time < (terms.duration or 0):
            return State.PLANNED, "its piece is over"
        return State.TIMEOUT, "it has used up its time"
    if timed_out and attempt.cut_short and (terms.deadline or job.losses < terms.requeue):
        return ending.after_loss(job, attempt.cut_short)
    if timed_out:
        return State.TIMEOUT, attempt.cut_short or event.reason or "it reached its time limit"
    return _state_after_exit(event)


def _state_after_exit(event: Finished) -> tuple[State, str | None]:
    if event.stopped and not event.exit_code:  # `ccs down --kill` bypasses the managers.
        return State.FAILED, event.reason or "it was stopped before it had ended"
    return State.FAILED if event.exit_code or event.failure else State.COMPLETED, event.reason


def _on_script_ended(cycle: Cycle, request: Request, event: Finished) -> None:
    step, busy = script_step(request), request.current.script_nodes
    node = next((n for n in busy if script_id(request, n).chore == event.chore), None)
    if node is None:
        return
    request.current.end_script(node)
    cycle.decisions.changed[request.id] = request
    if event.outcome is Outcome.EXITED and not event.exit_code:
        nodes.change(cycle, [node], deployed=request.terms.deploy if step == SETUP else None)
    elif step != SETUP or not request.stopping:  # A setup that was told to stop has not failed.
        how = "took too long" if event.outcome is Outcome.TIMED_OUT else "failed"
        reason = f"the {step} of {request.terms.deploy} {how}"
        nodes.lose(cycle, frozenset({node}), f"{reason} on {node}", drained=reason)
    ending.continue_ending(cycle, request)
