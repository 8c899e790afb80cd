"""The simulated clock, which jumps from event to event and gives a scheduler its inputs."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from ccs.model.errors import CcsError
from ccs.model.time import FOREVER, Instant
from ccs.simulator.scenario import Arrival, NodeEvent
from ccs.simulator.trace import Trace


class Scheduler(Protocol):
    """A scheduler runs the jobs, and writes what becomes of them into its trace."""

    trace: Trace

    @property
    def wake_at(self) -> Instant:
        """When the scheduler next has something to do without any input, or FOREVER."""

    def step(self, node_events: list[NodeEvent], arrived: list[Arrival], now: Instant) -> None:
        """Handle the jobs that end at this instant, and then its inputs."""

    def check(self) -> None: ...


class RuleBroken(CcsError):
    """A scheduler did what it must not. This is a fault of ccs, whatever the log or the policy."""


def replay(
    arrivals: Iterator[Arrival],
    failures: Iterable[NodeEvent],
    scheduler: Scheduler,
    check: bool = False,
    on_finish: Callable[[int], None] = lambda count: None,
) -> None:
    trace = scheduler.trace
    arrival = next(arrivals, None)
    upcoming = deque(failures)
    while left := trace.left:
        now = min(
            scheduler.wake_at,
            upcoming[0].at if upcoming else FOREVER,
            arrival.at if arrival else FOREVER,
        )
        if now == FOREVER:
            raise RuleBroken(f"The machine is idle, but {left:,} of the jobs never start.")
        node_events, arrived = [], []
        while upcoming and upcoming[0].at == now:
            node_events.append(upcoming.popleft())
        while arrival and arrival.at == now:
            arrived.append(arrival)
            arrival = next(arrivals, None)
        began = time.thread_time()
        try:
            scheduler.step(node_events, arrived, now)
            seconds = time.thread_time() - began
            if check:
                scheduler.check()
        except AssertionError as error:
            raise RuleBroken(f"A rule of the plan is broken at second {now}: {error}") from error
        trace.replans += 1
        trace.replan_seconds += seconds
        trace.longest_replan_seconds = max(trace.longest_replan_seconds, seconds)
        if trace.left < left:
            on_finish(left - trace.left)
