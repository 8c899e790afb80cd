"""Free capacity as a step function of time. It knows nothing of jobs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

from ccs.model.time import FOREVER, Instant, Seconds


class Profile:
    """`_free[i]` units are free from `_times[i]` until `_times[i + 1]`.

    Neighbouring steps always differ, so the past needs no trimming: a released slot leaves no
    trace. The last step is a sentinel at which every scan stops. Capacity may be overdrawn, since
    hardware can vanish under a booking; nothing fits there.
    """

    __slots__ = ("__weakref__", "_free", "_times")

    def __init__(self, capacity: int) -> None:
        self._times = [-FOREVER, FOREVER]
        self._free = [capacity, FOREVER]

    @classmethod
    def of(cls, capacity: int, bookings: Iterable[tuple[Instant, Instant, int]]) -> "Profile":
        """With these starts, ends and amounts booked. Much faster than one at a time."""
        changes = {-FOREVER: capacity}
        for start, end, amount in bookings:
            changes[start] = changes.get(start, 0) - amount
            changes[end] = changes.get(end, 0) + amount
        profile = cls(capacity)
        times = sorted(time for time, change in changes.items() if change or time == -FOREVER)
        profile._times[:1] = times
        profile._free[:1] = accumulate(map(changes.__getitem__, times))
        return profile

    def add(self, start: Instant, end: Instant, amount: int) -> None:
        """Make `amount` more free during [start, end). A negative amount books."""
        times, free = self._times, self._free
        first = bisect_left(times, start)
        if times[first] != start:
            times.insert(first, start)
            free.insert(first, free[first - 1])
        last = bisect_left(times, end, first)
        if times[last] != end:
            times.insert(last, end)
            free.insert(last, free[last - 1])
        for step in range(first, last):
            free[step] += amount
        if free[last] == free[last - 1]:
            del times[last], free[last]
        if first and free[first] == free[first - 1]:
            del times[first], free[first]

    def least(self, start: Instant, end: Instant) -> int:
        """What is free throughout [start, end)."""
        first = bisect_right(self._times, start) - 1
        return min(self._free[first : bisect_left(self._times, end, first)])

    def earliest(self, amount: int, length: Seconds, after: Instant, latest: Instant) -> Instant:
        """The first start in [after, latest] with `amount` free for `length`, or FOREVER."""
        times, free = self._times, self._free
        step = bisect_right(times, after) - 1
        start = after
        while start <= latest:
            end = start + length
            while free[step] >= amount:
                step += 1
                if times[step] >= end:
                    return start
            while free[step] < amount:
                step += 1
            start = times[step]
        return FOREVER

    def first_short(self, amount: int, after: Instant) -> Instant:
        """The first instant from `after` at which less than `amount` is free, or FOREVER."""
        first = bisect_right(self._times, after) - 1
        short = (step for step in range(first, len(self._free)) if self._free[step] < amount)
        return max(self._times[next(short, -1)], after)

    def steps(self) -> Iterator[tuple[Instant, int]]:
        """Each instant at which the free capacity changes, with its new value."""
        return zip(self._times[:-1], self._free[:-1], strict=True)
