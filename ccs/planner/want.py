"""The shapes that a request would take, and the choice among them.

Most requests have one. A diffuse request has a range of widths or durations, and so has the next
piece of a restartable job: anything from its shortest slice to all that is left.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from ccs.model.errors import InvalidInput
from ccs.model.slot import Size, Slot
from ccs.model.terms import Demand, Dimension, Prefer, Range
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.need import Need
from ccs.planner.quotas import Meter
from ccs.planner.space import Space

T = TypeVar("T")

_MOST_TRIED = 64
"""More widths than this are bisected or, with `--work`, sampled."""


@dataclass(eq=False)
class Want:
    """All that a search depends on but time. Like requests share one, so searches can too."""

    space: Space
    demand: Demand
    duration: Seconds
    overhead: Seconds
    meters: tuple[Meter, ...]
    need: Need = field(init=False)
    length: Seconds = field(init=False)

    def __post_init__(self) -> None:
        self.need = self.space.need(self.demand)
        self.length = self.duration + self.overhead

    @property
    def takes_first_chance(self) -> bool:
        """Whether it starts as soon as its least shape can."""
        return True

    def best(self, after: Instant, latest: Instant, end_by: Instant = FOREVER) -> Slot | None:
        """Of the free slots that start in [after, latest] and end by `end_by`."""
        return self._earliest(self.need, self.length, after, latest, end_by)

    def rank(self, slot: Slot) -> tuple[int, ...]:
        """Lower is better."""
        return (slot.start,)

    def is_no_less(self, slot: Slot, other: Slot) -> bool:
        return True

    def _earliest(
        self, need: Need, length: Seconds, after: Instant, latest: Instant, end_by: Instant
    ) -> Slot | None:
        """The nodes and each meter in turn postpone the start, until all of them agree."""
        latest = min(latest, end_by - length)
        while after <= latest and (slot := need.earliest(length, after, latest)):
            after = slot.start
            for meter in self.meters:
                amount = meter.amount(Size.of(slot.shares))
                after = meter.profile.earliest(amount, length, after, latest)
            if after == slot.start:
                return slot
        return None


@dataclass(eq=False)
class Choice(Want):
    """`demand` and `duration` are the least that will do."""

    range: Range | None
    longest: Seconds
    work_on: Callable[[int], Seconds] | None
    """The duration for a width. `longest` is then a bound on it."""
    prefer: Prefer

    @property
    def takes_first_chance(self) -> bool:
        return self.work_on is None and self.prefer is not Prefer.LARGEST

    def best(self, after: Instant, latest: Instant, end_by: Instant = FOREVER) -> Slot | None:
        def earliest(width: int, duration: Seconds) -> Slot | None:
            need = self.space.need(self._demand(width))
            return self._earliest(need, duration + self.overhead, after, latest, end_by)

        if self.work_on:
            return self._best_for_work(after, latest, end_by)
        least = super().best(after, latest, end_by)
        if least is None:
            return None
        if self.takes_first_chance:
            after = latest = least.start
        width, slot = _last(self.widths, lambda width: earliest(width, self.duration)) or (0, least)
        if not width or self.prefer is Prefer.FINISH:
            return slot
        durations = range(self.duration, self.longest + 1)
        return (_last(durations, lambda duration: earliest(width, duration)) or (0, slot))[1]

    def _best_for_work(self, after: Instant, latest: Instant, end_by: Instant) -> Slot | None:
        """Widest first. Each slot that is found bounds the search for a better one."""
        best = None
        for need, length in self._forms:
            if after + length > end_by:
                break
            slot = self._earliest(need, length, after, latest, end_by)
            if slot and (best is None or self.rank(slot) < self.rank(best)):
                best = slot
                if self.prefer is Prefer.LARGEST:
                    break
                latest, end_by = (
                    (latest, slot.end) if self.prefer is Prefer.FINISH else (slot.start - 1, end_by)
                )
        return best

    @cached_property
    def _forms(self) -> list[tuple[Need, Seconds]]:
        assert self.work_on is not None
        return [
            (self.space.need(self._demand(width)), duration + self.overhead)
            for width in reversed(_sample(self.widths))
            if (duration := self.work_on(width)) <= self.longest
        ]

    @cached_property
    def most_cpu_seconds(self) -> int:
        if self.work_on:
            forms = self._forms
        else:
            forms = [(self.space.need(self._demand(self.widths[-1])), self.longest + self.overhead)]
        sizes = ((need.size, length - self.overhead) for need, length in forms)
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
        """Those that the space could hold at all, in order."""
        if self.range is None:
            return (1,)
        least = getattr(self.demand, self.range.dimension)
        most = min(self.range.most or FOREVER, self.space.most(self.range.dimension))
        if self.range.powers_of_two:
            widths: Sequence[int] = [
                1 << n for n in range(least.bit_length() - 1, most.bit_length())
            ]
        else:
            widths = range(least, most + 1, self.range.step)
        demand = self.demand
        if sum(map(bool, (demand.nodes, demand.tasks, demand.gpus, demand.on))) > 1:
            widths = [width for width in widths if self._makes_sense(width)]
        fitting = _last(widths, lambda width: self.space.need(self._demand(width)).size)
        return widths[: widths.index(fitting[0]) + 1] if fitting else (least,)

    def _demand(self, width: int) -> Demand:
        if self.range is None:
            return self.demand
        return replace(self.demand, **{self.range.dimension.value: width})  # type: ignore[arg-type]

    def _makes_sense(self, width: int) -> bool:
        try:
            return bool(self._demand(width))
        except InvalidInput:  # Such as more nodes than tasks.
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


def _last(numbers: Sequence[int], attempt: Callable[[int], T | None]) -> tuple[int, T] | None:
    """The last number for which the attempt succeeds, with its result."""
    if len(numbers) <= _MOST_TRIED:
        return next(((n, result) for n in reversed(numbers) if (result := attempt(n))), None)
    best, low, high = None, 0, len(numbers) - 1
    middle = high  # Often all of it fits.
    while low <= high:
        if result := attempt(numbers[middle]):
            best, low = (numbers[middle], result), middle + 1
        else:
            high = middle - 1
        middle = (low + high) // 2
    return best


def _sample(widths: Sequence[int]) -> Sequence[int]:
    """Spaced by equal factors, and with both ends."""
    if len(widths) <= _MOST_TRIED:
        return widths
    steps = (round(len(widths) ** (n / (_MOST_TRIED - 1))) for n in range(_MOST_TRIED))
    return [widths[step - 1] for step in dict.fromkeys(steps)]
