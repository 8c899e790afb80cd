"""Each planning function is the same job on other terms. These are the terms, one for each wish."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Final

from ccs.model.limits import MAX_COUNT, MAX_DURATION
from ccs.model.machine import Island
from ccs.model.terms import Dimension, Range, Terms
from ccs.model.time import Seconds
from ccs.simulator.machine import MOST_KINDS, Demands
from ccs.simulator.scenario import Arrival, Scenario, Wish


class Wishes:
    def __init__(self, scenario: Scenario, island: Island) -> None:
        self._scenario = scenario
        self._island = island
        self._demands = Demands(island)
        self._plain = lru_cache(MOST_KINDS)(partial(Terms, requeue=MAX_COUNT))

    def terms(self, arrival: Arrival, done: Seconds = 0) -> Terms:
        """`done` is what the job has behind it, in checkpoints."""
        job = arrival.job
        early = job.submit if arrival.at < job.submit else None
        plain = self._plain(self._demands.of(job), job.estimate - done, not_before=early)
        change = _CHANGES.get(arrival.wish)
        return change(self, plain, arrival) if change else plain

    def _guaranteed(self, terms: Terms, arrival: Arrival) -> Terms:
        return replace(terms, guarantee=True)

    def _fixed(self, terms: Terms, arrival: Arrival) -> Terms:
        return replace(terms, at=arrival.job.submit, not_before=None)

    def _diffuse(self, terms: Terms, arrival: Arrival) -> Terms:
        """Its work is such that, at the logged width, its limit is the logged estimate."""
        job, demand = arrival.job, terms.demand
        stretch, efficiency = self._scenario.stretch, self._scenario.efficiency
        least = math.ceil(job.cpus / stretch)
        if demand.tasks:
            dimension, demand = (
                Dimension.TASKS,
                replace(demand, tasks=max(least, demand.nodes or 1)),
            )
        else:
            dimension, demand = Dimension.NODES, replace(demand, nodes=least)
        return replace(
            terms,
            demand=demand,
            range=Range(dimension, min(int(job.cpus * stretch), MAX_COUNT)),
            duration=None,
            work=int(job.estimate * job.cpus * efficiency ** math.log2(job.cpus)),
            efficiency=efficiency,
        )

    def _restartable(self, terms: Terms, arrival: Arrival) -> Terms:
        """Its time has room for all the checkpoints that the shortest pieces would take."""
        estimate, shortest = arrival.job.estimate, self._scenario.min_slice
        checkpoint = self._scenario.checkpoint
        duration = min(estimate + estimate // (shortest - checkpoint) * checkpoint, MAX_DURATION)
        return replace(terms, duration=duration, restartable=True, min_slice=shortest)

    def _background(self, terms: Terms, arrival: Arrival) -> Terms:
        if self._scenario.resumes:
            terms = self._restartable(terms, arrival)
        return replace(terms, background=True)

    def _extending(self, terms: Terms, arrival: Arrival) -> Terms:
        """It asks for half of the time that it needs, and then for a quarter, twice."""
        run = arrival.job.run
        return replace(terms, duration=math.ceil(run / 2), extend=math.ceil(run / 4), extensions=2)

    def _tentative(self, terms: Terms, arrival: Arrival) -> Terms:
        return replace(terms, tentative=self._scenario.hold)

    def _deploying(self, terms: Terms, arrival: Arrival) -> Terms:
        deployments = self._island.deployments
        return replace(terms, deploy=deployments[arrival.position % len(deployments)].name)

    def _deadline(self, terms: Terms, arrival: Arrival) -> Terms:
        job, spare = arrival.job, self._scenario.spare_nodes
        deadline = job.submit + math.ceil(job.estimate * self._scenario.slack)
        return replace(terms, deadline=deadline, spare_nodes=spare)

    def _licensed(self, terms: Terms, arrival: Arrival) -> Terms:
        names = list(self._island.licences)
        licences = frozenset({(names[arrival.position % len(names)], 1)})
        return replace(terms, demand=replace(terms.demand, licences=licences))


# A shrinking job has no terms of its own: it just gives nodes back while it runs.
_CHANGES: Final[dict[Wish, Callable[[Wishes, Terms, Arrival], Terms]]] = {
    Wish.GUARANTEED: Wishes._guaranteed,
    Wish.FIXED: Wishes._fixed,
    Wish.DIFFUSE: Wishes._diffuse,
    Wish.RESTARTABLE: Wishes._restartable,
    Wish.BACKGROUND: Wishes._background,
    Wish.EXTENDING: Wishes._extending,
    Wish.TENTATIVE: Wishes._tentative,
    Wish.DEPLOYING: Wishes._deploying,
    Wish.DEADLINE: Wishes._deadline,
    Wish.LICENSED: Wishes._licensed,
}
