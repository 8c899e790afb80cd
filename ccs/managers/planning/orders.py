"""The engine's decisions as orders for the agents, and their news as events."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from ccs.engine import events
from ccs.engine.events import Attempt, Decisions, Event, Finished, NodesDown, NodesUp, Outcome
from ccs.model.machine import Planning
from ccs.model.request import Request
from ccs.model.states import State
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.v1.request_pb2 import Command
from ccs.store.reader import Reader

_OUTCOMES = {pb.OUTCOME_TIMED_OUT: Outcome.TIMED_OUT, pb.OUTCOME_LOST: Outcome.LOST}


def orders_for(decisions: Decisions, store: Reader) -> pb.Orders:
    command = cache(lambda id: Command.FromString(store.command(id)))
    return pb.Orders(
        starts=[_start(start, command) for start in decisions.starts],
        stops=map(_attempt, decisions.stops),
        signals=[pb.Signal(attempt=_attempt(a), number=number) for a, number in decisions.signals],
        forgets=map(_attempt, decisions.forgets),
    )


def standing_orders(requests: Iterable[Request], planning: Planning, store: Reader) -> pb.Orders:
    """All that should be running, for a machine manager that starts afresh."""
    jobs = [r for r in requests if r.state is State.RUNNING and not r.is_reservation]
    starts = [events.Start.of(job, planning) for job in jobs]
    stops = [Attempt(job.id, job.attempt) for job in jobs if job.stopping]
    return orders_for(Decisions(starts=starts, stops=stops), store)


def events_from(news: pb.News) -> Iterator[Event]:
    for finish in news.finishes:
        yield Finished(
            finish.attempt.id,
            finish.attempt.number,
            _OUTCOMES.get(finish.outcome, Outcome.EXITED),
            finish.exit_code if finish.HasField("exit_code") else None,
            finish.ended or None,
            finish.reason or None,
        )
    if news.nodes_down:
        yield NodesDown(tuple(news.nodes_down), "its agent does not answer")
    if news.nodes_up:
        yield NodesUp(tuple(news.nodes_up))


def _attempt(attempt: Attempt) -> pb.Attempt:
    return pb.Attempt(id=attempt.id, number=attempt.number)


def _start(start: events.Start, command: Callable[[int], Command]) -> pb.Start:
    job = start.request
    assert job.slot is not None
    seats = [
        pb.Seat(
            node=node,
            tasks=share.tasks // share.nodes + (position < share.tasks % share.nodes),
            cores=place.cores,
            gpus=place.gpus,
            memory_mib=share.memory_mib,
        )
        for share, place in zip(job.slot.shares, job.placement, strict=True)
        for position, node in enumerate(place.nodes)
    ]
    return pb.Start(
        attempt=pb.Attempt(id=job.id, number=job.attempt),
        command=command(job.array_id or job.id),
        seats=seats,
        limit=start.limit,
        grace=start.grace,
        gone_by=job.slot.end,
        array_id=job.array_id,
        array_index=job.array_index,
        name=job.terms.name,
    )
