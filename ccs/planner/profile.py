"""Free capacity as a step function of time. It knows nothing of jobs."""

from collections.abc import Iterable
from typing import Final

from ccs.model.time import FOREVER, Instant, Seconds

_BLOCK: Final = 64
_EMPTY: Final = [0] * _BLOCK


class Changes:
    """What has happened to some profiles, for whatever is derived from them."""

    def __init__(self) -> None:
        self.was_booked = False
        self.was_freed = True
        self.gaps = 0
        """How often capacity was freed. The latest of these times are in `starts` and `ends`."""
        self.starts = _EMPTY.copy()
        self.ends = _EMPTY.copy()

    def note(self, start: Instant, end: Instant, amount: int) -> None:
        """A reader clears `was_freed`. Until then, the claims of one slot count as one gap."""
        last = self.gaps % _BLOCK
        if amount < 0:
            self.was_booked = True
        elif not (self.was_freed and self.starts[last] == start and self.ends[last] == end):
            self.was_freed = True
            self.gaps += 1
            self.starts[self.gaps % _BLOCK], self.ends[self.gaps % _BLOCK] = start, end


class Block:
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

    def split(self) -> "Block":
        """Remove the later half of the steps, and return it as a new block."""
        later, kept = Block(), self.size // 2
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

    def __init__(self, capacity: int, changes: Changes | None = None) -> None:
        self.changes = changes
        self.group: Changes | None = None
        """Both hear of each change: one for the whole plan, and one for a few neighbours."""
        self.was_freed = True
        block = Block()
        block.insert(0, -FOREVER, FOREVER // 2 if capacity > FOREVER // 2 else capacity)
        block.insert(1, FOREVER, FOREVER)
        self.first, self.blocks, self._more = block, [block], 0
        """Most profiles are one block, which a search should reach without going through a list."""
        self._latest = 0
        """The index of the block that was found last. The next lookup often wants the same."""

    @classmethod
    def of(cls, capacity: int, bookings: Iterable[tuple[Instant, Instant, int]]) -> "Profile":
        """Build a profile with these bookings, each a start, an end and an amount."""
        profile = Profile(capacity)
        for start, end, amount in bookings:
            profile.add(start, end, -amount)
        return profile

    def clear(self) -> None:
        """Undo all bookings. Capacity that was added or removed for all time stays."""
        if self.first.size != 2 or self._more:
            self._note(-FOREVER, FOREVER, 1)
            self.first.size = 1
            self.first.insert(1, FOREVER, FOREVER)
            self.blocks, self._more = [self.first], 0

    def add(self, start: Instant, end: Instant, amount: int) -> None:
        """Make `amount` more free during [start, end). A negative amount books."""
        end = min(end, FOREVER)
        if start >= end or not amount:
            return
        self._note(start, end, amount)
        first = index = self._cut(self._index_at(start), start)
        block = self.blocks[index]
        step = block.step_at(start)
        while True:
            while step < block.size and block.times[step] < end:
                block.free[step] += amount
                step += 1
            if step < block.size:
                break
            index, step = index + 1, 0
            block = self.blocks[index]
        if block.times[step] == end:
            self._join(index, step)
        else:  # The last step went on beyond the end. Give the rest of it back.
            index = self._cut(index if step else index - 1, end)
            block = self.blocks[index]
            block.free[block.step_at(end)] -= amount
            first = self._index_at(start)
        block = self.blocks[first]
        self._join(first, block.step_at(start))

    def least(self, start: Instant, end: Instant) -> int:
        """Return the amount that is free throughout [start, end)."""
        index, end = self._index_at(start), min(end, FOREVER)
        block = self.blocks[index]
        step = block.step_at(start)
        least = block.free[step]
        while block.times[step] < end:
            least = min(least, block.free[step])
            step += 1
            if step == block.size:
                index, step = index + 1, 0
                block = self.blocks[index]
        return least

    def earliest(self, amount: int, length: Seconds, after: Instant, latest: Instant) -> Instant:
        """The first start in [after, latest] with `amount` free for `length`, or FOREVER.

        Each try looks back from its end. The last step that is too full rules out every start
        before it, so a search through a busy plan leaps by nearly `length` at a time.
        """
        latest = min(latest, FOREVER - 1)
        start = checked = after  # Enough is known to be free from `start` to `checked`.
        index = self._index_at(after) if self._more else 0
        block = self.blocks[index] if index else self.first
        while start <= latest:
            end = min(start + length, FOREVER)
            while index < self._more and block.times[block.size - 1] < end:
                later = self.blocks[index + 1]
                if later.times[0] >= end:
                    break
                index, block = index + 1, later
            step = block.step_at(end - 1)
            while block.free[step] >= amount:
                if block.times[step] <= checked:
                    return start
                if not step:
                    index -= 1
                    block = self.blocks[index]
                    step = block.size
                step -= 1
            while step < block.size and block.free[step] < amount:
                step += 1
            if step == block.size:
                index, step = index + 1, 0
                block = self.blocks[index]
            start = block.times[step]
            checked = max(start, end)
        return FOREVER

    def first_short(self, amount: int, start: Instant, end: Instant = FOREVER) -> Instant:
        """The first instant of [start, end) at which less than `amount` is free, or FOREVER."""
        index, end = self._index_at(start), min(end, FOREVER)
        block = self.blocks[index]
        step = block.step_at(start)
        while block.times[step] < end:
            if block.free[step] < amount:
                return max(block.times[step], start)
            step += 1
            if step == block.size:
                index, step = index + 1, 0
                block = self.blocks[index]
        return FOREVER

    def steps(self) -> list[tuple[Instant, int]]:
        """Each instant at which the free capacity changes, with its new value."""
        steps = []
        for block in self.blocks:
            for step in range(block.size):
                steps.append((block.times[step], block.free[step]))
        return steps[:-1]

    def _note(self, start: Instant, end: Instant, amount: int) -> None:
        if self.changes is not None:
            self.changes.note(start, end, amount)
        if self.group is not None:
            self.was_freed |= amount > 0
            self.group.note(start, end, amount)

    def _index_at(self, instant: Instant) -> int:
        """Return the index of the block in which the instant lies."""
        low, high = 0, self._more
        if self._latest <= high:
            block = self.blocks[self._latest]
            if block.times[0] <= instant <= block.times[block.size - 1]:
                return self._latest
        while low < high:
            middle = (low + high + 1) >> 1
            block = self.blocks[middle]
            if block.times[0] <= instant:
                low = middle
            else:
                high = middle - 1
        self._latest = low
        return low

    def _cut(self, index: int, instant: Instant) -> int:
        """Begin a step at `instant` in block `index`, and return the step's block index."""
        block = self.blocks[index]
        step = block.step_at(instant)
        if block.times[step] == instant:
            return index
        if block.size == _BLOCK:
            later = block.split()
            self.blocks.insert(index + 1, later)
            self._more += 1
            return self._cut(index + (later.times[0] <= instant), instant)
        block.insert(step + 1, instant, block.free[step])
        return index

    def _join(self, index: int, step: int) -> None:
        """Drop a step if it is no different from the one before."""
        if not (index or step):
            return
        block = self.blocks[index]
        before = block if step else self.blocks[index - 1]
        if block.free[step] == before.free[(step or before.size) - 1]:
            block.delete(step)
            if not block.size:
                del self.blocks[index]
                self._more -= 1
