"""What became of the jobs of a replay. A job is known by its position in the workload."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ccs.forecast.forecaster import Forecast
from ccs.model.time import Instant, Seconds
from ccs.simulator.workload import UNKNOWN, Job, Jobs, Remarks


class Segment(NamedTuple):
    """A stretch of time in which a job ran at one width. Most jobs have just one."""

    position: int
    start: Instant
    end: Instant
    cpus: int
    work: int
    """The useful work, in CPU seconds at the logged width. 0 if the work was lost."""

    @property
    def cpu_seconds(self) -> int:
        return self.cpus * (self.end - self.start)


class Served(NamedTuple):
    job: Job
    start: Instant
    """The start of the job's first run segment that was not lost."""
    end: Instant
    wait: Seconds
    """All the time from submit to end that was not spent in such a segment."""

    @property
    def response(self) -> Seconds:
        return self.end - self.job.submit


@dataclass(slots=True)
class Counts:
    """How often each of the planning functions came into play."""

    checkpoints: int = 0
    evictions: int = 0
    preemptions: int = 0
    borrowed_starts: int = 0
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
    """The record of a replay, packed into arrays so that millions of jobs fit."""

    def __init__(self, jobs: Jobs, remarks: Remarks) -> None:
        self.jobs = jobs
        self.remarks = remarks
        self.left = len(jobs)
        self.refusals: list[str] = []
        self.told = array("q", [UNKNOWN]) * len(jobs)
        """The start that each job was told at submit."""
        self.expected, self.earliest, self.latest = (array("q", self.told) for _ in range(3))
        """For each job that had to wait, the start that was forecast at submit, with its range."""
        self._starts, self._ends = array("q", self.told), array("q", self.told)
        self._ran = array("q", [0]) * len(jobs)
        self._segments = array("q")
        self.counts = Counts()
        self.lost_attempts = self.promises = self.broken_promises = self.replans = 0
        self.replan_seconds = self.longest_replan_seconds = 0.0

    def expect(self, position: int, forecast: Forecast) -> None:
        self.expected[position], _, self.earliest[position], self.latest[position] = forecast

    def add(self, segment: Segment) -> None:
        self._segments.extend(segment)
        position, start, end, _, work = segment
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

    def segments(self) -> Iterator[Segment]:
        return map(Segment, *[iter(self._segments)] * len(Segment._fields))

    def by_position(self) -> Iterator[Served | None]:
        """Yield each job's outcome, or None for a job that was refused."""
        for job, start, end, ran in zip(
            self.jobs, self._starts, self._ends, self._ran, strict=True
        ):
            yield None if end == UNKNOWN else Served(job, start, end, end - job.submit - ran)

    def __iter__(self) -> Iterator[Served]:
        return filter(None, self.by_position())

    @property
    def end(self) -> Instant:
        return max(self._ends)
