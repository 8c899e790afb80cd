"""A what-if: who schedules, on what machine, and what is different from the log."""

import bisect
import heapq
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from random import Random
from typing import Any, Final, NamedTuple

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_DURATION
from ccs.model.machine import Planning
from ccs.model.time import DAY, HOUR, MINUTE, Instant, Seconds
from ccs.simulator.workload import Job, Jobs, Remarks


class Method(StrEnum):
    PLAN = "plan"
    CONSERVATIVE = "conservative"
    EASY = "easy"
    EASY_SJBF = "easy-sjbf"
    QUEUE = "queue"
    SLURM = "slurm"

    @property
    def plans(self) -> bool:
        return self in (Method.PLAN, Method.CONSERVATIVE)


class Estimates(StrEnum):
    LOGGED = "logged"
    EXACT = "exact"


class Evicted(StrEnum):
    RESTART = "restart"
    RESUME = "resume"


class PlanningFunction(StrEnum):
    """What a job asks for beyond its log. The scenario's field of that name is its share."""

    ORDINARY = "ordinary"
    FIXED = "fixed"
    DIFFUSE = "diffuse"
    RESTARTABLE = "restartable"
    BACKGROUND = "background"
    EXTENDING = "extending"
    TENTATIVE = "tentative"
    SHRINKING = "shrinking"
    DEPLOYING = "deploying"
    DEADLINE = "deadline"
    LICENSED = "licensed"
    PREEMPTIBLE = "preemptible"
    GUARANTEED = "guaranteed"


SHARES: Final = tuple(
    wish.value for wish in PlanningFunction if wish is not PlanningFunction.ORDINARY
)
SETTINGS: Final = {
    "notice": ("fixed",),
    "stretch": ("diffuse",),
    "efficiency": ("diffuse",),
    "min_slice": ("restartable", "resumes"),
    "checkpoint": ("restartable", "resumes"),
    "evicted": ("background", "preemptible"),
    "hold": ("tentative",),
    "confirmed": ("tentative",),
    "deploy_time": ("deploying",),
    "slack": ("deadline",),
    "spare_nodes": ("deadline",),
    "repair": ("fail_every",),
}
"""Maps each setting to the fields of which one must be set for it to matter."""
_FOR_QUEUES: Final = {
    *("scheduler", "processors", "load", "estimates", "scale_estimates", "fixed"),
    *("fail_every", "repair", "warm_up", "seed", "slurm_options"),
}


class Arrival(NamedTuple):
    at: Instant
    position: int
    """The job's position in the workload, which identifies it from here on."""
    job: Job
    wish: PlanningFunction


class NodeEvent(NamedTuple):
    at: Instant
    node: int
    down: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Scenario:
    """The fields are named as the options of `ccs simulate`, and are recorded with each result."""

    policy: str = Planning().policy
    policy_options: dict[str, object] = field(default_factory=dict)
    guaranteed_per_user: int | None = Planning().guaranteed_per_user
    scheduler: Method = Method.PLAN
    slurm_options: dict[str, object] = field(default_factory=dict)
    processors: int
    load: float = 1
    estimates: Estimates = Estimates.LOGGED
    scale_estimates: float = 1
    guaranteed: float = 0
    fixed: float = 0
    notice: Seconds = DAY
    diffuse: float = 0
    stretch: float = 2
    efficiency: float = 0.9
    restartable: float = 0
    min_slice: Seconds = HOUR
    checkpoint: Seconds = MINUTE
    background: float = 0
    preemptible: float = 0
    evicted: Evicted = Evicted.RESTART
    extending: float = 0
    tentative: float = 0
    hold: Seconds = HOUR
    confirmed: float = 0.5
    shrinking: float = 0
    deploying: float = 0
    deploy_time: Seconds = 10 * MINUTE
    deadline: float = 0
    slack: float = 3
    spare_nodes: int = 0
    licensed: float = 0
    fail_every: Seconds | None = None
    repair: Seconds = 4 * HOUR
    warm_up: Seconds = 0
    seed: int = 0

    def __post_init__(self) -> None:
        shares = {wish: share for wish in SHARES[:-1] if (share := getattr(self, wish))}
        if math.fsum(shares.values()) > 1:
            given = " and ".join(f"--{wish} {share:.0%}" for wish, share in shares.items())
            raise InvalidInput(f"A job has one wish, so {given} must not add up to over 100%.")
        if self.checkpoint >= self.min_slice:
            raise InvalidInput(
                "A piece would get nothing done. Make --min-slice exceed --checkpoint."
            )

    @property
    def resumes(self) -> bool:
        """Whether there are jobs that checkpoint when they have to give way."""
        return bool(self.background or self.preemptible) and self.evicted is Evicted.RESUME

    @property
    def tells_nodes_apart(self) -> bool:
        """Whether something happens to running work, which then must know its nodes."""
        changes = self.restartable, self.background, self.extending, self.shrinking, self.deploying
        return bool(self.fail_every or self.preemptible or any(changes))

    def parameters(self) -> dict[str, object]:
        """Return the parameters that have a bearing on this replay."""
        named = asdict(self)
        if self.guaranteed_per_user is None:
            named["guaranteed_per_user"] = "all"
        unused = {
            name for name, needs in SETTINGS.items() if not any(getattr(self, n) for n in needs)
        }
        if self.scheduler is Method.CONSERVATIVE:
            unused |= {"guaranteed_per_user", "guaranteed"}
        elif not self.scheduler.plans:
            unused |= named.keys() - _FOR_QUEUES
        if self.scheduler is not Method.SLURM:
            unused.add("slurm_options")
        return {name: value for name, value in named.items() if name not in unused}

    def variations(self, choices: Mapping[str, Sequence[Any]]) -> list["Scenario"]:
        """Return every combination of these field values, without those that change nothing."""
        # The first fields vary fastest, so that rivals under like conditions stand together.
        names = [each.name for each in reversed(fields(self)) if each.name in choices]
        scenarios = (
            replace(self, **dict(zip(names, values, strict=True)))
            for values in itertools.product(*(choices[name] for name in names))
        )
        return list({repr(scenario.parameters()): scenario for scenario in scenarios}.values())

    def adjusted(self, jobs: Jobs, remarks: Remarks) -> Jobs:
        """The jobs under this load and with these estimates."""
        if (self.load, self.estimates, self.scale_estimates) == (1, Estimates.LOGGED, 1):
            return jobs
        origin = jobs[0].submit

        def adjust(job: Job) -> Job:
            estimate = job.run if self.estimates is Estimates.EXACT else job.estimate
            estimate = min(math.ceil(estimate * self.scale_estimates), MAX_DURATION)
            if estimate < job.run:
                remarks.alter(job.id, "ends early, at its scaled estimate")
            submit = origin + round((job.submit - origin) / self.load)
            return job._replace(submit=submit, estimate=estimate, run=min(job.run, estimate))

        return Jobs(map(adjust, jobs))

    def wishes(self) -> Iterator[PlanningFunction]:
        """Yield a planning function for each job. A larger share includes a smaller one's jobs.

        Each job draws a number. The shares are stacked upwards from 0, except for the guaranteed
        share, which extends down from 1 and yields where they overlap.
        """
        random, used = Random(f"wishes {self.seed}"), self.parameters()
        *stacked, guaranteed = (getattr(self, wish) if wish in used else 0 for wish in SHARES)
        bounds, wishes = list(itertools.accumulate(stacked)), list(map(PlanningFunction, SHARES))
        while True:
            draw = random.random()
            asks = draw < bounds[-1] or 1 - draw <= guaranteed
            yield wishes[bisect.bisect(bounds, draw)] if asks else PlanningFunction.ORDINARY

    def confirms(self, position: int) -> bool:
        """Whether the user of this tentative job will take it."""
        return Random(f"confirms {self.seed} {position}").random() < self.confirmed

    def arrivals(self, jobs: Jobs) -> Iterator[Arrival]:
        """A fixed reservation is booked ahead, for the moment at which its job was submitted.

        So the load comes at the same times for every share, and for a queue, which cannot book.
        """
        origin = jobs[0].submit

        def coming(ahead: Seconds) -> Iterator[Arrival]:
            for position, (job, wish) in enumerate(zip(jobs, self.wishes(), strict=False)):
                yield Arrival(max(job.submit - ahead, origin), position, job, wish)

        if not (self.fixed and self.scheduler.plans):
            return coming(0)
        return heapq.merge(
            (arrival for arrival in coming(self.notice) if arrival.wish is PlanningFunction.FIXED),
            (arrival for arrival in coming(0) if arrival.wish is not PlanningFunction.FIXED),
        )

    def failures(self, jobs: Jobs, nodes: int) -> list[NodeEvent]:
        """Draw node failures. They stop at the last submit, so even the widest job can finish."""
        news: list[NodeEvent] = []
        random = Random(f"failures {self.seed}")
        at, last = jobs[0].submit, jobs[-1].submit
        back: dict[int, Instant] = {}
        while self.fail_every:
            at += math.ceil(random.expovariate(1 / self.fail_every))
            if at > last:
                break
            node = random.randrange(nodes)
            if back.get(node, -1) < at:
                back[node] = at + self.repair
                news += NodeEvent(at, node, down=True), NodeEvent(back[node], node, down=False)
        return sorted(news)
