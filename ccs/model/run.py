"""What a job that has ended teaches about those to come."""

from collections.abc import Sequence
from typing import NamedTuple

from ccs.model.machine import Node
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.terms import Kind, Terms
from ccs.model.time import Seconds


class Run(NamedTuple):
    user: str
    size: Size
    duration: Seconds
    """Its time limit."""
    ran: Seconds
    completed: bool = True


def run_of(request: Request) -> Run | None:
    """Of a request that has ended, if it ran."""
    if request.started is None or request.ended is None or not is_typical(request.terms):
        return None
    ran, completed = request.ended - request.started, request.state is State.COMPLETED
    return Run(request.user, request.size, request.duration, ran, completed)


def is_typical(terms: Terms) -> bool:
    """Whether its run time says something about how long jobs hold the island's resources."""
    return terms.kind is Kind.JOB and not (terms.inside or terms.background or terms.restartable)


def total_of(nodes: Sequence[Node]) -> Size:
    """What sizes are measured against."""
    return Size(
        len(nodes),
        sum(node.cpus for node in nodes),
        sum(node.memory_mib for node in nodes),
        sum(len(node.gpus) for node in nodes),
    )
