"""The jobs to replay, and an account of everything that was done to them on the way."""

import sys
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Final, NamedTuple

from ccs.model.time import Instant, Seconds

UNKNOWN: Final = -1


class Job(NamedTuple):
    """What a log says of one job. Resources are totals, and 0 where the log is silent."""

    id: str
    user: str
    partition: str
    submit: Instant
    run: Seconds
    estimate: Seconds
    cpus: int
    nodes: int = 0
    memory_mib: int = 0
    gpus: int = 0
    logged_wait: Seconds = UNKNOWN
    gpu_thousandths: int = 0
    """If it has only a part of its one GPU."""
    account: str = ""
    qos: str = ""


class Jobs:
    """A list of jobs, packed so that millions fit in memory and travel quickly to a worker."""

    _NUMBERS: Final = len(Job._fields) - 5

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self._ids: list[str] = []
        self._users: list[str] = []
        self._partitions: list[str] = []
        self._numbers = array("q")
        self._accounts: list[str] = []
        self._classes: list[str] = []
        for job in jobs:
            self._ids.append(job.id)
            self._users.append(sys.intern(job.user))
            self._partitions.append(sys.intern(job.partition))
            self._numbers.extend(job[3:-2])
            self._accounts.append(sys.intern(job.account))
            self._classes.append(sys.intern(job.qos))

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> Job:
        index = range(len(self))[index]
        numbers = self._numbers[index * self._NUMBERS : (index + 1) * self._NUMBERS]
        names = self._ids[index], self._users[index], self._partitions[index]
        return Job._make((*names, *numbers, self._accounts[index], self._classes[index]))

    def __iter__(self) -> Iterator[Job]:
        numbers = [iter(self._numbers)] * self._NUMBERS
        return map(
            Job, self._ids, self._users, self._partitions, *numbers, self._accounts, self._classes
        )

    def by_submit(self) -> "Jobs":
        """Sort by submit time. Jobs of the same second keep their order."""
        submits = self._numbers[:: self._NUMBERS]
        if all(map(int.__le__, submits, submits[1:])):
            return self
        return Jobs(self[index] for index in sorted(range(len(self)), key=submits.__getitem__))


class Fate(StrEnum):
    SKIPPED = "skipped"
    ALTERED = "altered"
    IGNORED = "ignored"  # A line that is no job, such as a job step.


@dataclass(frozen=True, slots=True)
class Remark:
    fate: Fate
    reason: str
    count: int
    first: str
    """Where to look: `job 17` or `line 3`."""

    def __str__(self) -> str:
        noun = ("line" if self.fate is Fate.IGNORED else "job") + "s" * (self.count > 1)
        where = f"first: {self.first}" if self.count > 1 else self.first
        return f"{self.count:,} {noun} {self.fate}: {self.reason} ({where})"


class Remarks:
    """Nothing is dropped or changed without an entry here."""

    def __init__(self, remarks: Iterable[Remark] = ()) -> None:
        self._remarks = {(remark.fate, remark.reason): remark for remark in remarks}

    def add(self, fate: Fate, reason: str, where: str) -> None:
        known = self._remarks.get((fate, reason)) or Remark(fate, reason, 0, where)
        self._remarks[fate, reason] = replace(known, count=known.count + 1)

    def skip(self, job_id: str, reason: str) -> None:
        self.add(Fate.SKIPPED, reason, f"job {job_id}")

    def alter(self, job_id: str, reason: str) -> None:
        self.add(Fate.ALTERED, reason, f"job {job_id}")

    @property
    def skipped(self) -> int:
        return sum(remark.count for remark in self if remark.fate is Fate.SKIPPED)

    def __iter__(self) -> Iterator[Remark]:
        return (r for fate in Fate for r in self._remarks.values() if r.fate is fate)


@dataclass(frozen=True, slots=True)
class Workload:
    name: str
    format: str
    jobs: Jobs
    """The jobs in order of submit. Each has a run time, processors, and an estimate it keeps to."""
    processors: int | None = None
    """The size of the machine, if the log states it."""
    sha256: str | None = None
    remarks: Remarks = field(default_factory=Remarks)
    columns: dict[str, str] = field(default_factory=dict)
    """For a CSV, the column that each field was read from, as `--column` would name it."""
    unit: str = "processors"
    """What the jobs' `cpus` and the machine's size count."""
