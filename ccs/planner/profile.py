"""Free capacity as a step function of time. It knows nothing of jobs."""

from collections.abc import Iterable
from typing import Final

from ccs.model.time import FOREVER, Instant, Seconds

_BLOCK: Final = 32
_EMPTY: Final = [0] * _BLOCK


class _Block:
    """`size` consecutive steps: `free[i]` units are free from `times[i]` until the next step."""

    __slots__ = ("free", "size", "times")

    def __init__(self) -> None:
        self.times = _EMPTY.copy()
        self.free = _EMPTY.copy()
        self.size = 0

    def step_at(self, instant: Instant) -> int:
        low, high = 0, self.size
        while (middle := (low + high) >> 1) > low:
            if self.times[middle] <= instant:
                low = middle
            else:
                high = middle
        return low

    def insert(self, step: int, instant: Instant, free: int) -> None:
        for to in range(self.size, step, -1):
            self.times[to] = self.times[to - 1]
            self.free[to] = self.free[to - 1]
        self.times[step] = instant
        self.free[step] = free
        self.size += 1

    def delete(self, step: int) -> None:
        self.size -= 1
        for to in range(step, self.size):
            self.times[to] = self.times[to + 1]
            self.free[to] = self.free[to + 1]

    def split(self) -> "_Block":
        """Returns the later half."""
        later, kept = _Block(), self.size // 2
        for step in range(kept, self.size):
            later.insert(later.size, self.times[step], self.free[step])
        self.size = kept
        return later


class Profile:
    """The steps lie in blocks, so that a booking moves few of them however many there are.

    Neighbouring steps always differ, so the past needs no trimming: a released slot leaves no
    trace. The last step is a sentinel at which every scan stops. Capacity may be overdrawn, since
    hardware can vanish under a booking; nothing fits there.
    """

    __slots__ = ("__weakref__", "_blocks", "_latest")

    def __init__(self, capacity: int) -> None:
        block = _Block()
        block.insert(0, -FOREVER, FOREVER // 2 if capacity > FOREVER // 2 else capacity)
        block.insert(1, FOREVER, FOREVER)
        self._blocks = [block]
        self._latest = 0
        """The index of the block that was last looked for. The next is often the same."""

    @classmethod
    def of(cls, capacity: int, bookings: Iterable[tuple[Instant, Instant, int]]) -> "Profile":
        """With these starts, ends and amounts booked."""
        profile = Profile(capacity)
        for start, end, amount in bookings:
            profile.add(start, end, -amount)
        return profile

    def clear(self) -> None:
        """Undo all bookings. What was added for all time stays."""
        block = self._blocks[0]
        if block.size != 2 or len(self._blocks) > 1:
            block.size = 1
            block.insert(1, FOREVER, FOREVER)
            self._blocks = [block]

    def add(self, start: Instant, end: Instant, amount: int) -> None:
        """Make `amount` more free during [start, end). A negative amount books."""
        end = min(end, FOREVER)
        if start >= end or not amount:
            return
        first = index = self._cut(self._index_at(start), start)
        block = self._blocks[index]
        step = block.step_at(start)
        while True:
            while step < block.size and block.times[step] < end:
                block.free[step] += amount
                step += 1
            if step < block.size:
                break
            index, step = index + 1, 0
            block = self._blocks[index]
        if block.times[step] == end:
            self._join(index, step)
        else:  # The last step went on beyond the end. Give the rest of it back.
            index = self._cut(index if step else index - 1, end)
            block = self._blocks[index]
            block.free[block.step_at(end)] -= amount
            first = self._index_at(start)
        block = self._blocks[first]
        self._join(first, block.step_at(start))

    def least(self, start: Instant, end: Instant) -> int:
        """What is free throughout [start, end)."""
        index, end = self._index_at(start), min(end, FOREVER)
        block = self._blocks[index]
        step = block.step_at(start)
        least = block.free[step]
        while block.times[step] < end:
            least = min(least, block.free[step])
            step += 1
            if step == block.size:
                index, step = index + 1, 0
                block = self._blocks[index]
        return least

    def earliest(self, amount: int, length: Seconds, after: Instant, latest: Instant) -> Instant:
        """The first start in [after, latest] with `amount` free for `length`, or FOREVER.

        Each try looks back from its end. The last step that is too full rules out every start
        before it, so a search through a busy plan leaps by nearly `length` at a time.
        """
        blocks, latest = self._blocks, min(latest, FOREVER - 1)
        start = checked = after  # There is enough from the one to the other.
        index = self._index_at(after)
        while start <= latest:
            end = min(start + length, FOREVER)
            while index + 1 < len(blocks):
                block = blocks[index + 1]
                if block.times[0] >= end:
                    break
                index += 1
            block = blocks[index]
            step = block.step_at(end - 1)
            while block.free[step] >= amount:
                if block.times[step] <= checked:
                    return start
                if not step:
                    index -= 1
                    block = blocks[index]
                    step = block.size
                step -= 1
            while step < block.size and block.free[step] < amount:
                step += 1
            if step == block.size:
                index, step = index + 1, 0
                block = blocks[index]
            start = block.times[step]
            checked = max(start, end)
        return FOREVER

    def first_short(self, amount: int, after: Instant) -> Instant:
        """The first instant from `after` at which less than `amount` is free, or FOREVER."""
        first = self._index_at(after)
        for index in range(first, len(self._blocks)):
            block = self._blocks[index]
            for step in range(block.step_at(after), block.size):
                if block.free[step] < amount:
                    return max(block.times[step], after)
        return max(FOREVER, after)

    def steps(self) -> list[tuple[Instant, int]]:
        """Each instant at which the free capacity changes, with its new value."""
        steps = []
        for block in self._blocks:
            for step in range(block.size):
                steps.append((block.times[step], block.free[step]))
        return steps[:-1]

    def _index_at(self, instant: Instant) -> int:
        """Of the block in which the instant lies."""
        low, high = 0, len(self._blocks) - 1
        if self._latest <= high:
            block = self._blocks[self._latest]
            if block.times[0] <= instant <= block.times[block.size - 1]:
                return self._latest
        while low < high:
            middle = (low + high + 1) >> 1
            block = self._blocks[middle]
            if block.times[0] <= instant:
                low = middle
            else:
                high = middle - 1
        self._latest = low
        return low

    def _cut(self, index: int, instant: Instant) -> int:
        """Have a step begin at an instant of that block. Returns the block's index afterwards."""
        block = self._blocks[index]
        step = block.step_at(instant)
        if block.times[step] == instant:
            return index
        if block.size == _BLOCK:
            later = block.split()
            self._blocks.insert(index + 1, later)
            return self._cut(index + (later.times[0] <= instant), instant)
        block.insert(step + 1, instant, block.free[step])
        return index

    def _join(self, index: int, step: int) -> None:
        """Drop a step if it is no different from the one before."""
        if not (index or step):
            return
        block = self._blocks[index]
        before = block if step else self._blocks[index - 1]
        if block.free[step] == before.free[(step or before.size) - 1]:
            block.delete(step)
            if not block.size:
                del self._blocks[index]
