"""The figures that sum up a replay. Times are in seconds, and shares run from 0 to 1."""

import bisect
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean, median
from typing import Final

from ccs.model.errors import InvalidInput
from ccs.model.gpu import WHOLE
from ccs.model.notation import format_duration
from ccs.model.time import DAY, HOUR, MINUTE, Seconds
from ccs.simulator.scenario import PlanningFunction, Scenario
from ccs.simulator.trace import Counts, Segment, Served, Trace
from ccs.simulator.workload import UNKNOWN

_SLOWDOWN_BOUND: Final[Seconds] = 10
_LENGTHS: Final = (MINUTE, 10 * MINUTE, HOUR, 4 * HOUR, DAY)


@dataclass(frozen=True, slots=True)
class Service:
    """How a set of jobs was served."""

    jobs: int
    mean_wait: float
    median_wait: float
    p99_wait: Seconds
    max_wait: Seconds
    mean_response: float
    mean_bounded_slowdown: float
    planned_start_error: float | None
    """The mean gap between the start told at submit and the real one, over jobs that waited."""


@dataclass(frozen=True, slots=True)
class Figures(Service):
    """A figure is None if it does not apply: a queue tells no start, and GPUs may be absent."""

    utilisation: float
    """The share of the machine that did work which was kept."""
    occupancy: float
    """The share of the machine that jobs ran on, including lost work."""
    gpu_utilisation: float | None
    promises: int
    broken_promises: int
    expected_start_error: float | None
    """The error of the start that was expected at submit, over jobs that waited."""
    expected_range_coverage: float | None
    """The share of those jobs that started within the range around it, which aims at 80%."""
    fixed_on_time: float | None
    lost_attempts: int
    lost_cpu_seconds: int
    replans: int
    mean_replan_seconds: float
    max_replan_seconds: float
    counts: Counts
    by_kind: dict[str, Service]
    by_width: dict[str, Service]
    by_length: dict[str, Service]
    by_user: dict[str, Service]


def figures_of(trace: Trace, scenario: Scenario, gpus: int = 0, forecasts: bool = True) -> Figures:
    begin = next(iter(trace)).job.submit + scenario.warm_up

    def share_of(capacity: int, amount: Callable[[Segment], float]) -> float:
        """Return a share of `capacity`. A run that began in the warm-up counts in part."""
        amounts = (
            amount(segment) * min((segment.end - begin) / (segment.end - segment.start), 1)
            for segment in trace.segments()
            if segment.end > max(segment.start, begin)
        )
        return sum(amounts) / (capacity * (trace.end - begin))

    def gpu_seconds(segment: Segment) -> float:
        job = trace.jobs[segment.position]
        return segment.work * (job.gpu_thousandths / WHOLE or job.gpus) / job.cpus

    everyone = _Group()
    kinds, widths, lengths, users = (defaultdict[str, _Group](_Group) for _ in range(4))
    expected_errors, in_range, fixed_waits = (array("q") for _ in range(3))
    outcomes = zip(trace.by_position(), scenario.wishes(), strict=False)
    for position, (served, wish) in enumerate(outcomes):
        if served is None or (job := served.job).submit < begin:
            continue
        width, length = _WIDTH_CLASSES.of(job.cpus), _LENGTH_CLASSES.of(job.run)
        wait, response, slowdown = served.wait, served.response, bounded_slowdown(served)
        groups = everyone, kinds[wish], widths[width], lengths[length], users[job.user]
        for group in groups:
            group.waits.append(wait)
            group.responses += response
            group.slowdowns += slowdown
        told, expected = trace.told[position], trace.expected[position]
        if wish is PlanningFunction.FIXED:
            fixed_waits.append(served.wait)
        elif told != UNKNOWN and served.start > job.submit:
            for group in groups:
                group.start_errors.append(abs(served.start - told))
            expected_errors.append(abs(served.start - (told if expected == UNKNOWN else expected)))
            in_range.append(trace.earliest[position] <= served.start <= trace.latest[position])
    if not everyone.waits:
        raise InvalidInput("The warm-up is longer than the log. Give a shorter --warm-up.")
    no_error = 0.0 if scenario.scheduler.plans else None
    expected_error = fmean(expected_errors) if expected_errors else no_error

    def services(groups: Mapping[str, _Group], names: Iterable[str]) -> dict[str, Service]:
        return {str(name): groups[name].service(no_error) for name in names if name in groups}

    return Figures(
        **asdict(everyone.service(no_error)),
        utilisation=share_of(scenario.processors, lambda segment: segment.work),
        occupancy=share_of(scenario.processors, lambda segment: segment.cpu_seconds),
        gpu_utilisation=share_of(gpus, gpu_seconds) if gpus else None,
        promises=trace.promises,
        broken_promises=trace.broken_promises,
        expected_start_error=expected_error if forecasts else None,
        expected_range_coverage=fmean(in_range) if in_range and forecasts else None,
        fixed_on_time=fixed_waits.count(0) / len(fixed_waits) if fixed_waits else None,
        lost_attempts=trace.lost_attempts,
        lost_cpu_seconds=sum(
            segment.cpu_seconds for segment in trace.segments() if not segment.work
        ),
        replans=trace.replans,
        mean_replan_seconds=trace.replan_seconds / trace.replans,
        max_replan_seconds=trace.longest_replan_seconds,
        counts=trace.counts,
        by_kind=services(kinds, sorted(kinds)),
        by_width=services(widths, _WIDTH_CLASSES.names),
        by_length=services(lengths, _LENGTH_CLASSES.names),
        by_user=services(users, sorted(users, key=lambda user: -len(users[user].waits))),
    )


def bounded_slowdown(served: Served) -> float:
    """Compute the slowdown against the logged run time, so running narrower gains nothing."""
    return max(1, served.response / max(served.job.run, _SLOWDOWN_BOUND))


@dataclass(slots=True)
class _Group:
    waits: "array[int]" = field(default_factory=lambda: array("q"))
    start_errors: "array[int]" = field(default_factory=lambda: array("q"))
    responses: int = 0
    slowdowns: float = 0.0

    def service(self, no_error: float | None) -> Service:
        """`no_error` stands for the error if no job of the group waited for a told start."""
        waits = sorted(self.waits)
        return Service(
            jobs=len(waits),
            mean_wait=fmean(waits),
            median_wait=median(waits),
            p99_wait=waits[math.ceil(0.99 * len(waits)) - 1],
            max_wait=waits[-1],
            mean_response=self.responses / len(waits),
            mean_bounded_slowdown=self.slowdowns / len(waits),
            planned_start_error=fmean(self.start_errors) if self.start_errors else no_error,
        )


@dataclass(frozen=True, slots=True)
class _Classes:
    bounds: Sequence[int]
    """The largest value of each class but the last."""
    names: Sequence[str]

    def of(self, value: int) -> str:
        return self.names[bisect.bisect_left(self.bounds, value)]


_WIDTH_CLASSES: Final = _Classes(
    [4**power for power in range(7)],
    ["1", *(f"{4**power + 1}-{4 ** (power + 1)}" for power in range(6)), "over 4096"],
)
_LENGTH_CLASSES: Final = _Classes(
    _LENGTHS, [*(f"up to {format_duration(length)}" for length in _LENGTHS), "over 1d"]
)
