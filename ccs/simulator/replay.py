"""The clock: it jumps from event to event, tells a scheduler the news, and notes what it does."""

import heapq
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ccs.model.errors import CcsError
from ccs.model.time import FOREVER, Instant
from ccs.simulator.scenario import Arrival, NodeNews
from ccs.simulator.workload import UNKNOWN, Job, Jobs


@dataclass(slots=True)
class News:
    """All that happens at one instant, in the order in which it counts. Jobs are positions."""

    finished: list[int] = field(default_factory=list)
    nodes: list[NodeNews] = field(default_factory=list)
    arrived: list[Arrival] = field(default_factory=list)


@dataclass(slots=True)
class Moves:
    """What a scheduler does about the news."""

    lost: list[int] = field(default_factory=list)
    """These ran on a node that failed. They wait again, to run from the beginning."""
    refused: dict[int, str] = field(default_factory=dict)
    told: dict[int, Instant] = field(default_factory=dict)
    promised: dict[int, Instant] = field(default_factory=dict)
    started: list[int] = field(default_factory=list)


class Scheduler(Protocol):
    @property
    def wake_at(self) -> Instant | None: ...
    def step(self, news: News, now: Instant) -> Moves: ...
    def check(self) -> None: ...


class Lost(NamedTuple):
    position: int
    start: Instant
    end: Instant


class Trace:
    """What became of the jobs. Each array has an instant for each position, or UNKNOWN."""

    def __init__(self, jobs: Jobs) -> None:
        self.jobs = jobs
        self.starts = array("q", [UNKNOWN]) * len(jobs)
        """Of the attempt that finished."""
        self.told = array("q", self.starts)
        self.refused: dict[int, str] = {}
        self.lost: list[Lost] = []
        self.promises = 0
        self.broken_promises = 0
        self.replans = 0
        self.replan_seconds = 0.0
        self.longest_replan_seconds = 0.0

    def __iter__(self) -> Iterator[tuple[Job, Instant]]:
        """The jobs that ran, each with its start."""
        return (pair for pair in zip(self.jobs, self.starts, strict=True) if pair[1] != UNKNOWN)


class RuleBroken(CcsError):
    """A scheduler did what it must not. This is a fault of ccs, whatever the log or the policy."""


def replay(
    jobs: Jobs,
    arrivals: Iterator[Arrival],
    failures: Iterable[NodeNews],
    scheduler: Scheduler,
    check: bool = False,
    on_finish: Callable[[int], None] = lambda count: None,
) -> Trace:
    trace = Trace(jobs)
    arrival = next(arrivals, None)
    node_news = deque(failures)
    ends: list[tuple[Instant, int]] = []
    # Promises are checked here, against what was said first, and not taken on the planner's word.
    promises: dict[int, Instant] = {}
    left = len(jobs)

    while left:
        wake_at = scheduler.wake_at
        now = min(
            ends[0][0] if ends else FOREVER,
            node_news[0].at if node_news else FOREVER,
            arrival.at if arrival else FOREVER,
            FOREVER if wake_at is None else wake_at,
        )
        if now == FOREVER:
            raise RuleBroken(f"The machine is idle, but {left:,} of the jobs never start.")
        news = News()
        while ends and ends[0][0] == now:
            news.finished.append(heapq.heappop(ends)[1])
        while node_news and node_news[0].at == now:
            news.nodes.append(node_news.popleft())
        while arrival and arrival.at == now:
            news.arrived.append(arrival)
            arrival = next(arrivals, None)

        moves = _step(scheduler, news, now, check, trace)

        for position in moves.lost:
            trace.lost.append(Lost(position, trace.starts[position], now))
            ends.remove((trace.starts[position] + jobs[position].run, position))
            heapq.heapify(ends)
        for position, told in moves.told.items():
            trace.told[position] = told
        for position, promise in moves.promised.items():
            promises.setdefault(position, promise)
        for position in moves.started:
            trace.starts[position] = now
            heapq.heappush(ends, (now + jobs[position].run, position))
            if position in promises:
                trace.promises += 1
                trace.broken_promises += now > promises.pop(position)
        trace.refused |= moves.refused
        if done := len(news.finished) + len(moves.refused):
            left -= done
            on_finish(done)
    return trace


def _step(scheduler: Scheduler, news: News, now: Instant, check: bool, trace: Trace) -> Moves:
    began = time.thread_time()
    try:
        moves = scheduler.step(news, now)
        seconds = time.thread_time() - began
        if check:
            scheduler.check()
    except AssertionError as error:
        raise RuleBroken(f"A rule of the plan is broken at second {now}: {error}") from error
    trace.replans += 1
    trace.replan_seconds += seconds
    trace.longest_replan_seconds = max(trace.longest_replan_seconds, seconds)
    return moves
