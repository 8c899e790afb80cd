"""The record of a finished job, from which policies and forecasts learn."""

from collections.abc import Sequence
from typing import NamedTuple

from ccs.model.machine import Node
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.terms import Kind, Terms
from ccs.model.time import Seconds


class FinishedRun(NamedTuple):
    user: str
    size: Size
    duration: Seconds
    """The job's time limit."""
    ran: Seconds
    completed: bool = True
    cut_short: bool = False
    """The job was stopped from outside before its limit, so `ran` is only a lower bound."""


def run_of(request: Request) -> FinishedRun | None:
    """Return the run of an ended request, or None if it never ran or is not typical."""
    if request.started is None or request.ended is None or not is_typical(request.terms):
        return None
    ran, attempt = request.ended - request.started, request.current
    ending = request.state, attempt.exit_code, attempt.failure
    return finished_run(request.user, request.size, request.duration, ran, *ending)


def finished_run(
    user: str,
    size: Size,
    duration: Seconds,
    ran: Seconds,
    state: State,
    exit_code: int | None,
    failure: str | None,
) -> FinishedRun:
    """Judge how a job has ended, in the same way when it ends and after a restart."""
    if state is State.FAILED:
        by_itself = failure == "memory" or bool(exit_code and not failure)
    else:
        by_itself = state is State.COMPLETED
    cut_short = not by_itself and ran < duration
    return FinishedRun(user, size, duration, ran, state is State.COMPLETED, cut_short)


def is_typical(terms: Terms) -> bool:
    """Tell whether a request's run time says how long jobs hold the island's resources."""
    return terms.kind is Kind.JOB and not (terms.inside or terms.background or terms.restartable)


def total_of(nodes: Sequence[Node]) -> Size:
    """Return the total size of these nodes."""
    return Size(
        len(nodes),
        sum(node.cpus for node in nodes),
        sum(node.memory_mib for node in nodes),
        sum(len(node.gpus) for node in nodes),
    )
