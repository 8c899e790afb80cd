"""The clock: it jumps from event to event, and tells a scheduler the news."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from ccs.model.errors import CcsError
from ccs.model.time import FOREVER, Instant
from ccs.simulator.scenario import Arrival, NodeNews
from ccs.simulator.trace import Trace


@dataclass(slots=True)
class News:
    """What comes from outside at one instant. The jobs that end then count before either."""

    nodes: list[NodeNews] = field(default_factory=list)
    arrived: list[Arrival] = field(default_factory=list)


class Scheduler(Protocol):
    """It runs the jobs, and writes what becomes of them into its trace."""

    trace: Trace

    @property
    def wake_at(self) -> Instant:
        """When it has something to do without any news, or FOREVER."""

    def step(self, news: News, now: Instant) -> None: ...
    def check(self) -> None: ...


class RuleBroken(CcsError):
    """A scheduler did what it must not. This is a fault of ccs, whatever the log or the policy."""


def replay(
    arrivals: Iterator[Arrival],
    failures: Iterable[NodeNews],
    scheduler: Scheduler,
    check: bool = False,
    on_finish: Callable[[int], None] = lambda count: None,
) -> None:
    trace = scheduler.trace
    arrival = next(arrivals, None)
    node_news = deque(failures)
    while left := trace.left:
        now = min(
            scheduler.wake_at,
            node_news[0].at if node_news else FOREVER,
            arrival.at if arrival else FOREVER,
        )
        if now == FOREVER:
            raise RuleBroken(f"The machine is idle, but {left:,} of the jobs never start.")
        news = News()
        while node_news and node_news[0].at == now:
            news.nodes.append(node_news.popleft())
        while arrival and arrival.at == now:
            news.arrived.append(arrival)
            arrival = next(arrivals, None)
        _step(scheduler, news, now, check)
        if trace.left < left:
            on_finish(left - trace.left)


def _step(scheduler: Scheduler, news: News, now: Instant, check: bool) -> None:
    began = time.thread_time()
    try:
        scheduler.step(news, now)
        seconds = time.thread_time() - began
        if check:
            scheduler.check()
    except AssertionError as error:
        raise RuleBroken(f"A rule of the plan is broken at second {now}: {error}") from error
    trace = scheduler.trace
    trace.replans += 1
    trace.replan_seconds += seconds
    trace.longest_replan_seconds = max(trace.longest_replan_seconds, seconds)
