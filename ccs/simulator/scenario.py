"""A what-if: who schedules, on what machine, and what is different from the log."""

import heapq
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from enum import Enum, StrEnum, auto
from random import Random
from typing import Any, NamedTuple

from ccs.model.limits import MAX_DURATION
from ccs.model.machine import Planning
from ccs.model.time import DAY, HOUR, Instant, Seconds
from ccs.simulator.workload import Job, Jobs, Remarks


class Method(StrEnum):
    PLAN = "plan"
    CONSERVATIVE = "conservative"
    EASY = "easy"
    EASY_SJBF = "easy-sjbf"
    QUEUE = "queue"

    @property
    def plans(self) -> bool:
        return self in (Method.PLAN, Method.CONSERVATIVE)


class Estimates(StrEnum):
    LOGGED = "logged"
    EXACT = "exact"


class Wish(Enum):
    ORDINARY = auto()
    GUARANTEED = auto()
    FIXED = auto()


class Arrival(NamedTuple):
    at: Instant
    position: int
    """In the workload. It stands for the job from here on."""
    job: Job
    wish: Wish


class NodeNews(NamedTuple):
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
    processors: int
    load: float = 1
    estimates: Estimates = Estimates.LOGGED
    scale_estimates: float = 1
    guaranteed: float = 0
    fixed: float = 0
    notice: Seconds = DAY
    fail_every: Seconds | None = None
    repair: Seconds = 4 * HOUR
    warm_up: Seconds = 0
    seed: int = 0

    def parameters(self) -> dict[str, object]:
        """Those that have a bearing on this scheduler."""
        unused = set() if self.scheduler is Method.PLAN else {"guaranteed_per_user", "guaranteed"}
        if not self.scheduler.plans:
            unused |= {"policy", "policy_options", "notice"}
        named = asdict(self)
        if self.guaranteed_per_user is None:
            named["guaranteed_per_user"] = "all"
        return {name: value for name, value in named.items() if name not in unused}

    def variations(self, choices: Mapping[str, Sequence[Any]]) -> list["Scenario"]:
        """Every combination of these values of fields, but once only where they change nothing."""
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

    def wishes(self) -> Iterator[Wish]:
        """One for each job. A larger share has the jobs of a smaller one, and more."""
        random = Random(f"wishes {self.seed}")
        while True:
            draw = random.random()
            if draw < self.fixed:
                yield Wish.FIXED
            else:
                yield Wish.GUARANTEED if 1 - draw <= self.guaranteed else Wish.ORDINARY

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
            (arrival for arrival in coming(self.notice) if arrival.wish is Wish.FIXED),
            (arrival for arrival in coming(0) if arrival.wish is not Wish.FIXED),
        )

    def failures(self, jobs: Jobs, nodes: int) -> list[NodeNews]:
        """They stop with the last submit, so that even the widest job gets to finish."""
        news: list[NodeNews] = []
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
                news += NodeNews(at, node, down=True), NodeNews(back[node], node, down=False)
        return sorted(news)
