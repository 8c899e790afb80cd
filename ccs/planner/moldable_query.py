"""The choice of the best slot for a request that accepts several shapes.

A diffuse request has a range of widths or durations. So does the next attempt of a restartable
job: anything from its shortest slice to all the time left.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from ccs.model.errors import InvalidInput
from ccs.model.slot import Size, Slot
from ccs.model.terms import Dimension, Prefer, ResourceRequest, Terms
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.booked_slot import BookedSlot
from ccs.planner.pool_set import PoolSet
from ccs.planner.search_bounds import Search
from ccs.planner.slot_query import SlotQuery, earliest

T = TypeVar("T")

_MOST_TRIED = 64
"""With `--work`, more widths than this are sampled."""
_MOST_SCANNED = 1_024
"""More widths than this are bisected, even where a wider shape may fit better."""


class MoldableQuery(SlotQuery):
    def __init__(
        self,
        least: SlotQuery,
        terms: Terms,
        longest: Seconds,
        space: PoolSet,
        search_for: Callable[[ResourceRequest], Search],
    ) -> None:
        """With `--work` the width gives the duration, and `longest` only bounds it."""
        super().__init__(least.demand, least.meters, least.search, least.duration, least.overhead)
        self.range, self.longest = terms.range, longest
        self.work_on = terms.work_on if terms.work else None
        self.prefer = terms.prefer or (Prefer.FINISH if terms.work else Prefer.SOONEST)
        self.is_moldable = True
        self.takes_first_chance = not terms.work and self.prefer is not Prefer.LARGEST
        self._space, self._search_for = space, search_for
        self._searches: dict[int, Search] = {}
        # GPUs or tasks that are divided among more nodes can fit where they did not before.
        dimension, demand = terms.range and terms.range.dimension, least.demand
        divides = dimension is Dimension.NODES and bool(demand.tasks or demand.gpus)
        self._wider_is_harder = not (divides or dimension is Dimension.GPUS)

    def best(self, after: Instant, latest: Instant, end_by: Instant) -> BookedSlot | None:
        def slot_of(width: int, duration: Seconds) -> BookedSlot | None:
            length = duration + self.overhead
            return earliest(self._search(width), length, after, min(latest, end_by - length))

        least = super().best(after, latest, end_by)
        if least is None:
            return None
        after = least.start
        if self.work_on:
            return self._best_for_work(after, latest, end_by)
        if self.takes_first_chance:
            latest = after
        widest = _last(self.widths, lambda it: slot_of(it, self.duration), self._wider_is_harder)
        width, slot = widest or (0, least)
        if not width or self.prefer is Prefer.FINISH or self.longest == self.duration:
            return slot
        durations = range(self.duration, self.longest + 1)
        return (_last(durations, lambda duration: slot_of(width, duration), True) or (0, slot))[1]

    def _best_for_work(self, after: Instant, latest: Instant, end_by: Instant) -> BookedSlot | None:
        """Halve the range of widths, the wider half first. Each slot found bounds the rest.

        No width of a part starts before its narrowest could, for as short a time as its widest
        needs. So one search rules out most parts.
        """
        forms, best = self._forms, None
        parts = [(0, len(forms) - 1, after)] if forms else []
        while parts:
            first, last, after = parts.pop()
            search, length = self._search(forms[first][0]), forms[last][1]
            if first < last:
                if self._wider_is_harder:
                    after = search.find(length, after, min(latest, end_by - length))
                if after != FOREVER:
                    middle = (first + last) // 2
                    parts += (first, middle, after), (middle + 1, last, after)
                continue
            slot = earliest(search, length, after, min(latest, end_by - length))
            if slot and (best is None or self.rank(slot.slot) < self.rank(best.slot)):
                best = slot
                if self.prefer is Prefer.LARGEST:
                    break
                latest, end_by = (
                    (latest, slot.end) if self.prefer is Prefer.FINISH else (slot.start - 1, end_by)
                )
        return best

    @cached_property
    def _forms(self) -> list[tuple[int, Seconds]]:
        """Each width, in rising order, with the length of its slot."""
        assert self.work_on is not None
        forms = ((width, self.work_on(width)) for width in _sample(self.widths))
        return [(width, it + self.overhead) for width, it in forms if it <= self.longest]

    @cached_property
    def most_cpu_seconds(self) -> int:
        forms = self._forms if self.work_on else [(self.widths[-1], self.longest + self.overhead)]
        sizes = ((self.size_of(width), length - self.overhead) for width, length in forms)
        return max((size.cpus * duration for size, duration in sizes if size), default=0)

    def rank(self, slot: Slot) -> tuple[int, ...]:
        width, length = self._width(slot), slot.end - slot.start
        if self.prefer is Prefer.FINISH:
            return slot.end, width if self.work_on else -width
        if self.prefer is Prefer.LARGEST:
            return -width, -length, slot.start
        return slot.start, -width, -length

    def is_no_less(self, slot: Slot, other: Slot) -> bool:
        longer = self.work_on is not None or slot.end - slot.start >= other.end - other.start
        return longer and self._width(slot) >= self._width(other)

    @cached_property
    def widths(self) -> Sequence[int]:
        """The allowed widths that the pools could hold at all, in rising order."""
        if self.range is None:
            return (1,)
        least = getattr(self.demand, self.range.dimension)
        most = min(self.range.most or FOREVER, self._space.most(self.range.dimension))
        if self.range.powers_of_two:
            widths: Sequence[int] = [
                1 << n for n in range(least.bit_length() - 1, most.bit_length())
            ]
        else:
            widths = range(least, most + 1, self.range.step)
        demand = self.demand
        if sum(map(bool, (demand.nodes, demand.tasks, demand.gpus, demand.on))) > 1:
            widths = [width for width in widths if self._makes_sense(width)]
        fitting = _last(widths, self.size_of, self._wider_is_harder)
        return widths[: widths.index(fitting[0]) + 1] if fitting else (least,)

    def size_of(self, width: int) -> Size | None:
        return self._space.all_up.search(self._demand(width)).size

    def _search(self, width: int) -> Search:
        if width not in self._searches:
            self._searches[width] = self._search_for(self._demand(width))
        return self._searches[width]

    def _demand(self, width: int) -> ResourceRequest:
        demand: ResourceRequest = self.demand
        if self.range is None:
            return demand
        return replace(demand, **{self.range.dimension.value: width})  # type: ignore[arg-type]

    def _makes_sense(self, width: int) -> bool:
        try:
            return bool(self._demand(width))
        except InvalidInput:  # For example, the width gives more nodes than tasks.
            return False

    def _width(self, slot: Slot) -> int:
        size, tasks = Size.of(slot.shares), sum(share.tasks for share in slot.shares)
        widths = {
            Dimension.NODES: size.nodes,
            Dimension.TASKS: tasks,
            Dimension.CPUS: size.cpus // tasks,
            Dimension.GPUS: size.gpus,
        }
        return widths[self.range.dimension] if self.range else 1


def _last(
    numbers: Sequence[int], attempt: Callable[[int], T | None], only_harder: bool
) -> tuple[int, T] | None:
    """The last number for which the attempt succeeds, with its result."""
    if len(numbers) <= _MOST_SCANNED and not only_harder:
        return next(((n, result) for n in reversed(numbers) if (result := attempt(n))), None)
    best, low, high = None, 0, len(numbers) - 1
    middle = high  # Try the largest first, since it often fits.
    while low <= high:
        if result := attempt(numbers[middle]):
            best, low = (numbers[middle], result), middle + 1
        else:
            high = middle - 1
        middle = (low + high) // 2
    return best


def _sample(widths: Sequence[int]) -> Sequence[int]:
    """Pick a limited number of widths, spaced by equal factors and including both ends."""
    if len(widths) <= _MOST_TRIED:
        return widths
    steps = (round(len(widths) ** (n / (_MOST_TRIED - 1))) for n in range(_MOST_TRIED))
    return [widths[step - 1] for step in dict.fromkeys(steps)]
