"""What a replay comes to. Times are seconds, and shares run from 0 to 1."""

import bisect
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, median
from typing import Final

from ccs.model.errors import InvalidInput
from ccs.model.notation import format_duration
from ccs.model.time import DAY, HOUR, MINUTE, Seconds
from ccs.simulator.replay import Trace
from ccs.simulator.scenario import Scenario, Wish
from ccs.simulator.workload import UNKNOWN, Job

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


@dataclass(frozen=True, slots=True)
class Figures(Service):
    """None is for what does not apply: a queue tells no start, and most machines have no GPU."""

    utilisation: float
    gpu_utilisation: float | None
    promises: int
    broken_promises: int
    planned_start_error: float | None
    """Between the start told at submit and the real one, over jobs that had to wait."""
    fixed_on_time: float | None
    lost_attempts: int
    lost_cpu_seconds: int
    replans: int
    mean_replan_seconds: float
    max_replan_seconds: float
    by_width: dict[str, Service]
    by_length: dict[str, Service]
    by_user: dict[str, Service]


def figures_of(trace: Trace, scenario: Scenario, gpus: int = 0) -> Figures:
    begin = next(job.submit for job, _ in trace) + scenario.warm_up
    span = max(start + job.run for job, start in trace) - begin

    def counted() -> Iterator[tuple[Job, Seconds]]:
        return ((job, start - job.submit) for job, start in trace if job.submit >= begin)

    def by(group_of: Callable[[Job], str]) -> dict[str, Service]:
        groups: defaultdict[str, tuple[array[int], array[int]]]
        groups = defaultdict(lambda: (array("q"), array("q")))
        for job, wait in counted():
            waits, runs = groups[group_of(job)]
            waits.append(wait)
            runs.append(job.run)
        return {name: _service(*columns) for name, columns in groups.items()}

    def by_class(classes: "_Classes", measure: Callable[[Job], int]) -> dict[str, Service]:
        found = by(lambda job: classes.of(measure(job)))
        return {name: found[name] for name in classes.names if name in found}

    def share_used(amount: Callable[[Job], int], capacity: int) -> float:
        seconds = (
            amount(job) * max(min(job.run, start + job.run - begin), 0) for job, start in trace
        )
        return sum(seconds) / (capacity * span)

    if not (everyone := by(lambda job: "all").get("all")):
        raise InvalidInput("The warm-up is longer than the log. Give a shorter --warm-up.")
    start_errors, fixed_waits = array("q"), array("q")
    for job, start, told, wish in zip(
        trace.jobs, trace.starts, trace.told, scenario.wishes(), strict=False
    ):
        if start != UNKNOWN and job.submit >= begin:
            if wish is Wish.FIXED:
                fixed_waits.append(start - job.submit)
            elif told != UNKNOWN and start > job.submit:
                start_errors.append(abs(start - told))
    no_error = 0.0 if scenario.scheduler.plans else None
    return Figures(
        **asdict(everyone),
        utilisation=share_used(lambda job: job.cpus, scenario.processors),
        gpu_utilisation=share_used(lambda job: job.gpus, gpus) if gpus else None,
        promises=trace.promises,
        broken_promises=trace.broken_promises,
        planned_start_error=fmean(start_errors) if start_errors else no_error,
        fixed_on_time=fixed_waits.count(0) / len(fixed_waits) if fixed_waits else None,
        lost_attempts=len(trace.lost),
        lost_cpu_seconds=sum(trace.jobs[at].cpus * (end - start) for at, start, end in trace.lost),
        replans=trace.replans,
        mean_replan_seconds=trace.replan_seconds / trace.replans,
        max_replan_seconds=trace.longest_replan_seconds,
        by_width=by_class(_WIDTH_CLASSES, lambda job: job.cpus),
        by_length=by_class(_LENGTH_CLASSES, lambda job: job.run),
        by_user=dict(sorted(by(lambda job: job.user).items(), key=lambda user: -user[1].jobs)),
    )


def bounded_slowdown(wait: Seconds, run: Seconds) -> float:
    return max(1, (wait + run) / max(run, _SLOWDOWN_BOUND))


def _service(waits: Sequence[Seconds], runs: Sequence[Seconds]) -> Service:
    ordered = sorted(waits)
    return Service(
        jobs=len(waits),
        mean_wait=fmean(waits),
        median_wait=median(ordered),
        p99_wait=ordered[math.ceil(0.99 * len(ordered)) - 1],
        max_wait=ordered[-1],
        mean_response=fmean(waits) + fmean(runs),
        mean_bounded_slowdown=fmean(map(bounded_slowdown, waits, runs)),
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
