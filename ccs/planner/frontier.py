"""What the searches for one need have ruled out during one pass.

While capacity only shrinks, no request can start before an earlier one that has the same need and
is no longer. Each search begins there, and so passes over little that another has seen. The pass
reports the one exception: the gap that a guaranteed slot leaves when it moves up.
"""

from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.need import Need


class Frontier:
    """Nothing of `_lengths[i]` or longer can start in [`_since`, `_starts[i]`). Both lists rise."""

    __slots__ = (
        "_lengths",
        "_near",
        "_need",
        "_now",
        "_sieve",
        "_since",
        "_starts",
        "_too_long_now",
    )

    def __init__(self, need: Need) -> None:
        self._near: Frontier | None = None
        """For the time before `_since`, in which gaps have opened."""
        self._need = need
        self._sieve = need.sieve()
        self._since = self._now = -FOREVER
        self._lengths: list[Seconds] = [0]
        self._starts: list[Instant] = [-FOREVER]
        self._too_long_now = FOREVER

    def find(self, length: Seconds, after: Instant, latest: Instant) -> Instant:
        """The same as the need would find."""
        if after < self._since:
            before = min(self._since - 1, latest)
            if self._near is None:
                start = self._need.find(length, after, before)
            else:
                start = self._near.find(length, after, before)
            if start != FOREVER:
                return start
        self._since = max(self._since, after)
        stair = self._stair_above(length)
        known = self._starts[stair - 1]
        if self._sieve is not None:
            self._sieve.since = self._since
        start = self._need.find(length, max(self._since, known), latest, self._sieve)
        if min(start, latest + 1) > known:
            self._rule_out(stair, length, min(start, latest + 1))
        return start

    def has_room_now(self, length: Seconds, now: Instant) -> bool:
        if now != self._now:
            self._now, self._too_long_now = now, FOREVER
        if length < self._too_long_now and self._need.find(length, now, now) == FOREVER:
            self._too_long_now = length
        return length < self._too_long_now

    def reopen(self, start: Instant, end: Instant) -> None:
        """A slot has moved away from there. What starts after it gains nothing by that."""
        self._since = max(self._since, end)
        self._too_long_now = FOREVER
        if self._near is None:
            self._near = Frontier(self._need)
        else:
            self._near._retreat(start)

    def _retreat(self, gap: Instant) -> None:
        """Keep only what it knows of slots that would be over by the time that a gap begins."""
        self._sieve = self._need.sieve()
        while len(self._starts) > 1:
            reaches_gap = gap - self._lengths[-1] + 1
            if self._starts[-2] < reaches_gap:
                self._starts[-1] = min(self._starts[-1], reaches_gap)
                break
            del self._lengths[-1], self._starts[-1]

    def _stair_above(self, length: Seconds) -> int:
        low, high = 0, len(self._lengths)
        while low < high:
            middle = (low + high) >> 1
            other = self._lengths[middle]
            if other <= length:
                low = middle + 1
            else:
                high = middle
        return low

    def _rule_out(self, stair: int, length: Seconds, start: Instant) -> None:
        if self._lengths[stair - 1] == length:
            stair -= 1
        else:
            self._lengths.insert(stair, length)
            self._starts.insert(stair, start)
        self._starts[stair] = start
        while stair + 1 < len(self._starts) and self._starts[stair + 1] <= start:
            del self._lengths[stair + 1], self._starts[stair + 1]
