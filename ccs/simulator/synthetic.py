"""A workload that needs no download.

Widths, run times and arrivals follow Lublin and Feitelson, "The workload on parallel
supercomputers" (JPDC 63(11), 2003), with their parameters for jobs of all types together.
Their model has no users and no estimates; those are ours.
"""

import bisect
import itertools
import math
from collections.abc import Iterator
from random import Random
from typing import Final

from ccs.model.time import DAY, HOUR, MINUTE, Instant, Seconds
from ccs.simulator.workload import Job, Jobs, Workload

JOBS: Final = 5_000
PROCESSORS: Final = 128
"""The machine that the model was fitted to."""

_USERS: Final = [f"u{rank}" for rank in range(1, 41)]
_ACTIVITY: Final = [1 / rank for rank in range(1, len(_USERS) + 1)]
_ROUND_LIMITS: Final = [
    *(minutes * MINUTE for minutes in (5, 10, 15, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12, 18, 24, 36, 48)),
]


def synthetic(jobs: int = JOBS, processors: int = PROCESSORS, seed: int = 0) -> Workload:
    random = Random(seed)

    def job(number: int, submit: Instant) -> Job:
        cpus = _width(random, processors)
        run = _run_time(random, cpus * PROCESSORS / processors)
        (user,) = random.choices(_USERS, _ACTIVITY)
        return Job(str(number), user, "", submit, run, _estimate(random, run), cpus)

    drawn = Jobs(map(job, range(1, jobs + 1), _arrivals(random)))
    return Workload("synthetic", "synthetic", drawn, processors)


def _width(random: Random, processors: int) -> int:
    """Draw a width: serial, or two-stage log-uniform and then mostly a power of two."""
    kind = random.random()
    if kind <= 0.244:
        return 1
    high = math.log2(processors)
    low, middle = min(0.8, high), max(high - 2.5, min(0.8, high))
    exponent = random.uniform(*((low, middle) if random.random() <= 0.86 else (middle, high)))
    if kind <= 0.244 + 0.576:
        exponent = round(exponent)
    return min(round(math.exp2(exponent)), processors)


def _run_time(random: Random, width: float) -> Seconds:
    """Draw a log-hyper-gamma run time. The wider a job, the likelier it is to be long."""
    short = 0.78 - 0.0054 * width
    while True:
        shape, scale = (4.2, 0.94) if random.random() <= short else (312, 0.03)
        if (logarithm := random.gammavariate(shape, scale)) <= 12:
            return int(math.exp(logarithm))


def _estimate(random: Random, run: Seconds) -> Seconds:
    """A job uses anything from a twentieth to all of what its user guesses, who then rounds up."""
    guess = min(run / random.uniform(0.05, 1), _ROUND_LIMITS[-1])
    return _ROUND_LIMITS[bisect.bisect_left(_ROUND_LIMITS, guess)]


def _arrivals(random: Random) -> Iterator[Instant]:
    """Gaps are drawn on a clock that runs fast in the rush hours and slowly at night."""
    rush = _half_hours()
    elapsed = [0.0, *itertools.accumulate(rush)]
    clock = 0.0
    while True:
        if (logarithm := random.gammavariate(10.2303 * 1.0225, 0.4871)) > 13:
            continue
        clock += math.exp(logarithm) / DAY
        day, part = divmod(clock, 1)
        half_hour = bisect.bisect(elapsed, part, hi=len(rush)) - 1
        within = (part - elapsed[half_hour]) / rush[half_hour]
        yield int(day * DAY + (half_hour + within) * 30 * MINUTE)


def _half_hours() -> list[float]:
    """The share of a day's jobs in each half hour: a gamma density, over a day that begins at 5."""
    positions = (number if number >= 11 else number + 48 for number in range(1, 49))
    density = [x ** (8.1737 - 1) * math.exp(-x / 3.9631) for x in positions]
    return [value / sum(density) for value in density]
