"""The queuing systems that planning is compared with. No island runs them."""

import bisect
import heapq
from collections.abc import Iterator

from ccs.model.time import FOREVER, Instant
from ccs.simulator.queue_machines import QueueMachine
from ccs.simulator.scenario import Arrival, NodeEvent
from ccs.simulator.trace import Segment, Trace


class Queue:
    """A plain queue, which starts its first job for as long as that job fits."""

    def __init__(self, machine: QueueMachine, trace: Trace) -> None:
        self.trace = trace
        self._machine = machine
        self._waiting: list[Arrival] = []
        self._running: list[tuple[Instant, int, Arrival]] = []
        """A heap of ends, each with its job's position."""

    @property
    def wake_at(self) -> Instant:
        return self._running[0][0] if self._running else FOREVER

    def step(self, node_events: list[NodeEvent], arrived: list[Arrival], now: Instant) -> None:
        while self._running and self._running[0][0] == now:
            _, position, arrival = heapq.heappop(self._running)
            job = arrival.job
            self._machine.finish(position)
            self._on_stop(arrival, now)
            self.trace.add(Segment(position, now - job.run, now, job.cpus, job.cpus * job.run))
            self.trace.finish(position, now)
        for _, node, down in node_events:
            if down:
                self._run_again(self._machine.fail(node), now)
            else:
                self._machine.mend(node)
        for arrival in arrived:
            if refusal := self._machine.admit(arrival):
                self.trace.refuse(arrival.job, refusal)
            else:
                self._enqueue(arrival)
        for arrival in self._start(now):
            heapq.heappush(self._running, (now + arrival.job.run, arrival.position, arrival))

    def _run_again(self, lost: list[int], now: Instant) -> None:
        for end, position, arrival in self._running:
            if position in lost:
                self.trace.add(Segment(position, end - arrival.job.run, now, arrival.job.cpus, 0))
                self.trace.lost_attempts += 1
                self._on_stop(arrival, now)
                self._enqueue(arrival)
        self._running = sorted(each for each in self._running if each[1] not in lost)

    def _enqueue(self, arrival: Arrival) -> None:
        bisect.insort(self._waiting, arrival)

    def _on_stop(self, arrival: Arrival, now: Instant) -> None:
        """A job has ended or lost its node. A queue that counts usage needs to know."""

    def check(self) -> None:
        self._machine.check()

    def _start(self, now: Instant) -> Iterator[Arrival]:
        while self._waiting and self._machine.start(self._waiting[0], now):
            yield self._waiting.pop(0)


class Easy(Queue):
    """A queue in which any job may jump ahead, as long as it does not delay the head."""

    def _start(self, now: Instant) -> Iterator[Arrival]:
        yield from super()._start(now)
        if len(self._waiting) < 2:
            return
        with self._machine.keeping_slot(self._waiting[0], now):
            backfilled = [
                arrival for arrival in self._behind() if self._machine.start(arrival, now)
            ]
        for arrival in backfilled:
            del self._waiting[bisect.bisect_left(self._waiting, arrival)]
            yield arrival

    def _behind(self) -> list[Arrival]:
        return self._waiting[1:]


class EasyShortestFirst(Easy):
    """EASY, with the shortest job backfilled first."""

    def _behind(self) -> list[Arrival]:
        return sorted(self._waiting[1:], key=lambda arrival: arrival.job.estimate)
