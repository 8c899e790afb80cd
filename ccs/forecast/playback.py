"""Plays the plan forward, with each job ending when it is expected to.

The real planner only knows time limits, so a job starts early only if its whole limit fits. Slots
do not move here. On archive logs that is as accurate as moving them, and many times faster.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final, TypeAlias

from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.profile import Profile

Resource: TypeAlias = tuple[Hashable, int]
"""A resource's name and its capacity."""
Claims: TypeAlias = tuple[tuple[Resource, int], ...]
"""The amounts that a request takes, with the likeliest bottleneck first."""

_MOST_TRIES: Final = 30_000


@dataclass(slots=True, eq=False)
class PlaybackJob:
    """A request, running or waiting."""

    id: int
    claims: Claims
    start: Instant
    """The start of the request's slot, or FOREVER if it has none."""
    length: Seconds
    runs: Seconds
    """How long after its start the request is expected to hold its resources."""
    ready: Instant = -FOREVER
    parents: frozenset[int] = frozenset()
    array_id: int | None = None


class Playback:
    def __init__(
        self, running: Sequence[PlaybackJob], waiting: Sequence[PlaybackJob], now: Instant
    ) -> None:
        """`waiting` is in the order in which requests get to start early."""
        self._now = now
        self.starts: dict[int, Instant] = {}
        self._events = [(max(it.start + it.runs, now + 1), it.id, it) for it in running]
        """A heap of running requests' expected ends, and of waiting requests' slot starts."""
        self._events += ((max(it.start, now), -it.id, it) for it in waiting if it.start != FOREVER)
        heapq.heapify(self._events)

        bookings: dict[Resource, list[tuple[Instant, Instant, int]]] = defaultdict(list)
        for job in running:
            for resource, amount in job.claims:
                bookings[resource].append((-FOREVER, job.start + job.length, amount))
        self._free = {it: it[1] - sum(each[2] for each in bookings[it]) for it in bookings}
        queues: dict[object, deque[PlaybackJob]] = defaultdict(deque)
        for job in waiting:
            queues[job.claims, job.length, job.ready, job.parents].append(job)
            for resource, amount in job.claims:
                self._free.setdefault(resource, resource[1])
                if job.start != FOREVER:
                    bookings[resource].append((job.start, job.start + job.length, amount))
        self._profiles = {it: Profile.of(it[1], bookings[it]) for it in self._free}
        self._queues = list(queues.values())
        """Queues of identical requests. If the first cannot start, the others are not tried."""
        self._unfinished: dict[int | None, int] = defaultdict(int)
        if any(job.parents for job in waiting):
            for job in (*running, *waiting):
                self._unfinished[job.id] += 1
                self._unfinished[job.array_id] += 1

    def is_idle(self, claims: Claims) -> bool:
        return all(self._free[resource] >= amount for resource, amount in claims)

    def play(self, ids: Iterable[int]) -> Iterator[None]:
        """Yield after each instant until `ids` are in `starts`, or the work limit is reached."""
        missing, tries, events = list(ids), 0, self._events
        while events and tries < _MOST_TRIES:
            while missing and missing[-1] in self.starts:
                missing.pop()
            if not missing:
                break
            now = self._now = events[0][0]
            while events and events[0][0] == now:
                _, id, job = heapq.heappop(events)
                if id > 0:
                    self._end(job)
                elif job.id not in self.starts:
                    self._start(job)
            tries += len(self._queues) + 1
            self._start_what_fits()
            yield

    def _start_what_fits(self) -> None:
        free, starts = self._free, self.starts
        for queue in self._queues:
            while queue:
                job = queue[0]
                if job.id not in starts:
                    resource, amount = job.claims[0]
                    if free[resource] < amount or not self._fits(job):
                        break
                    self._start(job)
                queue.popleft()

    def _fits(self, job: PlaybackJob) -> bool:
        now = self._now
        if job.ready > now or any(self._unfinished[id] for id in job.parents):
            return False
        end = min(now + job.length, job.start)  # From its slot's start on, room is booked.
        return all(self._profiles[it].least(now, end) >= amount for it, amount in job.claims)

    def _start(self, job: PlaybackJob) -> None:
        now, slot = self._now, job.start
        for resource, amount in job.claims:
            self._free[resource] -= amount
            if slot != now:
                profile = self._profiles[resource]
                profile.add(now, now + job.length, -amount)
                if slot != FOREVER:
                    profile.add(slot, slot + job.length, amount)
        job.start = self.starts[job.id] = now
        heapq.heappush(self._events, (now + max(job.runs, 1), job.id, job))

    def _end(self, job: PlaybackJob) -> None:
        end = job.start + job.length
        for resource, amount in job.claims:
            self._free[resource] += amount
            if end > self._now:
                self._profiles[resource].add(self._now, end, amount)
        if self._unfinished:
            self._unfinished[job.id] -= 1
            self._unfinished[job.array_id] -= 1
