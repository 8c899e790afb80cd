"""What jobs really use, as the agents measure it."""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from ccs.model.time import Instant, Seconds

MOST_POINTS: Final = 240
_FIRST_STEP: Final = 5


class Point(NamedTuple):
    """What a job uses at one time. None means that the GPU's driver does not tell."""

    time: Instant
    cpus: float
    memory_mib: int
    gpu_load: float | None = None
    """In per cent of a whole GPU, as the mean of the job's GPUs."""
    gpu_memory_mib: int | None = None
    weight: float = 1
    """How much the point counts in a mean."""


class History:
    """At most `MOST_POINTS` points that cover a whole run. When it is full, the step doubles."""

    def __init__(self, step: Seconds = _FIRST_STEP, points: Iterable[Point] = ()) -> None:
        self.step = step
        self.points: list[Point] = []
        for point in points:
            self.add(point)

    def add(self, point: Point) -> None:
        # Steps begin at the same times on all nodes, so that their histories can be added up.
        point = point._replace(time=point.time - point.time % self.step)
        if self.points and point.time <= self.points[-1].time:
            self.points[-1] = _joined(self.points[-1], point)
        else:
            self.points.append(point)
        if len(self.points) > MOST_POINTS:
            coarser = History(2 * self.step, self.points)
            self.step, self.points = coarser.step, coarser.points


def _joined(first: Point, second: Point) -> Point:
    """Keep the mean of each load, and the peak of each memory."""
    both, weight = (first, second), first.weight + second.weight
    return Point(
        first.time,
        sum(it.cpus * it.weight for it in both) / weight,
        max(first.memory_mib, second.memory_mib),
        _mean((it.gpu_load, it.weight) for it in both),
        _most(it.gpu_memory_mib for it in both),
        weight,
    )


def over_nodes(points: Sequence[Point]) -> Point:
    """Add up one point from each of a job's nodes. Each point's weight is its number of GPUs."""
    gpu_memory = [it.gpu_memory_mib for it in points if it.gpu_memory_mib is not None]
    return Point(
        min(it.time for it in points),
        sum(it.cpus for it in points),
        sum(it.memory_mib for it in points),
        _mean((it.gpu_load, it.weight) for it in points),
        sum(gpu_memory) if gpu_memory else None,
    )


class GpuTotals(NamedTuple):
    """What was measured of a job's GPUs. Both times add up over its GPUs."""

    measured_ms: int = 0
    busy_ms: int = 0
    peak_memory_mib: int | None = None
    """The most on any one GPU."""

    @property
    def mean_load(self) -> float | None:
        return round(100 * self.busy_ms / self.measured_ms, 1) if self.measured_ms else None

    def plus(self, other: "GpuTotals | None") -> "GpuTotals":
        if other is None:
            return self
        peak = _most((self.peak_memory_mib, other.peak_memory_mib))
        return GpuTotals(self.measured_ms + other.measured_ms, self.busy_ms + other.busy_ms, peak)


class Idleness(NamedTuple):
    """How many GPUs of an attempt are idle, and when its owner was warned that it will be ended."""

    attempt: int
    gpus: int
    warned: Instant | None = None


def _mean(weighted: Iterable[tuple[float | None, float]]) -> float | None:
    known = [(value, weight) for value, weight in weighted if value is not None and weight]
    total = sum(weight for _, weight in known)
    return sum(value * weight for value, weight in known) / total if known else None


def _most(values: Iterable[int | None]) -> int | None:
    return max((it for it in values if it is not None), default=None)
