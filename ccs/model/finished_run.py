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


def run_of(request: Request) -> FinishedRun | None:
    """Return the run of an ended request, or None if it never ran or is not typical."""
    if request.started is None or request.ended is None or not is_typical(request.terms):
        return None
    ran, completed = request.ended - request.started, request.state is State.COMPLETED
    return FinishedRun(request.user, request.size, request.duration, ran, completed)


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
