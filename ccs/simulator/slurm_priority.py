"""Slurm's settings, and its multifactor priority of age, fair share and job size."""

import bisect
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final

from ccs.model.errors import InvalidInput
from ccs.model.notation import listing, quoted
from ccs.model.time import DAY, MINUTE, Instant, Seconds
from ccs.simulator.workload import Job

_IN_SLURM_CONF: Final = {
    "PriorityWeightAge": ("age_weight", 1),
    "PriorityWeightFairshare": ("fair_share_weight", 1),
    "PriorityWeightJobSize": ("size_weight", 1),
    "PriorityMaxAge": ("max_age", MINUTE),
    "PriorityDecayHalfLife": ("half_life", MINUTE),
    "PriorityCalcPeriod": ("priority_interval", MINUTE),
    "default_queue_depth": ("main_depth", 1),
    "sched_interval": ("main_interval", 1),
    "bf_max_job_test": ("backfill_depth", 1),
    "bf_interval": ("backfill_interval", 1),
    "bf_window": ("window", MINUTE),
    "bf_resolution": ("resolution", 1),
}
"""Each setting's field, and the unit in which slurm.conf counts it."""
_LARGEST: Final = 2**32 - 1


@dataclass(frozen=True, slots=True)
class SlurmSettings:
    """The defaults of slurm.conf(5), except for the weights.

    Those are 0 by default, which orders jobs by their submit. Ours are from the example in Slurm's
    "Multifactor Priority Plugin" guide.
    """

    age_weight: int = 1_000
    fair_share_weight: int = 10_000
    size_weight: int = 1_000
    max_age: Seconds = 7 * DAY
    half_life: Seconds = 7 * DAY
    priority_interval: Seconds = 5 * MINUTE
    main_depth: int = 100
    main_interval: Seconds = 60
    backfill_depth: int = 500
    backfill_interval: Seconds = 30
    window: Seconds = DAY
    resolution: Seconds = 60

    @classmethod
    def of(cls, options: Mapping[str, object]) -> "SlurmSettings":
        """`options` has the names and units of slurm.conf."""
        known = {name.lower(): setting for name, setting in _IN_SLURM_CONF.items()}
        values = {}
        for name, value in options.items():
            if name.lower() not in known:
                names = listing(_IN_SLURM_CONF, len(known))
                raise InvalidInput(f"The simulated Slurm has no {quoted(name)}. It has {names}.")
            field, unit = known[name.lower()]
            least = 0 if field.endswith("_weight") else 1
            if type(value) is not int or not least <= value <= _LARGEST:
                minutes = " of minutes" * (unit == MINUTE)
                raise InvalidInput(
                    f"{name} is a whole number{minutes}, from {least} to {_LARGEST}."
                )
            values[field] = value * unit
        return cls(**values)


class Multifactor:
    """Priorities as they were last calculated. All users are in one account, with equal shares."""

    def __init__(self, settings: SlurmSettings, users: Iterable[str], processors: int) -> None:
        self._settings = settings
        self._processors = processors
        self._decay = 0.5 ** (settings.priority_interval / settings.half_life)
        self._calculated_at: Instant = 0
        self._usage = dict.fromkeys(users, 0.0)
        """Each user's decayed CPU seconds at the last calculation."""
        self._ranked = sorted(self._usage.values())
        self._cpus = Counter[str]()
        self._coming = Counter[str]()
        """The CPU seconds of the present period, if nothing more starts or ends in it."""

    @property
    def next_calculation(self) -> Instant:
        return self._calculated_at + self._settings.priority_interval

    def of(self, job: Job) -> int:
        settings, users = self._settings, len(self._ranked)
        age = min(max(self._calculated_at - job.submit, 0) / settings.max_age, 1)
        # Fair Tree's factor is the user's rank, and those who are tied share the higher one.
        fair_share = (users - bisect.bisect_left(self._ranked, self._usage[job.user])) / users
        return int(
            settings.age_weight * age
            + settings.fair_share_weight * fair_share
            + settings.size_weight * job.cpus / self._processors
        )

    def charge(self, user: str, cpus: int, now: Instant) -> None:
        """From now on the user holds so many more CPUs, or fewer if that is negative."""
        self._cpus[user] += cpus
        self._coming[user] += cpus * (self.next_calculation - now)

    def calculate(self, now: Instant) -> bool:
        """Catch up with the calculations that were due by now, and return whether any was."""
        interval, decay = self._settings.priority_interval, self._decay
        if not (periods := (now - self._calculated_at) // interval):
            return False
        # Nothing has started or ended after the first period, so the rest is a geometric series.
        faded, later = decay**periods, decay ** (periods - 1)
        steady = interval * (1 - later) / (1 - decay)
        self._usage = {user: usage * faded for user, usage in self._usage.items()}
        for user, used in self._coming.items():
            self._usage[user] += used * later + self._cpus[user] * steady
        self._cpus = +self._cpus
        self._coming = Counter({user: cpus * interval for user, cpus in self._cpus.items()})
        self._ranked = sorted(self._usage.values())
        self._calculated_at += periods * interval
        return True
