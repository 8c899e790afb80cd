"""Plays the plan forward, with each job ending when it is expected to.

The real planner still sees limits then, so a job starts early only if its whole limit fits. Slots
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
"""Any name, and how much there is."""
Claims: TypeAlias = tuple[tuple[Resource, int], ...]
"""What is likeliest to be short comes first."""

_MOST_TRIES: Final = 30_000


@dataclass(slots=True, eq=False)
class Piece:
    """A request, running or waiting."""

    id: int
    claims: Claims
    start: Instant
    """Of its slot, or FOREVER if it has none."""
    length: Seconds
    runs: Seconds
    """For how long from its start it is expected to hold what it claims."""
    ready: Instant = -FOREVER
    parents: frozenset[int] = frozenset()
    array_id: int | None = None


class Preview:
    def __init__(self, running: Sequence[Piece], waiting: Sequence[Piece], now: Instant) -> None:
        """Those `waiting` come in the order in which they take a chance."""
        self._now = now
        self.starts: dict[int, Instant] = {}
        self._events = [(max(it.start + it.runs, now + 1), it.id, it) for it in running]
        """When each is expected to end, or else when its slot begins."""
        self._events += ((max(it.start, now), -it.id, it) for it in waiting if it.start != FOREVER)
        heapq.heapify(self._events)

        bookings: dict[Resource, list[tuple[Instant, Instant, int]]] = defaultdict(list)
        for piece in running:
            for resource, amount in piece.claims:
                bookings[resource].append((-FOREVER, piece.start + piece.length, amount))
        self._free = {it: it[1] - sum(each[2] for each in bookings[it]) for it in bookings}
        lines: dict[object, deque[Piece]] = defaultdict(deque)
        for piece in waiting:
            lines[piece.claims, piece.length, piece.ready, piece.parents].append(piece)
            for resource, amount in piece.claims:
                self._free.setdefault(resource, resource[1])
                if piece.start != FOREVER:
                    bookings[resource].append((piece.start, piece.start + piece.length, amount))
        self._profiles = {it: Profile.of(it[1], bookings[it]) for it in self._free}
        self._lines = list(lines.values())
        """Of like pieces. If the first cannot start, the others need not try."""
        self._unfinished: dict[int | None, int] = defaultdict(int)
        if any(piece.parents for piece in waiting):
            for piece in (*running, *waiting):
                self._unfinished[piece.id] += 1
                self._unfinished[piece.array_id] += 1

    def is_idle(self, claims: Claims) -> bool:
        return all(self._free[resource] >= amount for resource, amount in claims)

    def play(self, ids: Iterable[int]) -> Iterator[None]:
        """An instant a step, until these have `starts`. The work is bounded, so some may lack."""
        missing, tries, events = list(ids), 0, self._events
        while events and tries < _MOST_TRIES:
            while missing and missing[-1] in self.starts:
                missing.pop()
            if not missing:
                break
            now = self._now = events[0][0]
            while events and events[0][0] == now:
                _, id, piece = heapq.heappop(events)
                if id > 0:
                    self._end(piece)
                elif piece.id not in self.starts:
                    self._start(piece)
            tries += len(self._lines) + 1
            self._start_what_fits()
            yield

    def _start_what_fits(self) -> None:
        free, starts = self._free, self.starts
        for line in self._lines:
            while line:
                piece = line[0]
                if piece.id not in starts:
                    resource, amount = piece.claims[0]
                    if free[resource] < amount or not self._fits(piece):
                        break
                    self._start(piece)
                line.popleft()

    def _fits(self, piece: Piece) -> bool:
        now = self._now
        if piece.ready > now or any(self._unfinished[id] for id in piece.parents):
            return False
        end = min(now + piece.length, piece.start)  # From there on, it has its own slot.
        return all(self._profiles[it].least(now, end) >= amount for it, amount in piece.claims)

    def _start(self, piece: Piece) -> None:
        now, slot = self._now, piece.start
        for resource, amount in piece.claims:
            self._free[resource] -= amount
            if slot != now:
                profile = self._profiles[resource]
                profile.add(now, now + piece.length, -amount)
                if slot != FOREVER:
                    profile.add(slot, slot + piece.length, amount)
        piece.start = self.starts[piece.id] = now
        heapq.heappush(self._events, (now + max(piece.runs, 1), piece.id, piece))

    def _end(self, piece: Piece) -> None:
        end = piece.start + piece.length
        for resource, amount in piece.claims:
            self._free[resource] += amount
            if end > self._now:
                self._profiles[resource].add(self._now, end, amount)
        if self._unfinished:
            self._unfinished[piece.id] -= 1
            self._unfinished[piece.array_id] -= 1
