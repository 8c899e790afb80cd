"""Lets a search skip a group of shared nodes without looking at each of them."""

from typing import Final

from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.profile import Changes, Profile

_VISIT: Final = 600
"""A search through the group costs about as much as comparing this many rectangles."""
_MOST_BLOCKS: Final = 4
"""A longer profile would take too long, so its envelope lets every search through."""
_MOST: Final = 128
_EMPTY: Final = [0] * _MOST
_NO_STEPS: Final = [0] * 256
"""This must hold `_MOST_BLOCKS` full blocks. The `.pxd` file repeats both sizes."""


class Steps:
    """Room for one profile's steps in a row. The envelopes of a pool set take turns with it."""

    def __init__(self) -> None:
        self.times, self.free = _NO_STEPS.copy(), _NO_STEPS.copy()


class Envelope(Changes):
    """The free rectangles of one resource on some nodes, without those that lie inside another.

    A rectangle is an amount that one node has free from a start to an end. A booking only takes
    from them, so an old envelope errs on the safe side. It is made anew once the searches that it
    has let through have cost about as much as that does.
    """

    def __init__(self, profiles: list[Profile], steps: Steps) -> None:
        Changes.__init__(self)
        self._profiles, self._steps = profiles, steps
        self._starts, self._ends, self._amounts = _EMPTY.copy(), _EMPTY.copy(), _EMPTY.copy()
        """The rectangles, in order of start."""
        self._size = self._visits_left = 0
        for profile in profiles:
            profile.group = self

    def not_before(self, amount: int, length: Seconds, after: Instant, latest: Instant) -> Instant:
        """Return a time before which no node has so much free, or FOREVER if it is too late."""
        if self.was_freed or self._visits_left < 0:
            self._update()
        for index in range(self._size):
            start = max(self._starts[index], after)
            if start > latest:
                break
            if (self._amounts[index] >= amount) & (self._ends[index] - start >= length):
                return start
        return FOREVER

    def note_visit(self) -> None:
        self._visits_left -= self.was_booked

    def _update(self) -> None:
        is_new, work = self._visits_left <= 0, 0
        if is_new:
            self._size, self.was_booked = 0, False
        self.was_freed = False
        for profile in self._profiles:
            if is_new or profile.was_freed:
                profile.was_freed = False
                work += self._add_profile(profile)
        if is_new:
            self._visits_left = 1 + work // _VISIT

    def _add_profile(self, profile: Profile) -> int:
        """Add the widest rectangle at each step's height, and return what that has cost."""
        steps, size = self._steps, 0
        if len(profile.blocks) > _MOST_BLOCKS:
            self._add(-FOREVER, FOREVER, FOREVER)
            return 1000 * _VISIT
        for block in profile.blocks:
            for step in range(block.size):
                steps.times[size], steps.free[size] = block.times[step], block.free[step]
                size += 1
        for step in range(size - 2, -1, -1):
            amount, first, last = steps.free[step], step, step + 1
            if amount <= 0:
                continue
            while first and steps.free[first - 1] >= amount:
                first -= 1
            while last < size - 1 and steps.free[last] >= amount:
                last += 1
            self._add(steps.times[first], steps.times[last], amount)
        return size * (size + self._size) // 2 if self._amounts[0] != FOREVER else 1000 * _VISIT

    def _add(self, start: Instant, end: Instant, amount: int) -> None:
        place = 0
        while place < self._size and self._starts[place] <= start:
            if (self._ends[place] >= end) & (self._amounts[place] >= amount):
                return
            place += 1
        while place and self._starts[place - 1] == start:
            place -= 1
        if self._size == _MOST:
            place, start, end, amount = 0, -FOREVER, FOREVER, FOREVER
        kept, last, most = place, end, amount
        for index in range(place, self._size):  # Each that stays moves back by one place.
            other = self._starts[index], self._ends[index], self._amounts[index]
            if other[1] > last or other[2] > most:
                self._starts[kept], self._ends[kept], self._amounts[kept] = start, end, amount
                start, end, amount = other
                kept += 1
        self._starts[kept], self._ends[kept], self._amounts[kept] = start, end, amount
        self._size = kept + 1
