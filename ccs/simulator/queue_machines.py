"""The machine under a queue: bare processors, or the nodes of an island."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from ccs.model.errors import CcsError
from ccs.model.limits import HORIZON
from ccs.model.machine import Island
from ccs.model.slot import Slot
from ccs.model.terms import ResourceRequest, Terms
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.admission import admit
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.plan import Plan
from ccs.planner.search_bounds import Search
from ccs.planner.slot_query import earliest
from ccs.simulator.machine import Demands
from ccs.simulator.scenario import Arrival
from ccs.simulator.workload import Job


class QueueMachine(Protocol):
    """A machine as a queue sees it: the present, and at most one slot in the future."""

    def admit(self, arrival: Arrival) -> str | None:
        """Return why the job can never run, or None if it can."""

    def start(self, arrival: Arrival, now: Instant) -> bool:
        """Start the job if it fits now, and return whether it did."""

    def finish(self, position: int) -> None: ...

    def keeping_slot(self, arrival: Arrival, now: Instant) -> AbstractContextManager[None]:
        """While this lasts, nothing starts that would delay the job's earliest start."""

    def fail(self, node: int) -> list[int]:
        """Take a node down, and return the jobs that are lost with it and now removed."""

    def mend(self, node: int) -> None: ...

    def check(self) -> None: ...


class Processors:
    """A machine as a processor count. It shares no code with the planner, which it checks."""

    def __init__(self, processors: int) -> None:
        self._up = self._free = processors
        self._running: dict[int, tuple[Instant, int]] = {}
        """The estimated end and the width of each running job."""
        self._shadow, self._spare = FOREVER, 0
        """When the head will fit, and the processors that it leaves over then."""

    def admit(self, arrival: Arrival) -> None:
        return None

    def start(self, arrival: Arrival, now: Instant) -> bool:
        job = arrival.job
        if job.cpus > self._free:
            return False
        if now + job.estimate > self._shadow:
            if job.cpus > self._spare:
                return False
            self._spare -= job.cpus
        self._free -= job.cpus
        self._running[arrival.position] = now + job.estimate, job.cpus
        return True

    def finish(self, position: int) -> None:
        self._free += self._running.pop(position)[1]

    @contextmanager
    def keeping_slot(self, arrival: Arrival, now: Instant) -> Iterator[None]:
        self._shadow, self._spare = self._earliest(arrival.job)
        yield
        self._shadow = FOREVER

    def _earliest(self, job: Job) -> tuple[Instant, int]:
        start, free = FOREVER, self._free
        for end, cpus in sorted(self._running.values()):
            if end > start:
                break
            free += cpus
            if free >= job.cpus:
                start = end
        return start, free - job.cpus

    def fail(self, node: int) -> list[int]:
        """A count has no nodes, so the running jobs are laid side by side to see which is hit."""
        hit = node % self._up
        self._up -= 1
        self._free -= 1
        for position, (_, cpus) in self._running.items():
            if (hit := hit - cpus) < 0:
                self.finish(position)
                return [position]
        return []

    def mend(self, node: int) -> None:
        self._up += 1
        self._free += 1

    def check(self) -> None:
        busy = sum(cpus for _, cpus in self._running.values())
        assert busy == self._up - self._free <= self._up, f"{busy} of {self._up} processors busy"


def next_multiple(instant: Instant, step: Seconds) -> Instant:
    return -(-instant // step) * step


class Nodes:
    """A machine on the planner's own pools, so a queue fits memory and GPUs just as a plan does."""

    def __init__(self, island: Island, resolution: Seconds = 1) -> None:
        """Each booking ends at a multiple of `resolution`, and each reservation begins at one."""
        self._resolution = resolution
        self._plan = Plan(island)
        self._space = self._plan.space
        self._demands = Demands(island)
        self._admitted: dict[int, ResourceRequest] = {}
        self._searches: dict[int, Search] = {}
        self._running: dict[int, Slot] = {}

    def admit(self, arrival: Arrival) -> str | None:
        try:
            job, demands = arrival.job, self._demands
            terms = Terms(
                demands.of(job), job.estimate, account=demands.account(job), qos=demands.qos(job)
            )
            request = admit(self._plan, arrival.position + 1, arrival.job.user, terms, arrival.at)
        except CcsError as error:
            return str(error)
        self._admitted[arrival.position] = request.terms.demand
        return None

    def start(self, arrival: Arrival, now: Instant) -> bool:
        if booked := self._book(arrival, now, latest=now):
            self._running[arrival.position] = booked.slot
            del self._searches[arrival.position]
        return booked is not None

    def fits(self, arrival: Arrival, now: Instant) -> bool:
        return self._search(arrival).find(self._length(arrival, now), now, now) == now

    def finish(self, position: int) -> None:
        self._add(self._running.pop(position), +1)
        del self._admitted[position]

    @contextmanager
    def keeping_slot(self, arrival: Arrival, now: Instant) -> Iterator[None]:
        with self.reserving(now, now + HORIZON) as reserve:
            reserve(arrival)
            yield

    @contextmanager
    def reserving(self, now: Instant, latest: Instant) -> Iterator[Callable[[Arrival], None]]:
        """Give a function that books a job's earliest later start, for as long as this lasts."""
        after, reserved = next_multiple(now + 1, self._resolution), []
        yield lambda arrival: reserved.append(self._book(arrival, after, latest))
        for booked in filter(None, reserved):
            booked.give_back()

    def fail(self, node: int) -> list[int]:
        name = self._plan.island.nodes[node].name
        pool = next(pool for pool in self._space.pools.values() if name in pool.names)
        hit, lost = node % (pool.count - len(pool.down)), []
        for position, slot in self._running.items():
            nodes = sum(share.nodes for share in slot.shares if share.pool == pool.name)
            if 0 <= hit < nodes:
                lost.append(position)
            if not pool.is_shared:  # Whole nodes are a count too.
                hit -= nodes
        for position in lost:
            self._add(self._running.pop(position), +1)
        self._space.set_down(frozenset({name}), True)
        self._searches.clear()
        return lost

    def mend(self, node: int) -> None:
        self._space.set_down(frozenset({self._plan.island.nodes[node].name}), False)
        self._searches.clear()

    def check(self) -> None:
        latest_start = max((slot.start for slot in self._running.values()), default=0)
        for slot in self._running.values():
            for profile, _ in self._space.claims(slot.shares):
                assert profile.least(latest_start, FOREVER) >= 0, f"{slot} is booked twice"

    def _search(self, arrival: Arrival) -> Search:
        if (search := self._searches.get(position := arrival.position)) is None:
            search = self._searches[position] = self._space.search(self._admitted[position])
        return search

    def _length(self, arrival: Arrival, start: Instant) -> Seconds:
        return next_multiple(start + arrival.job.estimate, self._resolution) - start

    def _book(self, arrival: Arrival, after: Instant, latest: Instant) -> BookedSlot | None:
        if booked := earliest(self._search(arrival), self._length(arrival, after), after, latest):
            booked.take()
        return booked

    def _add(self, slot: Slot, sign: int) -> None:
        for profile, amount in self._space.claims(slot.shares):
            profile.add(slot.start, slot.end, sign * amount)
