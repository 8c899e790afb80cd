"""What the agents report of processes that have ended."""

from dataclasses import replace

from ccs.engine import endings, nodes
from ccs.engine.cycle import Cycle
from ccs.engine.events import Attempt, Finished, Outcome
from ccs.engine.launch import SETUP, chore_attempt
from ccs.model.request import Request
from ccs.model.states import State


def on_finished(cycle: Cycle, event: Finished) -> None:
    cycle.decisions.forgets.append(Attempt(event.id, event.attempt, event.chore))
    job = cycle.plan.requests.get(event.id)
    if job is None or job.started is None or job.attempt != event.attempt:
        if not event.id:  # An epilog has failed on a node that its job had given back.
            _drain_unfit(cycle, event)
        return  # Heard before.
    if event.chore:
        _on_chore_done(cycle, job, event)
    elif not job.progress.withheld:
        job.ended = min(max(event.ended or cycle.now, job.started), cycle.now)
        job.exit_code = event.exit_code
        _measure(job, event)
        was_known = cycle.plan.down.issuperset(node for node, _ in event.unfit)
        if event.outcome is Outcome.UNFIT and was_known and job.within:
            # Its reservation would give it the same node again and again.
            event = replace(event, outcome=Outcome.LOST)
        endings.processes_are_gone(cycle, job, *_verdict(job, event))
    if event.unfit or cycle.plan.down:
        _drain_unfit(cycle, event)


def _drain_unfit(cycle: Cycle, event: Finished) -> None:
    for node, problem in event.unfit:
        nodes.change(cycle, [node], drained=problem)
    nodes.vacate(cycle)


def _measure(job: Request, event: Finished) -> None:
    progress = job.progress
    progress.failure = progress.failure or event.failure
    if event.cpu_time_ms is not None:
        progress.cpu_time_ms = (progress.cpu_time_ms or 0) + event.cpu_time_ms
    if event.peak_memory_mib is not None:
        progress.peak_memory_mib = max(progress.peak_memory_mib or 0, event.peak_memory_mib)


def _verdict(job: Request, event: Finished) -> tuple[State, str | None]:
    """PLANNED if it is to run again."""
    progress, terms = job.progress, job.terms
    if event.outcome is Outcome.EXITED and not (job.stopping or terms.restartable):
        return _own_end(event)
    ran = (job.ended or 0) - (job.started or 0)
    was_first = not event.stopped and (job.ended or 0) < (progress.stopped or 0)
    ended_by_itself = event.outcome is Outcome.EXITED and was_first
    if job.stopping and (progress.failure == "node-lost" or not ended_by_itself):
        if job.stopping is State.PLANNED and terms.restartable:
            progress.used = min(progress.used + ran, (terms.duration or 0) - 1)
        return job.stopping, job.reason
    if event.outcome is Outcome.UNFIT:
        return State.PLANNED, event.reason or "a node was not fit for it"
    if event.outcome is Outcome.LOST:
        return endings.after_loss(job, event.reason or "its processes were lost")
    timed_out = event.outcome is Outcome.TIMED_OUT
    if terms.restartable and (timed_out or (progress.warned and event.exit_code)):
        progress.used += job.duration if timed_out else max(ran, 1)
        if progress.used < (terms.duration or 0):
            return State.PLANNED, "its piece is over"
        return State.TIMEOUT, "it has used up its time"
    if timed_out and progress.cut_short and (terms.deadline or progress.losses < terms.requeue):
        return endings.after_loss(job, progress.cut_short)
    if timed_out:
        return State.TIMEOUT, progress.cut_short or event.reason or "it reached its time limit"
    return _own_end(event)


def _own_end(event: Finished) -> tuple[State, str | None]:
    return State.FAILED if event.exit_code or event.failure else State.COMPLETED, event.reason


def _on_chore_done(cycle: Cycle, request: Request, event: Finished) -> None:
    chores = request.progress.chores
    node = next((n for n in chores if chore_attempt(request, n).chore == event.chore), None)
    if node is None:
        return
    step = chores.pop(node)
    cycle.decisions.changed[request.id] = request
    if event.outcome is Outcome.EXITED and not event.exit_code:
        nodes.change(cycle, [node], deployed=request.terms.deploy if step == SETUP else None)
    elif step != SETUP or not request.stopping:  # A setup that was told to stop has not failed.
        how = "took too long" if event.outcome is Outcome.TIMED_OUT else "failed"
        reason = f"the {step} of {request.terms.deploy} {how}"
        nodes.lose(cycle, frozenset({node}), f"{reason} on {node}", drained=reason)
    endings.wind_up(cycle, request)
