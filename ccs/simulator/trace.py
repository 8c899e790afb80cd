"""What became of the jobs of a replay. A job is known by its position in the workload."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ccs.forecast.forecaster import Forecast
from ccs.model.time import Instant, Seconds
from ccs.simulator.workload import UNKNOWN, Job, Jobs, Remarks


class Stint(NamedTuple):
    """A stretch of time in which a job ran at one width. Most jobs have just one."""

    position: int
    start: Instant
    end: Instant
    cpus: int
    work: int
    """What it brought the job, in CPU seconds at the logged width. 0 if it was lost."""

    @property
    def cpu_seconds(self) -> int:
        return self.cpus * (self.end - self.start)


class Served(NamedTuple):
    job: Job
    start: Instant
    """Of its first stint that was not lost."""
    end: Instant
    wait: Seconds
    """All the time from its submit to its end that was not in such a stint."""

    @property
    def response(self) -> Seconds:
        return self.end - self.job.submit


@dataclass(slots=True)
class Counts:
    """How often each of the planning functions came into play."""

    checkpoints: int = 0
    evictions: int = 0
    extensions: int = 0
    timeouts: int = 0
    holds_confirmed: int = 0
    holds_lapsed: int = 0
    nodes_returned: int = 0
    nodes_deployed: int = 0
    agreements_admitted: int = 0
    agreements_refused: int = 0
    agreements_met: int = 0
    agreements_violated: int = 0


class Trace:
    """Packed like the jobs, so that millions fit."""

    def __init__(self, jobs: Jobs, remarks: Remarks) -> None:
        self.jobs = jobs
        self.remarks = remarks
        self.left = len(jobs)
        self.refusals: list[str] = []
        self.told = array("q", [UNKNOWN]) * len(jobs)
        """The start that each job was told at submit."""
        self.expected, self.earliest, self.latest = (array("q", self.told) for _ in range(3))
        """And if it had to wait, the start that was forecast then, with its range."""
        self._starts, self._ends = array("q", self.told), array("q", self.told)
        self._ran = array("q", [0]) * len(jobs)
        self._stints = array("q")
        self.counts = Counts()
        self.lost_attempts = self.promises = self.broken_promises = self.replans = 0
        self.replan_seconds = self.longest_replan_seconds = 0.0

    def expect(self, position: int, forecast: Forecast) -> None:
        self.expected[position], _, self.earliest[position], self.latest[position] = forecast

    def add(self, stint: Stint) -> None:
        self._stints.extend(stint)
        position, start, end, _, work = stint
        if work:
            if self._starts[position] == UNKNOWN:
                self._starts[position] = start
            self._ran[position] += end - start

    def finish(self, position: int, now: Instant) -> None:
        self._ends[position] = now
        self.left -= 1

    def refuse(self, job: Job, refusal: str) -> None:
        self.remarks.skip(f"{job.id}: {refusal}", "the island refuses it")
        self.refusals.append(refusal)
        self.left -= 1

    def stints(self) -> Iterator[Stint]:
        return map(Stint, *[iter(self._stints)] * len(Stint._fields))

    def by_position(self) -> Iterator[Served | None]:
        """None for a job that was refused."""
        for job, start, end, ran in zip(
            self.jobs, self._starts, self._ends, self._ran, strict=True
        ):
            yield None if end == UNKNOWN else Served(job, start, end, end - job.submit - ran)

    def __iter__(self) -> Iterator[Served]:
        return filter(None, self.by_position())

    @property
    def end(self) -> Instant:
        return max(self._ends)
